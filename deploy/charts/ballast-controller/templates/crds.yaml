{{- /*
files/crds.yaml is the output of `ballast crds`. It is not in crds/, since Helm never upgrades what is there.
Deleting a CRD deletes every FleetWorkload, so neither Helm nor Argo CD may.
*/}}
{{- if .Values.crds.install }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- range regexSplit "(?m)^---\\r?$" (.Files.Get "files/crds.yaml") -1 }}
{{- with fromYaml . }}
{{- $_ := set .metadata "annotations" $keep }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
