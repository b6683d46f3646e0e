# A sync that waits for its PreSync hook, with a prune planned, as commit c2bab17 stored it. Do not update it.
capturedAt: 1798590084
commits:
- - apiVersion: v1
    kind: ConfigMap
    metadata: {name: a}
    data: {value: '1'}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: b}
    data: {value: '1'}
- - apiVersion: v1
    kind: ConfigMap
    metadata: {name: a}
    data: {value: '2'}
  - apiVersion: batch/v1
    kind: Job
    metadata:
      name: migrate
      annotations: {argocd.argoproj.io/hook: PreSync}
    spec:
      backoffLimit: 0
      template:
        metadata:
          labels: {app: migrate}
          annotations: {sandbox.lockstep/outcome: run}
        spec:
          restartPolicy: Never
          containers:
          - {name: main, image: 'task:1'}
application:
  apiVersion: argoproj.io/v1alpha1
  kind: Application
  metadata:
    name: upgrade-sync
    namespace: '${home}'
  operation:
    initiatedBy: {automated: true}
    retry: {limit: 5}
    sync:
      prune: true
      revision: '${revision1}'
  spec:
    destination: {namespace: upgrade-sync, server: 'https://kubernetes.default.svc'}
    project: default
    source:
      path: .
      repoURL: '${url}'
      targetRevision: main
    syncPolicy:
      automated: {prune: true, selfHeal: true}
  status:
    controllerNamespace: '${home}'
    health: {lastTransitionTime: '2026-12-30T00:21:16Z', status: Healthy}
    history:
    - deployStartedAt: '2026-12-30T00:21:14Z'
      deployedAt: '2026-12-30T00:21:16Z'
      id: 0
      initiatedBy: {automated: true}
      revision: '${revision0}'
      source:
        path: .
        repoURL: '${url}'
        targetRevision: main
    operationState:
      message: waiting for the PreSync hook Job upgrade-sync/migrate to finish
      operation:
        info:
        - {name: lockstep/attempt, value: '{"attempt":"54d8337f010449e2","began":1798590078.0,"digest":"b79a0946af495274317380c22b9ea0c9","admitted":true,"prune_waves":[0],"stage":"PreSync
            wave 0","stage_since":1798590080.4647014}'}
        initiatedBy: {automated: true}
        retry: {limit: 5}
        sync:
          prune: true
          revision: '${revision1}'
      phase: Running
      startedAt: '2026-12-30T00:21:18Z'
      syncResult:
        resources:
        - {group: '', kind: ConfigMap, message: to be pruned, name: b, namespace: upgrade-sync, syncPhase: Sync, version: v1}
        - group: batch
          hookPhase: Running
          hookType: PreSync
          images: ['task:1']
          kind: Job
          message: Job upgrade-sync/migrate created
          name: migrate
          namespace: upgrade-sync
          status: Synced
          syncPhase: PreSync
          version: v1
        revision: '${revision1}'
        source:
          path: .
          repoURL: '${url}'
          targetRevision: main
    reconciledAt: '2026-12-30T00:21:23Z'
    resources:
    - {kind: ConfigMap, name: a, namespace: upgrade-sync, status: OutOfSync, version: v1}
    - {kind: ConfigMap, name: b, namespace: upgrade-sync, requiresPruning: true, status: OutOfSync, version: v1}
    - group: batch
      health: {message: The Job has not finished, status: Progressing}
      hook: true
      kind: Job
      name: migrate
      namespace: upgrade-sync
      version: v1
    sourceType: Directory
    summary:
      images: ['task:1']
    sync:
      comparedTo:
        destination: {namespace: upgrade-sync, server: 'https://kubernetes.default.svc'}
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
    namespace: upgrade-sync
    annotations: {argocd.argoproj.io/tracking-id: 'upgrade-sync:/ConfigMap:upgrade-sync/a'}
  data: {value: '1'}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: b
    namespace: upgrade-sync
    annotations: {argocd.argoproj.io/tracking-id: 'upgrade-sync:/ConfigMap:upgrade-sync/b'}
  data: {value: '1'}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: lockstep-baseline-${uid}
    namespace: '${home}'
    ownerReferences:
    - apiVersion: argoproj.io/v1alpha1
      kind: Application
      name: upgrade-sync
      uid: '${uid}'
  data: {baseline.v1.json: '{"sources":[{"path":".","repoURL":"${url}","targetRevision":"main"}],"plural":false,"revisions":["${revision0}"],"census":[["","ConfigMap",2]]}'}
- apiVersion: batch/v1
  kind: Job
  metadata:
    name: migrate
    namespace: upgrade-sync
    annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/tracking-id: 'upgrade-sync:batch/Job:upgrade-sync/migrate',
      lockstep/hook-run: 54d8337f010449e2/PreSync}
    finalizers: [argocd.argoproj.io/hook-finalizer]
  spec:
    backoffLimit: 0
    template:
      metadata:
        labels: {app: migrate}
        annotations: {sandbox.lockstep/outcome: run}
      spec:
        restartPolicy: Never
        containers:
        - {name: main, image: 'task:1'}
