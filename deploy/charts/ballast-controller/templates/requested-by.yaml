# An approval is recorded under its action's `requestedBy`, so that must be the truth.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ballast-requested-by
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [ballast.dev], apiVersions: ["*"], operations: [CREATE], resources: [fleetactions]}
  validations:
    - expression: "!has(object.spec.requestedBy) || object.spec.requestedBy == request.userInfo.username"
      messageExpression: '"spec.requestedBy must be your name on the hub: " + request.userInfo.username'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ballast-requested-by
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
spec:
  policyName: ballast-requested-by
  validationActions: [Deny]
