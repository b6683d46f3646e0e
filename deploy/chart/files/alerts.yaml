# docs/how-to/monitoring.md says what to do about each alert.
groups:
  - name: lockstep
    rules:
      - alert: LockstepAbsent
        expr: absent(lockstep_leases_lost_total)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Lockstep replica is being scraped."
      - alert: LockstepShardUnowned
        expr: max by (job) (avg by (job, shards) (max by (job, shards, shard) (lockstep_lease_held))) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Some apps have no replica that works for them."
      - alert: LockstepLosingLeases
        expr: increase(lockstep_leases_lost_total[30m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing its Leases."
      - alert: LockstepPruneHeld
        expr: argocd_app_condition{condition="PruneHeldWarning"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A deletion in {{ $labels.name }} is held until someone answers or undoes it."
      - alert: LockstepLongWait
        expr: argocd_app_condition{condition="LongWaitWarning"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has waited for the same step for 20 minutes."
      - alert: LockstepAppError
        expr: argocd_app_condition{condition=~".+Error"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has the condition {{ $labels.condition }}."
      - alert: LockstepAppDegraded
        expr: max by (job, project, name) (argocd_app_info{health_status="Degraded"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is Degraded."
      - alert: LockstepClusterUnreachable
        expr: min without (worker) (argocd_cluster_connection_status) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} does not answer."
      - alert: LockstepWatchDown
        expr: min without (worker) (lockstep_watch_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} cannot be watched in {{ $labels.server }}."
      - alert: LockstepWatchLagging
        expr: max without (worker) (lockstep_watch_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The watch on {{ $labels.kind }} in {{ $labels.server }} is behind."
      - alert: LockstepQueueBacklog
        expr: lockstep_queue_age_seconds > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Apps wait for minutes in {{ $labels.name }}."
      - alert: LockstepEventLoopSlow
        expr: rate(lockstep_event_loop_lag_seconds_sum[5m]) / rate(lockstep_event_loop_lag_seconds_count[5m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of CPU."
      - alert: LockstepCacheEntriesRejected
        expr: increase(lockstep_manifest_cache_rejected_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A cached render was rejected ({{ $labels.reason }})."
      - alert: LockstepRedisFailing
        expr: sum by (job) (rate(argocd_redis_request_total{failed="true"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Redis fails, so replicas render without a cache."
