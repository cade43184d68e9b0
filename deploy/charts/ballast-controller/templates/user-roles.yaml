{{- define "controller.viewRules" -}}
- apiGroups: [ballast.dev]
  resources: [fleetworkloads, fleetclusters, fleetbudgets, fleetactions]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [get, list, watch]
{{- end -}}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-view
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  {{- include "controller.viewRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-edit
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: {{ .Values.userRoles.aggregateToEdit | quote }}
rules:
  {{- include "controller.viewRules" . | nindent 2 }}
  - apiGroups: [ballast.dev]
    resources: [fleetworkloads]
    verbs: [create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-operate
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: {{ .Values.userRoles.aggregateToEdit | quote }}
rules:
  {{- include "controller.viewRules" . | nindent 2 }}
  # An action is a record, so its author cannot change or delete it.
  - apiGroups: [ballast.dev]
    resources: [fleetactions]
    verbs: [create]
---
# The controller's address and its CA's certificate, by which the ballast command finds it. Neither is a secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ballast-info
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ballast-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ballast-info
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ballast-info}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
