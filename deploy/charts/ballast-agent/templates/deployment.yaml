apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ballast.metadata" . | nindent 2 }}
spec:
  # A cluster has one agent. Its successor resumes from the journal.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "ballast.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ballast.podLabels" . | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/join-token" (sha256sum .Values.joinToken)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "ballast.pod" . | nindent 6 }}
      containers:
        - name: agent
          {{- include "ballast.container" . | nindent 10 }}
          args:
            - --max-concurrent={{ .Values.maxConcurrent | int }}
            {{- with .Values.controller }}
            - {{ print "--controller=" . | quote }}
            {{- end }}
            {{- with .Values.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            {{- if .Values.allow.rbac }}
            - --allow-rbac
            {{- end }}
            {{- if .Values.allow.privileged }}
            - --allow-privileged
            {{- end }}
            {{- if .Values.allow.clusterScopedKinds }}
            - --allow-cluster-scoped
            {{- end }}
          env:
            {{- if or .Values.joinToken .Values.joinTokenSecret }}
            - name: BALLAST_JOIN_TOKEN
              valueFrom:
                # Optional, since a spent token may be deleted.
                secretKeyRef: {name: {{ .Values.joinTokenSecret | default "ballast-agent-join-token" | quote }}, key: token, optional: true}
            {{- end }}
            {{- include "ballast.env" . | nindent 12 }}
          ports:
            - {name: admin, containerPort: 9090}
