# A deleted app that waits for its PostDelete hook, as commit c2bab17 stored it. Do not update it.
capturedAt: 1798590118
commits:
- - apiVersion: v1
    kind: ConfigMap
    metadata: {name: a}
    data: {value: '1'}
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: kept
      annotations: {argocd.argoproj.io/sync-options: Delete=false}
    data: {value: '1'}
  - apiVersion: batch/v1
    kind: Job
    metadata:
      name: after
      annotations: {argocd.argoproj.io/hook: PostDelete, argocd.argoproj.io/hook-delete-policy: HookSucceeded}
    spec:
      backoffLimit: 0
      template:
        metadata:
          labels: {app: after}
          annotations: {sandbox.lockstep/outcome: run}
        spec:
          restartPolicy: Never
          containers:
          - {name: main, image: 'task:1'}
application:
  apiVersion: argoproj.io/v1alpha1
  kind: Application
  metadata:
    finalizers: [post-delete-finalizer.argocd.argoproj.io, post-delete-finalizer.argocd.argoproj.io/cleanup]
    name: upgrade-deletion
    namespace: '${home}'
  spec:
    destination: {namespace: upgrade-deletion, server: 'https://kubernetes.default.svc'}
    project: default
    source:
      path: .
      repoURL: '${url}'
      targetRevision: main
    syncPolicy:
      automated: {prune: true, selfHeal: true}
  status:
    controllerNamespace: '${home}'
    health: {lastTransitionTime: '2026-12-30T00:21:57Z', message: 'Being deleted: waiting for the PostDelete hook Job
        upgrade-deletion/after to finish', status: Progressing}
    history:
    - deployStartedAt: '2026-12-30T00:21:54Z'
      deployedAt: '2026-12-30T00:21:56Z'
      id: 0
      initiatedBy: {automated: true}
      revision: '${revision0}'
      source:
        path: .
        repoURL: '${url}'
        targetRevision: main
    operationState:
      finishedAt: '2026-12-30T00:21:56Z'
      message: successfully synced (all tasks run)
      operation:
        info:
        - {name: lockstep/attempt, value: '{"attempt":"1371c7d9da8842d6","began":1798590114.0,"digest":"835d47c475e45ab56e93190cf9e586df","admitted":true}'}
        initiatedBy: {automated: true}
        retry: {limit: 5}
        sync:
          prune: true
          revision: '${revision0}'
      phase: Succeeded
      startedAt: '2026-12-30T00:21:54Z'
      syncResult:
        resources:
        - {group: '', hookPhase: Succeeded, kind: ConfigMap, message: ConfigMap upgrade-deletion/a created, name: a, namespace: upgrade-deletion,
          status: Synced, syncPhase: Sync, version: v1}
        - {group: '', hookPhase: Succeeded, kind: ConfigMap, message: ConfigMap upgrade-deletion/kept created, name: kept,
          namespace: upgrade-deletion, status: Synced, syncPhase: Sync, version: v1}
        revision: '${revision0}'
        source:
          path: .
          repoURL: '${url}'
          targetRevision: main
    reconciledAt: '2026-12-30T00:21:56Z'
    resources:
    - health: {status: Missing}
      kind: ConfigMap
      name: a
      namespace: upgrade-deletion
      status: OutOfSync
      version: v1
    - {kind: ConfigMap, name: kept, namespace: upgrade-deletion, status: Synced, version: v1}
    - group: batch
      health: {message: The Job has not finished, status: Progressing}
      hook: true
      kind: Job
      name: after
      namespace: upgrade-deletion
      version: v1
    sourceType: Directory
    summary:
      images: ['task:1']
    sync:
      comparedTo:
        destination: {namespace: upgrade-deletion, server: 'https://kubernetes.default.svc'}
        source:
          path: .
          repoURL: '${url}'
          targetRevision: main
      revision: '${revision0}'
      status: OutOfSync
objects:
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: kept
    namespace: upgrade-deletion
    annotations: {argocd.argoproj.io/sync-options: Delete=false, argocd.argoproj.io/tracking-id: 'upgrade-deletion:/ConfigMap:upgrade-deletion/kept'}
  data: {value: '1'}
- apiVersion: batch/v1
  kind: Job
  metadata:
    name: after
    namespace: upgrade-deletion
    annotations: {argocd.argoproj.io/hook: PostDelete, argocd.argoproj.io/hook-delete-policy: HookSucceeded, argocd.argoproj.io/tracking-id: 'upgrade-deletion:batch/Job:upgrade-deletion/after',
      lockstep/hook-run: 'delete-${short_uid}/PostDelete'}
    finalizers: [argocd.argoproj.io/hook-finalizer]
  spec:
    backoffLimit: 0
    template:
      metadata:
        labels: {app: after}
        annotations: {sandbox.lockstep/outcome: run}
      spec:
        restartPolicy: Never
        containers:
        - {name: main, image: 'task:1'}
