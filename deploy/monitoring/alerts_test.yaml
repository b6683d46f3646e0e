# promtool test rules alerts_test.yaml. Each alert is quiet at first, and fires later.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'lockstep_leases_lost_total', values: 0x5}
    alert_rule_test:
      - {alertname: LockstepAbsent, eval_time: 4m}
      - alertname: LockstepAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Lockstep replica is being scraped."}
  - interval: 1m
    input_series:
      - {series: 'lockstep_lease_held{instance="a", shard="1", shards="2"}', values: 1x20}
      - {series: 'lockstep_lease_held{instance="b", shard="1", shards="2"}', values: 0x20}
      - {series: 'lockstep_lease_held{instance="b", shard="2", shards="2"}', values: 1x5 0x15}
      - {series: 'lockstep_lease_held{instance="c", shard="1", shards="4"}', values: 0x20}
    alert_rule_test:
      - {alertname: LockstepShardUnowned, eval_time: 4m}
      - alertname: LockstepShardUnowned
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Some apps have no replica that works for them."}
  - interval: 1m
    input_series:
      - {series: 'lockstep_leases_lost_total{instance="a"}', values: 0 1x5 2 3 4x10}
    alert_rule_test:
      - {alertname: LockstepLosingLeases, eval_time: 4m}
      - alertname: LockstepLosingLeases
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a keeps losing its Leases."}
  - interval: 1m
    input_series:
      - {series: 'argocd_app_condition{name="shop", condition="PruneHeldWarning"}', values: 1x20}
    alert_rule_test:
      - {alertname: LockstepPruneHeld, eval_time: 4m}
      - alertname: LockstepPruneHeld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, name: shop, condition: PruneHeldWarning}
            exp_annotations: {summary: "A deletion in shop is held until someone answers or undoes it."}
  - interval: 1m
    input_series:
      - {series: 'argocd_app_condition{name="shop", condition="LongWaitWarning"}', values: 1x20}
    alert_rule_test:
      - {alertname: LockstepLongWait, eval_time: 4m}
      - alertname: LockstepLongWait
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, name: shop, condition: LongWaitWarning}
            exp_annotations: {summary: "shop has waited for the same step for 20 minutes."}
  - interval: 1m
    input_series:
      - {series: 'argocd_app_condition{name="shop", condition="SyncError"}', values: 1x20}
      - {series: 'argocd_app_condition{name="blog", condition="SharedResourceWarning"}', values: 1x20}
    alert_rule_test:
      - {alertname: LockstepAppError, eval_time: 4m}
      - alertname: LockstepAppError
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, name: shop, condition: SyncError}
            exp_annotations: {summary: "shop has the condition SyncError."}
  - interval: 1m
    input_series:
      - {series: 'argocd_app_info{name="shop", health_status="Degraded"}', values: 1x20}
      - {series: 'argocd_app_info{name="blog", health_status="Healthy"}', values: 1x20}
    alert_rule_test:
      - {alertname: LockstepAppDegraded, eval_time: 4m}
      - alertname: LockstepAppDegraded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, name: shop}
            exp_annotations: {summary: "shop is Degraded."}
  - interval: 1m
    input_series:
      - {series: 'argocd_cluster_connection_status{server="https://edge", worker="1"}', values: 0x20}
      - {series: 'argocd_cluster_connection_status{server="https://edge", worker="2"}', values: 0x20}
    alert_rule_test:
      - {alertname: LockstepClusterUnreachable, eval_time: 4m}
      - alertname: LockstepClusterUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, server: "https://edge"}
            exp_annotations: {summary: "https://edge does not answer."}
  - interval: 1m
    input_series:
      - {series: 'lockstep_watch_up{server="https://edge", kind="Secret", worker="1"}', values: 0x20}
      - {series: 'lockstep_watch_up{server="https://edge", kind="Secret", worker="2"}', values: 1x20}
    alert_rule_test:
      - {alertname: LockstepWatchDown, eval_time: 4m}
      - alertname: LockstepWatchDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, server: "https://edge", kind: Secret}
            exp_annotations: {summary: "Secret cannot be watched in https://edge."}
  - interval: 1m
    input_series:
      - {series: 'lockstep_watch_lag_seconds{server="https://edge", kind="Pod", worker="1"}', values: 0+60x20}
      - {series: 'lockstep_watch_lag_seconds{server="https://edge", kind="Pod", worker="2"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: LockstepWatchLagging, eval_time: 4m}
      - alertname: LockstepWatchLagging
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, server: "https://edge", kind: Pod}
            exp_annotations: {summary: "The watch on Pod in https://edge is behind."}
  - interval: 1m
    input_series:
      - {series: 'lockstep_queue_age_seconds{name="app_reconciliation_queue"}', values: 200x20}
    alert_rule_test:
      - {alertname: LockstepQueueBacklog, eval_time: 4m}
      - alertname: LockstepQueueBacklog
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, name: app_reconciliation_queue}
            exp_annotations: {summary: "Apps wait for minutes in app_reconciliation_queue."}
  - interval: 1m
    input_series:
      - {series: 'lockstep_event_loop_lag_seconds_sum{instance="a"}', values: 0+20x20}
      - {series: 'lockstep_event_loop_lag_seconds_count{instance="a"}', values: 0+40x20}
    alert_rule_test:
      - {alertname: LockstepEventLoopSlow, eval_time: 4m}
      - alertname: LockstepEventLoopSlow
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is short of CPU."}
  - interval: 1m
    input_series:
      - {series: 'lockstep_manifest_cache_rejected_total{reason="authentication"}', values: 0x5 1x15}
    alert_rule_test:
      - {alertname: LockstepCacheEntriesRejected, eval_time: 4m}
      - alertname: LockstepCacheEntriesRejected
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, reason: authentication}
            exp_annotations: {summary: "A cached render was rejected (authentication)."}
  - interval: 1m
    input_series:
      - {series: 'argocd_redis_request_total{failed="true"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: LockstepRedisFailing, eval_time: 4m}
      - alertname: LockstepRedisFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Redis fails, so replicas render without a cache."}
