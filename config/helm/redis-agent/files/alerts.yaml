# Prometheus rules. They expect the labels that podmonitor.yaml gives.
groups:
  - name: redis-agent
    rules:
      - alert: RedisNoPrimary
        expr: |
          count by (namespace, installation, shard) (up{installation!="", component="server"})
          unless count by (namespace, installation, shard) (redis_agent_role{role="primary"} == 1 or redis_agent_standby_link_up)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.installation }}{{ with $labels.shard }} {{ . }}{{ end }} has no primary. Run `redis-agent status` in one of its pods."
      - alert: RedisManyPrimaries
        expr: count by (namespace, installation, shard) (redis_agent_role{role="primary"} == 1) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.installation }}{{ with $labels.shard }} {{ . }}{{ end }} has {{ $value }} primaries, and writes to all but one will be lost."
      - alert: RedisClusterDown
        expr: max by (namespace, installation) (redis_cluster_state) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.namespace }}/{{ $labels.installation }} finds the cluster ok. Run `redis-agent doctor` in one of its pods."
      - alert: RedisNotReady
        expr: redis_agent_not_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is not ready: {{ $labels.cause }}. `redis-agent status` says how to fix it."
      - alert: RedisTrouble
        expr: redis_agent_trouble{cause!~"set_aside|copies_share_node|primaries_concentrated|oom_killed|no_failover|backup_failed"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} reports {{ $labels.cause }}. `redis-agent status` says how to fix it."
      - alert: RedisPlacementAtRisk
        expr: max by (namespace, installation, cause) (redis_agent_trouble{cause=~"copies_share_node|primaries_concentrated"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.installation }} would not survive the loss of one node or zone: {{ $labels.cause }}. Run `redis-agent doctor` in one of its pods."
      - alert: RedisOomKilled
        expr: redis_agent_trouble{cause="oom_killed"} == 1
        labels: {severity: warning}
        annotations:
          summary: "A container of {{ $labels.namespace }}/{{ $labels.pod }} ran out of memory and was killed. Raise its limit, or lower maxmemory."
      - alert: RedisFilesSetAside
        expr: redis_agent_set_aside_bytes > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} keeps data files in set-aside/, which may hold writes that exist nowhere else. Recover what you need, and delete them."
      - alert: RedisAgentDown
        expr: up{installation!="", component=~"server|sentinel|node"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.namespace }}/{{ $labels.pod }} does not answer, so the pod is not ready."
      - alert: RedisAgentPaused
        expr: redis_agent_paused == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is paused, and does not heal. Run `redis-agent resume`."
      # Issuers renew with a third of the lifetime left, so a short-lived certificate is not late before that.
      - alert: RedisCertificateExpiring
        expr: |
          redis_agent_certificate_expiry_timestamp_seconds - time() < 7 * 86400
          unless redis_agent_certificate_expiry_timestamp_seconds - time() > redis_agent_certificate_lifetime_seconds / 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate that {{ $labels.namespace }}/{{ $labels.pod }} serves expires within 7 days."
      - alert: RedisCertificateAboutToExpire
        expr: |
          redis_agent_certificate_expiry_timestamp_seconds - time() < 6 * 3600
          unless redis_agent_certificate_expiry_timestamp_seconds - time() > redis_agent_certificate_lifetime_seconds / 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The certificate that {{ $labels.namespace }}/{{ $labels.pod }} serves expires within 6 hours, or has expired."
      # cert-manager renews a root, but gives the pods the new one only with their next certificate.
      - alert: RedisIssuerExpiring
        expr: |
          redis_agent_issuer_expiry_timestamp_seconds - time() < 7 * 86400
          unless redis_agent_issuer_expiry_timestamp_seconds - time() > redis_agent_issuer_lifetime_seconds / 5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A CA above the certificate of {{ $labels.namespace }}/{{ $labels.pod }} expires within 7 days, or has expired. Renew the CA, and then the certificate."
      - alert: RedisRotationFailed
        expr: redis_agent_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot apply its changed {{ $labels.kind }}, and keeps the last good one."
      # A replica acknowledges once a second, so it always seems up to a second of writes behind.
      - alert: RedisReplicaLagging
        expr: |
          redis_connected_slave_lag_seconds{slave_state="online"} > 10
          or redis_master_repl_offset - on (namespace, pod) group_right
            redis_connected_slave_offset_bytes{slave_state="online"} > 64 * 2^20
            > on (namespace, pod) group_left () 2 * deriv(redis_master_repl_offset[5m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.slave_ip }} is over 10 s or 64 MiB behind {{ $labels.namespace }}/{{ $labels.pod }}."
      - alert: RedisReplicaLinkDown
        expr: redis_master_link_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is not following its primary, {{ $labels.master_host }}."
      - alert: RedisOpenSlots
        expr: redis_agent_cluster_open_slots > 0 unless changes(redis_agent_cluster_shard_slots[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has had slots half moved for 30 minutes without finishing one, which holds off every switchover."
      - alert: RedisSentinelNoQuorum
        expr: redis_agent_sentinel_quorum_ok == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} reaches too few Sentinels for a failover."
      - alert: RedisNoFailover
        expr: min by (namespace, installation) (redis_agent_lease_failover_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.installation }} could not fail over now. `redis-agent status` says why."
      - alert: RedisPersistenceFailing
        expr: redis_aof_last_write_status == 0 or redis_rdb_last_bgsave_status == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot write its data to disk. Check the volume's free space."
      - alert: RedisBackupFailing
        expr: max by (namespace, installation) (redis_agent_backup_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The latest backup of {{ $labels.namespace }}/{{ $labels.installation }} failed. `redis-agent status` says why."
      # A backup that is still running counts as overdue, so raise this if yours take longer.
      - alert: RedisBackupOverdue
        expr: min by (namespace, installation) (redis_agent_backup_overdue_seconds) > 2 * 3600
        labels: {severity: critical}
        annotations:
          summary: "A scheduled backup of {{ $labels.namespace }}/{{ $labels.installation }} is over 2 hours late."
      - alert: RedisStandbyBehind
        expr: redis_agent_standby_link_up == 0 or redis_agent_standby_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The standby {{ $labels.namespace }}/{{ $labels.pod }} is not in step with its source. `redis-agent status` says why."
      - alert: RedisMemoryNearlyFull
        expr: |
          redis_memory_used_bytes / (redis_memory_max_bytes > 0) > 0.9
          and on (namespace, pod) redis_instance_info{maxmemory_policy="noeviction"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses over 90% of maxmemory, at which it refuses writes."
