{{- /*
Not in crds/, whose files Helm never upgrades, and which Helm 4 and Argo CD apply over CRDs that are already there.
A CRD that the cluster has is rendered only if this release installed it, and Argo CD's has not replaced it since.
*/}}
{{- if and .Values.crds.install (not .Values.besideArgoCD) (not .Values.shadow) }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $served := $.Capabilities.APIVersions.Has (printf "argoproj.io/v1alpha1/%s" $crd.spec.names.kind) }}
{{- $own := and
  (eq (dig "metadata" "labels" "app.kubernetes.io/part-of" "" $live) "lockstep")
  (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) $.Release.Name)
  (eq (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $live) $.Release.Namespace) }}
{{- if or $own (not (or $live $served)) }}
---
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
metadata:
  name: {{ $crd.metadata.name }}
  labels:
    app.kubernetes.io/part-of: lockstep
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec: {{- toYaml $crd.spec | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
