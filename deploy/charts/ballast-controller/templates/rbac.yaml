{{- define "controller.homeRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch]
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [get, list, watch, create, update, patch, delete]
{{- end }}

{{- define "controller.clusterRules" -}}
- apiGroups: [ballast.dev]
  resources: [fleetworkloads, fleetclusters, fleetbudgets, fleetactions]
  verbs: [get, list, watch, patch]
- apiGroups: [ballast.dev]
  resources: [fleetworkloads/status, fleetclusters/status, fleetbudgets/status, fleetactions/status]
  verbs: [update, patch]
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [get, list, watch, create, delete]
# The Secrets that workloads distribute, and the immutable copies that revisions refer to.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, delete]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]
# The operator API asks the hub who a caller is, and what they may see.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [extension-apiserver-authentication]
  verbs: [get, list, watch]
{{- end }}

{{- include "ballast.serviceAccount" . }}
{{ include "ballast.grant" (list . "ballast-controller" .Release.Namespace (include "controller.homeRules" .)) }}
{{ include "ballast.grant" (list . "ballast-controller" "" (include "controller.clusterRules" .)) }}
