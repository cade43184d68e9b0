{{- $name := .Release.Name -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
data:
  PASSWORD: {{ randAlphaNum 24 | b64enc | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  selector:
    app: {{ $name }}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app: {{ $name }}
  template:
    metadata:
      labels:
        app: {{ $name }}
    spec:
      containers:
        - name: redis
          image: {{ .Values.image | quote }}
          args: [--requirepass, $(PASSWORD)]
          envFrom:
            - secretRef:
                name: {{ $name }}
          readinessProbe: {tcpSocket: {port: 6379}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: {{ .Values.size }}
