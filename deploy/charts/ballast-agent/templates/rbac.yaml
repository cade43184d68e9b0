{{- if not .Values.allow.rbac }}
{{- range concat .Values.allow.kinds .Values.allow.clusterScopedKinds }}
{{- if eq .apiGroup "rbac.authorization.k8s.io" }}
{{- fail "roles and bindings need allow.rbac" }}
{{- end }}
{{- end }}
{{- end }}
{{- /* Agents in several namespaces, each confined to its own tenants, may share a cluster. */}}
{{- $name := print "ballast-agent-" .Release.Namespace }}
{{- $workloads := include "agent.workloadRules" . }}
{{- $cluster := include "agent.clusterRules" . }}
{{- include "ballast.serviceAccount" . }}
{{ include "ballast.grant" (list . "ballast-agent" .Release.Namespace (include "agent.homeRules" .)) }}
{{- range .Values.namespaces }}
{{- if has . (list "kube-system" $.Release.Namespace) }}
{{- fail (printf "namespaces: the agent puts no workload in %s" .) }}
{{- end }}
{{ include "ballast.grant" (list $ $name . $workloads) }}
{{- else }}
{{- $cluster = print $workloads $cluster }}
{{- end }}
{{- if $cluster }}
{{ include "ballast.grant" (list . $name "" $cluster) }}
{{- end }}
