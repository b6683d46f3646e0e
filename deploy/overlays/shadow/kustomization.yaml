# Compares Argo CD's Applications while Argo CD runs, with no right to write. It has no Redis, and names of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -shadow
labels:
  - pairs:
      app.kubernetes.io/name: lockstep-shadow
    includeSelectors: true
resources:
  - ../beside-argocd
patches:
  - target: {name: lockstep-redis|lockstep-api|lockstep-to-argocd-redis}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
  - target: {kind: Role|RoleBinding}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
  - target: {kind: ClusterRole, name: lockstep-deployer}
    patch: |
      - {op: replace, path: /rules/0/verbs, value: [get, list, watch]}
  - target: {kind: Deployment, name: lockstep}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --shadow}
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: lockstep}
      spec:
        template:
          spec:
            containers:
              - name: controller
                env:
                  - {name: REDIS_PASSWORD, $patch: delete}
                  - {name: LOCKSTEP_REDIS_URL, $patch: delete}
                  - {name: ARGOCD_REDIS_PASSWORD, $patch: delete}
                  - {name: LOCKSTEP_ARGOCD_REDIS_URL, $patch: delete}
