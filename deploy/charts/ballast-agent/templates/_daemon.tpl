{{/*
What the two daemons have in common. This file is the same in both charts, and a test keeps it so.

A namespace holds one of each daemon, so objects take the chart's name and not the release's.
*/}}

{{- define "ballast.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
{{- end }}

{{- define "ballast.labels" -}}
{{ include "ballast.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/part-of: ballast
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ballast.metadata" -}}
name: {{ .Chart.Name }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ballast.labels" . | nindent 2 }}
{{- end }}

{{/* A role and its binding to the daemon. Takes the root, a name, a namespace ("" for the whole cluster) and rules. */}}
{{- define "ballast.grant" -}}
{{- $root := index . 0 }}
{{- $name := index . 1 }}
{{- $namespace := index . 2 }}
{{- $kind := $namespace | empty | ternary "ClusterRole" "Role" }}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "ballast.labels" $root | nindent 4 }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $root.Chart.Name }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- else }}
rules:
  {{- index $ 3 | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "ballast.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ballast.metadata" . | nindent 2 }}
{{- end }}

{{- define "ballast.podLabels" -}}
{{ merge (include "ballast.labels" . | fromYaml) .Values.podLabels | toYaml }}
{{- end }}

{{- define "ballast.pod" -}}
serviceAccountName: {{ .Chart.Name }}
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "volumes" }}
{{- with index $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "ballast.container" -}}
{{- $image := .Values.image }}
{{- $repository := list $image.registry $image.repository | compact | join "/" }}
{{- $digest := $image.digest | empty | ternary "" (print "@" $image.digest) -}}
image: {{ print $repository ":" ($image.tag | default .Chart.AppVersion) $digest | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.resources | nindent 2 }}
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 2
  timeoutSeconds: 5
{{- with .Values.volumeMounts }}
volumeMounts:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "ballast.env" -}}
- {name: BALLAST_NAMESPACE, value: {{ .Release.Namespace | quote }}}
- {name: BALLAST_ADMIN_LISTEN, value: "{{ include "ballast.anyAddress" . }}:9090"}
- {name: BALLAST_LOG_FORMAT, value: {{ .Values.log.format | quote }}}
- {name: BALLAST_LOG_LEVEL, value: {{ .Values.log.level | quote }}}
{{- with .Values.otlp }}
{{- if .endpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ .endpoint | quote }}}
- {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ .protocol | quote }}}
{{- with .headersSecret }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom:
    secretKeyRef: {name: {{ . | quote }}, key: headers}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "ballast.anyAddress" -}}
{{ .Values.ipv6 | ternary "[::]" "0.0.0.0" }}
{{- end }}

{{/* Metrics have a Service of their own, so that exposing the controller does not expose them. */}}
{{- define "ballast.monitoring" -}}
{{- if .Values.serviceMonitor.enabled -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Chart.Name }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    {{- include "ballast.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Chart.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "ballast.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "ballast.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: admin, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- end }}
