# `site:` with no value, as a template leaves it, must not select every cluster. The CRDs refuse the null, but
# `kubectl apply` takes it out first, and it shows only in kubectl's own copy of the file.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ballast-blank-selectors
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [ballast.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [fleetworkloads, fleetbudgets, fleetactions]
  variables:
    - name: key
      expression: '"kubectl.kubernetes.io/last-applied-configuration"'
    - name: file
      expression: 'object.metadata.?annotations[?variables.key].orValue("")'
    - name: isStored
      expression: 'oldObject != null && oldObject.metadata.?annotations[?variables.key].orValue("") == variables.file'
    # In JSON with sorted keys. Selectors among the manifests have other names.
    - name: blank
      expression: >-
        r'"(clusters|workloads|pods|last)":\{("matchExpressions":null|' +
        r'("matchExpressions":\[(\{[^}]*\},?)*\],)?"matchLabels":(null|\{[^}]*":null))'
  validations:
    - expression: "variables.isStored || !variables.file.matches(variables.blank)"
      message: a selector's label or list has no value, and kubectl would leave it out and so select more
    - expression: >-
        variables.isStored || request.resource.resource != "fleetactions" || !variables.file.contains('"clusters":null')
      message: spec.clusters has no value, and kubectl would leave it out and so act on every cluster
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ballast-blank-selectors
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
spec:
  policyName: ballast-blank-selectors
  validationActions: [Deny]
