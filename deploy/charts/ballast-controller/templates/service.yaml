apiVersion: v1
kind: Service
metadata:
  {{- include "ballast.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- range $field := list "loadBalancerClass" "loadBalancerSourceRanges" }}
  {{- with index $.Values.service $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "ballast.selector" . | nindent 4 }}
    # A standby is Ready, but serves nobody.
    ballast.dev/leader: "true"
  ports:
    - name: tls
      port: {{ .Values.service.port }}
      targetPort: grpc
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- with .Values.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "ballast.metadata" $ | nindent 2 }}
  annotations:
    {{- required "ingress.annotations must ask for TLS passthrough" (.annotations | default nil) | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  rules:
    - host: {{ .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: ballast-controller, port: {name: tls}}
{{- end }}
{{- end }}
{{- with .Values.tlsRoute }}
{{- if .host }}
{{- $stable := "gateway.networking.k8s.io/v1" }}
{{- $alpha := "gateway.networking.k8s.io/v1alpha2" }}
{{- $served := $.Capabilities.APIVersions }}
{{- $onlyAlpha := and ($served.Has (print $alpha "/TLSRoute")) (not ($served.Has (print $stable "/TLSRoute"))) }}
---
apiVersion: {{ .apiVersion | default (ternary $alpha $stable $onlyAlpha) }}
kind: TLSRoute
metadata:
  {{- include "ballast.metadata" $ | nindent 2 }}
spec:
  hostnames: [{{ .host | quote }}]
  parentRefs:
    {{- required "tlsRoute.parentRefs must name a Gateway" (.parentRefs | default nil) | toYaml | nindent 4 }}
  rules:
    - backendRefs:
        - {name: ballast-controller, port: {{ $.Values.service.port }}}
{{- end }}
{{- end }}
