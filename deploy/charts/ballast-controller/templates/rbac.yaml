{{- define "controller.homeRules" -}}
# RBAC cannot limit a create to a name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [ballast-controller]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [ballast-ledger, ballast-info]
  verbs: [get, list, watch, update, patch]
# Its CA.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
# The leader labels its own pod, for the Service to select.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
{{- end }}

{{- define "controller.clusterRules" -}}
- apiGroups: [ballast.dev]
  resources: [fleetworkloads, fleetclusters, fleetbudgets, fleetactions]
  verbs: [get, list, watch]
- apiGroups: [ballast.dev]
  resources: [fleetworkloads/status, fleetclusters/status, fleetbudgets/status, fleetactions/status]
  verbs: [patch]
# For its finalizer.
- apiGroups: [ballast.dev]
  resources: [fleetworkloads]
  verbs: [patch]
# Old ones are pruned.
- apiGroups: [ballast.dev]
  resources: [fleetactions]
  verbs: [delete]
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [get, list, watch, create, delete]
# The Secrets that workloads distribute, and the immutable copies that revisions refer to.
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch, create, delete]
- apiGroups: [events.k8s.io]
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
  verbs: [get]
{{- end }}

{{- include "ballast.serviceAccount" . }}
{{ include "ballast.grant" (list . "ballast-controller" .Release.Namespace (include "controller.homeRules" .)) }}
{{ include "ballast.grant" (list . "ballast-controller" "" (include "controller.clusterRules" .)) }}
