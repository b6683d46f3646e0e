# One replica that may deploy anything, in a cluster without Argo CD. See docs/how-to/operations.md.
# The CRDs are left out, so that removing these objects never removes the CRDs with them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argocd
labels:
  - pairs:
      app.kubernetes.io/part-of: lockstep
    includeTemplates: true
resources:
  - namespace.yaml
  - rbac.yaml
  - controller.yaml
  - redis.yaml
images:
  - name: lockstep
    newTag: 0.1.0
