# Joins Argo CD in its namespace, and works on its CRDs, settings and Applications.
# Scale Argo CD's application controller to 0 first: two controllers would both run each sync.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argocd
resources:
  - ../../base
  - argocd-redis.yaml
patches:
  - patch: |
      {$patch: delete, apiVersion: v1, kind: Namespace, metadata: {name: argocd}}
  # Argo CD's ApplicationSet controller goes on generating the apps of sets.
  - target: {kind: Deployment, name: lockstep}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/5, value: --application-sets}
      - {op: remove, path: /spec/template/spec/containers/0/args/5}
  - target: {kind: Role, name: lockstep}
    patch: |
      - {op: test, path: /rules/2/resources/0, value: applicationsets/status}
      - {op: remove, path: /rules/2}
      - {op: remove, path: /rules/1}
      - {op: remove, path: /rules/0}
  # Argo CD's UI and CLI read what Lockstep publishes there.
  - target: {kind: Deployment, name: lockstep}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: ARGOCD_REDIS_PASSWORD
          valueFrom:
            secretKeyRef: {name: argocd-redis, key: auth, optional: true}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: LOCKSTEP_ARGOCD_REDIS_URL, value: "redis://:$(ARGOCD_REDIS_PASSWORD)@argocd-redis:6379/0"}
