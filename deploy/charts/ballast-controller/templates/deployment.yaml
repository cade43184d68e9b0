apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ballast.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas | int }}
  selector:
    matchLabels:
      {{- include "ballast.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ballast.podLabels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ballast.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "ballast.selector" . | nindent 14 }}
      containers:
        - name: controller
          {{- include "ballast.container" . | nindent 10 }}
          args:
            - "--listen={{ include "ballast.anyAddress" . }}:8443"
            - {{ include "controller.address" . | print "--advertise=" | quote }}
            {{- with .Values.caSecret }}
            - {{ print "--ca-secret=" . | quote }}
            {{- end }}
          env:
            - name: BALLAST_POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- include "ballast.env" . | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 8443}
            - {name: admin, containerPort: 9090}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "ballast.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ballast.selector" . | nindent 6 }}
{{- end }}
