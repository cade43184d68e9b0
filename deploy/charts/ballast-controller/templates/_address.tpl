{{- define "controller.address" -}}
{{- $host := .Values.ingress.host | default .Values.tlsRoute.host }}
{{- if .Values.advertise }}
{{- .Values.advertise }}
{{- else if $host }}
{{- $host }}:443
{{- else -}}
ballast-controller.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end }}
{{- end }}
