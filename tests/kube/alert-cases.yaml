# For `promtool test rules`. In each case `bad` must fire, `good` must not, and nothing may fire early.
rule_files: [../../config/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a shard without a primary, also when none of its pods answers
    interval: 1m
    input_series:
      - {series: 'up{namespace="n", installation="r", component="server", shard="good", pod="a"}', values: 1x10}
      - {series: 'up{namespace="n", installation="r", component="server", shard="bad", pod="b"}', values: 1x10}
      - {series: 'up{namespace="n", installation="bad", component="server", pod="c"}', values: 0x10}
      - {series: 'up{namespace="n", installation="good", component="sentinel", pod="d"}', values: 1x10}
      - {series: 'redis_agent_role{namespace="n", installation="r", shard="good", role="primary"}', values: 1x10}
      - {series: 'redis_agent_role{namespace="n", installation="r", shard="bad", role="primary"}', values: 1 0x9}
    alert_rule_test:
      - {alertname: RedisNoPrimary, eval_time: 0m}
      - alertname: RedisNoPrimary
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: n, installation: r, shard: bad}
            exp_annotations: {summary: "n/r bad has no primary. Run `redis-agent status` in one of its pods."}
          - exp_labels: {severity: critical, namespace: n, installation: bad}
            exp_annotations: {summary: "n/bad has no primary. Run `redis-agent status` in one of its pods."}
      - alertname: RedisAgentDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, installation: bad, component: server, pod: c}
            exp_annotations: {summary: "The agent of n/c does not answer, so the pod is not ready."}

  - name: primaries are counted by shard, and one lost node is no cluster down
    interval: 1m
    input_series:
      - {series: 'redis_agent_role{namespace="n", installation="good", shard="0", role="primary"}', values: 1x10}
      - {series: 'redis_agent_role{namespace="n", installation="good", shard="1", role="primary"}', values: 1x10}
      - {series: 'redis_agent_role{namespace="n", installation="bad", pod="a", role="primary"}', values: 1x10}
      - {series: 'redis_agent_role{namespace="n", installation="bad", pod="b", role="primary"}', values: 1x10}
      - {series: 'redis_cluster_state{namespace="n", installation="good", pod="a"}', values: 1x10}
      - {series: 'redis_cluster_state{namespace="n", installation="good", pod="b"}', values: 0x10}
      - {series: 'redis_cluster_state{namespace="n", installation="bad", pod="c"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, installation) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="RedisManyPrimaries", installation="bad"}', value: 1}
          - {labels: '{alertname="RedisClusterDown", installation="bad"}', value: 1}

  - name: not ready names its cause, and a restart passes in silence
    interval: 1m
    input_series:
      - {series: 'redis_agent_not_ready{namespace="n", pod="bad", cause="plaintext"}', values: 1x10}
      - {series: 'redis_agent_not_ready{namespace="n", pod="good", cause="loading"}', values: 1 1 1 stale}
    alert_rule_test:
      - {alertname: RedisNotReady, eval_time: 4m}
      - alertname: RedisNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, pod: bad, cause: plaintext}
            exp_annotations: {summary: "n/bad is not ready: plaintext. `redis-agent status` says how to fix it."}

  - name: a root that ends before its leaf, and one that is short-lived on purpose
    interval: 1m
    input_series:
      - {series: 'redis_agent_certificate_expiry_timestamp_seconds{pod="bad"}', values: 2592000x10}
      - {series: 'redis_agent_issuer_expiry_timestamp_seconds{pod="bad"}', values: 259200x10}
      - {series: 'redis_agent_issuer_lifetime_seconds{pod="bad"}', values: 7776000x10}
      - {series: 'redis_agent_issuer_expiry_timestamp_seconds{pod="good"}', values: 259200x10}
      - {series: 'redis_agent_issuer_lifetime_seconds{pod="good"}', values: 345600x10}
    promql_expr_test:
      - expr: count by (alertname, pod) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RedisIssuerExpiring", pod="bad"}', value: 1}

  - name: certificates with 30 days, 3 days and one hour left, and short-lived ones
    interval: 1m
    input_series:
      - {series: 'redis_agent_certificate_expiry_timestamp_seconds{pod="good"}', values: 2592000x20}
      - {series: 'redis_agent_certificate_expiry_timestamp_seconds{pod="bad"}', values: 259200x20}
      - {series: 'redis_agent_certificate_expiry_timestamp_seconds{pod="worse"}', values: 3600x20}
      - {series: 'redis_agent_certificate_lifetime_seconds{pod="bad"}', values: 7776000x20}
      - {series: 'redis_agent_certificate_expiry_timestamp_seconds{pod="hourly"}', values: 3000x20}
      - {series: 'redis_agent_certificate_lifetime_seconds{pod="hourly"}', values: 3600x20}
      - {series: 'redis_agent_certificate_expiry_timestamp_seconds{pod="hourly-late"}', values: 1260x20}
      - {series: 'redis_agent_certificate_lifetime_seconds{pod="hourly-late"}', values: 3600x20}
    promql_expr_test:
      - expr: &firing count by (alertname, pod) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RedisCertificateExpiring", pod="bad"}', value: 1}
          - {labels: '{alertname="RedisCertificateExpiring", pod="worse"}', value: 1}
          - {labels: '{alertname="RedisCertificateAboutToExpire", pod="worse"}', value: 1}
          - {labels: '{alertname="RedisCertificateAboutToExpire", pod="hourly-late"}', value: 1}

  - name: a rotation that fails, and one that was half written for a moment
    interval: 1m
    input_series:
      - {series: 'redis_agent_reload_failing{pod="bad", kind="certificate"}', values: 1x10}
      - {series: 'redis_agent_reload_failing{pod="good", kind="certificate"}', values: 1 1 0x8}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RedisRotationFailed", pod="bad"}', value: 1}]}

  - name: replicas that are silent, far behind, cut off, or in their first sync
    interval: 1m
    input_series:
      - {series: 'redis_connected_slave_lag_seconds{pod="silent", slave_state="online"}', values: 30x10}
      - {series: 'redis_connected_slave_lag_seconds{pod="good", slave_state="online"}', values: 1x10}
      - {series: 'redis_connected_slave_lag_seconds{pod="good", slave_state="wait_bgsave"}', values: 30x10}
      - {series: 'redis_master_repl_offset{pod="behind"}', values: 100000000x10}
      - {series: 'redis_connected_slave_offset_bytes{pod="behind", slave_state="online"}', values: 5x10}
      - {series: 'redis_master_repl_offset{pod="good"}', values: 100000000x10}
      - {series: 'redis_connected_slave_offset_bytes{pod="good", slave_state="online"}', values: 99999000x10}
      - {series: 'redis_master_repl_offset{pod="fast"}', values: 100000000+6000000000x10}
      - {series: 'redis_connected_slave_offset_bytes{pod="fast", slave_state="online"}', values: 0+6000000000x10}
      - {series: 'redis_master_link_up{pod="cut-off"}', values: 0x10}
      - {series: 'redis_master_link_up{pod="good"}', values: 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="RedisReplicaLagging", pod="silent"}', value: 1}
          - {labels: '{alertname="RedisReplicaLagging", pod="behind"}', value: 1}
          - {labels: '{alertname="RedisReplicaLinkDown", pod="cut-off"}', value: 1}

  - name: slots left open, a rebalance that ends, and a long one
    interval: 1m
    input_series:
      - {series: 'redis_agent_cluster_open_slots{pod="bad"}', values: 3x40}
      - {series: 'redis_agent_cluster_open_slots{pod="good"}', values: 128x10 0x30}
      - {series: 'redis_agent_cluster_shard_slots{pod="bad"}', values: 5000x40}
      - {series: 'redis_agent_cluster_open_slots{pod="long"}', values: 1x40}
      - {series: 'redis_agent_cluster_shard_slots{pod="long"}', values: 0+50x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="RedisOpenSlots", pod="bad"}', value: 1}]}

  - name: quorum, disk, memory, trouble, files set aside and a forgotten pause
    interval: 1m
    input_series:
      - {series: 'redis_agent_sentinel_quorum_ok{pod="bad"}', values: 0x130}
      - {series: 'redis_agent_sentinel_quorum_ok{pod="good"}', values: 1x130}
      - {series: 'redis_aof_last_write_status{pod="bad"}', values: 1x130}
      - {series: 'redis_rdb_last_bgsave_status{pod="bad"}', values: 0x130}
      - {series: 'redis_aof_last_write_status{pod="good"}', values: 1x130}
      - {series: 'redis_memory_used_bytes{pod="bad"}', values: 95x130}
      - {series: 'redis_memory_max_bytes{pod="bad"}', values: 100x130}
      - {series: 'redis_instance_info{pod="bad", maxmemory_policy="noeviction"}', values: 1x130}
      - {series: 'redis_memory_used_bytes{pod="cache"}', values: 99x130}
      - {series: 'redis_memory_max_bytes{pod="cache"}', values: 100x130}
      - {series: 'redis_instance_info{pod="cache", maxmemory_policy="allkeys-lru"}', values: 1x130}
      - {series: 'redis_memory_used_bytes{pod="unlimited"}', values: 99x130}
      - {series: 'redis_memory_max_bytes{pod="unlimited"}', values: 0x130}
      - {series: 'redis_instance_info{pod="unlimited", maxmemory_policy="noeviction"}', values: 1x130}
      - {series: 'redis_agent_trouble{pod="bad", cause="peer_unreachable"}', values: 1x130}
      - {series: 'redis_agent_trouble{pod="kept", cause="set_aside"}', values: 0x5 1x125}
      - {series: 'redis_agent_set_aside_bytes{pod="kept"}', values: 0x5 90x125}
      - {series: 'redis_agent_set_aside_bytes{pod="good"}', values: 0x130}
      - {series: 'redis_agent_paused{pod="bad"}', values: 1x130}
      - {series: 'redis_agent_paused{pod="good"}', values: 1x60 0x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 125m
        exp_samples:
          - {labels: '{alertname="RedisSentinelNoQuorum", pod="bad"}', value: 1}
          - {labels: '{alertname="RedisPersistenceFailing", pod="bad"}', value: 1}
          - {labels: '{alertname="RedisMemoryNearlyFull", pod="bad"}', value: 1}
          - {labels: '{alertname="RedisTrouble", pod="bad"}', value: 1}
          - {labels: '{alertname="RedisAgentPaused", pod="bad"}', value: 1}
          - {labels: '{alertname="RedisFilesSetAside", pod="kept"}', value: 1}

  - name: a group with a Lease that cannot fail over, but not during a restart
    interval: 1m
    input_series:
      - {series: 'redis_agent_lease_failover_ready{installation="bad", pod="a"}', values: 0x10}
      - {series: 'redis_agent_lease_failover_ready{installation="bad", pod="b"}', values: 1x10}
      - {series: 'redis_agent_lease_failover_ready{installation="good", pod="c"}', values: 1x6 0 0 1 1}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RedisNoFailover"}', value: 1}]}

  - name: placement alerts once for an installation, and not while the agents move a primary
    interval: 1m
    input_series:
      - {series: 'redis_agent_trouble{namespace="n", installation="bad", pod="a", cause="primaries_concentrated"}', values: 1x20}
      - {series: 'redis_agent_trouble{namespace="n", installation="bad", pod="b", cause="primaries_concentrated"}', values: 1x20}
      - {series: 'redis_agent_trouble{namespace="n", installation="good", pod="c", cause="primaries_concentrated"}', values: 1 1 stale}
      - {series: 'redis_agent_trouble{namespace="n", installation="bad", pod="a", cause="oom_killed"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, installation) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="RedisPlacementAtRisk", installation="bad"}', value: 1}
          - {labels: '{alertname="RedisOomKilled", installation="bad"}', value: 1}

  - name: backups and a standby, which has no primary
    interval: 1m
    input_series:
      - {series: 'redis_agent_backup_failing{namespace="n", installation="bad", pod="a"}', values: 1x20}
      - {series: 'redis_agent_backup_failing{namespace="n", installation="good", pod="b"}', values: 1x5 0x15}
      - {series: 'redis_agent_backup_overdue_seconds{namespace="n", installation="bad", pod="a"}', values: 7000+60x20}
      - {series: 'redis_agent_backup_overdue_seconds{namespace="n", installation="good", pod="b"}', values: 0x20}
      - {series: 'redis_agent_backup_overdue_seconds{namespace="n", installation="good", pod="cut-off"}', values: 9000x20}
      - {series: 'up{namespace="n", installation="s", component="server", pod="good"}', values: 1x20}
      - {series: 'redis_agent_standby_link_up{namespace="n", installation="s", pod="good"}', values: 1x20}
      - {series: 'redis_agent_standby_lag_seconds{namespace="n", installation="s", pod="good"}', values: 1x20}
      - {series: 'redis_agent_standby_lag_seconds{namespace="n", installation="s", pod="bad"}', values: 90x20}
    alert_rule_test:
      - {alertname: RedisNoPrimary, eval_time: 5m}
      - {alertname: RedisBackupFailing, eval_time: 10m}
      - {alertname: RedisBackupOverdue, eval_time: 3m}
      - {alertname: RedisStandbyBehind, eval_time: 3m}
      - alertname: RedisBackupFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, installation: bad}
            exp_annotations: {summary: "The latest backup of n/bad failed. `redis-agent status` says why."}
      - alertname: RedisBackupOverdue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: n, installation: bad}
            exp_annotations: {summary: "A scheduled backup of n/bad is over 2 hours late."}
      - alertname: RedisStandbyBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: n, installation: s, pod: bad}
            exp_annotations: {summary: "The standby n/bad is not in step with its source. `redis-agent status` says why."}
