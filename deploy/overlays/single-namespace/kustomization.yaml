# Lockstep, its Applications and all that they deploy are in one namespace, which must exist.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argocd
resources:
  - ../../base
  - deployer.yaml
patches:
  - target: {kind: Namespace|ClusterRole|ClusterRoleBinding, name: argocd|lockstep-deployer}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
