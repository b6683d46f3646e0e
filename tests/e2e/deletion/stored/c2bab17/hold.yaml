# A sync that is held for a shrink, as commit c2bab17 stored it. Do not update it.
capturedAt: 1798590105
commits:
- - apiVersion: v1
    kind: ConfigMap
    metadata: {name: a}
    data: {value: '1'}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: b}
    data: {value: '1'}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: c}
    data: {value: '1'}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: d}
    data: {value: '1'}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: e}
    data: {value: '1'}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: f}
    data: {value: '1'}
- - apiVersion: v1
    kind: ConfigMap
    metadata: {name: a}
    data: {value: '2'}
application:
  apiVersion: argoproj.io/v1alpha1
  kind: Application
  metadata:
    name: upgrade-hold
    namespace: '${home}'
  operation:
    initiatedBy: {automated: true}
    retry: {limit: 5}
    sync:
      prune: true
      revision: '${revision1}'
  spec:
    destination: {namespace: upgrade-hold, server: 'https://kubernetes.default.svc'}
    project: default
    source:
      path: .
      repoURL: '${url}'
      targetRevision: main
    syncPolicy:
      automated: {prune: true, selfHeal: true}
  status:
    conditions:
    - {lastTransitionTime: '2026-12-30T00:21:43Z', message: 'The sync is held, because the app would shrink from 6 objects
        to 1. It is rendered again until the objects are back. To delete them, run `lockstep approve upgrade-hold -n ${home}`
        or set argocd.argoproj.io/deletion-approved to the present time. It would delete: ConfigMap upgrade-hold/b, ConfigMap
        upgrade-hold/c, ConfigMap upgrade-hold/d, ConfigMap upgrade-hold/e, ConfigMap upgrade-hold/f', type: PruneHeldWarning}
    controllerNamespace: '${home}'
    health: {lastTransitionTime: '2026-12-30T00:21:39Z', status: Healthy}
    history:
    - deployStartedAt: '2026-12-30T00:21:36Z'
      deployedAt: '2026-12-30T00:21:39Z'
      id: 0
      initiatedBy: {automated: true}
      revision: '${revision0}'
      source:
        path: .
        repoURL: '${url}'
        targetRevision: main
    operationState:
      message: 'waiting for 5 held deletions to be approved or undone: the app would shrink from 6 objects to 1'
      operation:
        info:
        - {name: lockstep/attempt, value: '{"attempt":"a43b74117b004a64","began":1798590102.0,"digest":"19476beca1521740de9773feb1e537eb","hold":["642b1a5e684c044c",1798590103.8233964,null],"stage":"admission","stage_since":1798590102.36665}'}
        initiatedBy: {automated: true}
        retry: {limit: 5}
        sync:
          prune: true
          revision: '${revision1}'
      phase: Running
      startedAt: '2026-12-30T00:21:42Z'
      syncResult:
        revision: '${revision1}'
        source:
          path: .
          repoURL: '${url}'
          targetRevision: main
    reconciledAt: '2026-12-30T00:21:44Z'
    resources:
    - {kind: ConfigMap, name: a, namespace: upgrade-hold, status: OutOfSync, version: v1}
    - {kind: ConfigMap, name: b, namespace: upgrade-hold, requiresPruning: true, status: OutOfSync, version: v1}
    - {kind: ConfigMap, name: c, namespace: upgrade-hold, requiresPruning: true, status: OutOfSync, version: v1}
    - {kind: ConfigMap, name: d, namespace: upgrade-hold, requiresPruning: true, status: OutOfSync, version: v1}
    - {kind: ConfigMap, name: e, namespace: upgrade-hold, requiresPruning: true, status: OutOfSync, version: v1}
    - {kind: ConfigMap, name: f, namespace: upgrade-hold, requiresPruning: true, status: OutOfSync, version: v1}
    sourceType: Directory
    sync:
      comparedTo:
        destination: {namespace: upgrade-hold, server: 'https://kubernetes.default.svc'}
        source:
          path: .
          repoURL: '${url}'
          targetRevision: main
      revision: '${revision1}'
      status: OutOfSync
objects:
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: a
    namespace: upgrade-hold
    annotations: {argocd.argoproj.io/tracking-id: 'upgrade-hold:/ConfigMap:upgrade-hold/a'}
  data: {value: '1'}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: b
    namespace: upgrade-hold
    annotations: {argocd.argoproj.io/tracking-id: 'upgrade-hold:/ConfigMap:upgrade-hold/b'}
  data: {value: '1'}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: c
    namespace: upgrade-hold
    annotations: {argocd.argoproj.io/tracking-id: 'upgrade-hold:/ConfigMap:upgrade-hold/c'}
  data: {value: '1'}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: d
    namespace: upgrade-hold
    annotations: {argocd.argoproj.io/tracking-id: 'upgrade-hold:/ConfigMap:upgrade-hold/d'}
  data: {value: '1'}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: e
    namespace: upgrade-hold
    annotations: {argocd.argoproj.io/tracking-id: 'upgrade-hold:/ConfigMap:upgrade-hold/e'}
  data: {value: '1'}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: f
    namespace: upgrade-hold
    annotations: {argocd.argoproj.io/tracking-id: 'upgrade-hold:/ConfigMap:upgrade-hold/f'}
  data: {value: '1'}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: lockstep-baseline-${uid}
    namespace: '${home}'
    ownerReferences:
    - apiVersion: argoproj.io/v1alpha1
      kind: Application
      name: upgrade-hold
      uid: '${uid}'
  data: {baseline.v1.json: '{"sources":[{"path":".","repoURL":"${url}","targetRevision":"main"}],"plural":false,"revisions":["${revision0}"],"census":[["","ConfigMap",6]]}'}
