{{- if .Values.guardHandover }}
{{- $name := print "ballast-handover-" .Release.Namespace }}
# `helm uninstall` deletes whatever its release lists, and no mark on a live object stops it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- with .Values.namespaces }}
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
    {{- end }}
    objectSelector:
      matchExpressions: [{key: ballast.dev/workload, operator: Exists}]
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: [DELETE], resources: ["*"]}
  matchConditions:
    # An agent deletes a set to recreate it.
    - name: by-someone-else
      expression: '!request.userInfo.username.matches("^system:serviceaccount:[^:]+:ballast-agent$")'
  validations:
    - expression: >-
        !has(oldObject.metadata.annotations) || !("ballast.dev/handover" in oldObject.metadata.annotations) ||
        (namespaceObject != null && namespaceObject.status.phase == "Terminating")
      message: Ballast has adopted it. To delete it all the same, first remove its annotation ballast.dev/handover
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}
