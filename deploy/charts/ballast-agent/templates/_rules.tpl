{{/* The agent's identity and journals. */}}
{{- define "agent.homeRules" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, create, patch, delete]
{{- end }}

{{/* What it needs wherever workloads run. A server-side apply takes both create and patch. */}}
{{- define "agent.workloadRules" -}}
- apiGroups: [apps]
  resources: [statefulsets, deployments]
  verbs: [get, list, watch, create, patch, delete]
# To clear a status that Kubernetes meant for an earlier set, and to compare pod templates across its versions.
- apiGroups: [apps]
  resources: [statefulsets/status]
  verbs: [patch]
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps, services, serviceaccounts]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [batch]
  resources: [jobs, cronjobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies, ingresses]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [get, list, watch, create, patch, delete]
# These hold data, and are never deleted.
- apiGroups: [""]
  resources: [persistentvolumeclaims, secrets]
  verbs: [get, list, watch, create, patch]
# Pods are created only in dry runs, and patched only for their labels.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list]
{{- with .Values.namespaces }}
# For its Pod Security level. A Role can give this for its own namespace.
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: {{ toJson . }}
  verbs: [get]
{{- end }}
{{- if .Values.allow.exec }}
# A command over a WebSocket starts with a GET, and newer API servers ask for create as well.
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [get, create]
{{- end }}
{{- if .Values.allow.rbac }}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, patch, delete]
{{- end }}
{{- include "agent.kindRules" .Values.allow.kinds }}
{{- range .Values.extraRules }}
{{- include "agent.refuseDataLoss" . }}
{{ list . | toYaml }}
{{- end }}
{{- end }}

{{- define "agent.clusterRules" -}}
{{- if not .Values.namespaces }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, create]
{{- end }}
{{- include "agent.kindRules" .Values.allow.clusterScopedKinds }}
{{- end }}

{{/* The agent deletes only in groups whose objects hold no data. It hands the rest back. */}}
{{- define "agent.kindRules" -}}
{{- $harmless := list "apps" "autoscaling" "batch" "monitoring.coreos.com" "networking.k8s.io" "policy" "rbac.authorization.k8s.io" }}
{{- range . }}
- apiGroups: [{{ .apiGroup | quote }}]
  resources: {{ toJson .resources }}
  verbs: [get, list, watch, create, patch{{ if has .apiGroup $harmless }}, delete{{ end }}]
{{- end }}
{{- end }}

{{- define "agent.refuseDataLoss" -}}
{{- $core := or (has "" .apiGroups) (has "*" .apiGroups) }}
{{- $holdsData := without .resources "*" "namespaces" "persistentvolumeclaims" "persistentvolumes" | len | ne (len .resources) }}
{{- if and $core $holdsData (or (has "delete" .verbs) (has "deletecollection" .verbs)) }}
{{- fail (printf "extraRules: %s would let the agent delete volume claims" (toJson .)) }}
{{- end }}
{{- end }}
