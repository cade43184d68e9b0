{{- if and .Values.joinToken .Values.joinTokenSecret }}
{{- fail "set joinToken or joinTokenSecret, not both" }}
{{- else if .Values.joinToken }}
apiVersion: v1
kind: Secret
metadata:
  name: ballast-agent-join-token
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
data:
  token: {{ .Values.joinToken | trim | b64enc }}
{{- end }}
