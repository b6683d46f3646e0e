# Joins Argo CD in its namespace, and works on its CRDs, settings and Applications.
# Scale Argo CD's application controller to 0 first: two controllers would both run each sync.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - patch: |
      {$patch: delete, apiVersion: v1, kind: Namespace, metadata: {name: argocd}}
