# The directives that a Reconfiguring request may set, under the CUE type of their values. KubeBlocks
# refuses any other name or value before it reaches a pod. The directives that the agent owns are
# left out on purpose. A test checks that each type admits the default of every supported Redis.

'=~"(?i)^(yes|no)$"':
  [activedefrag, activerehashing, always-show-logo, aof-disable-auto-gc, aof-load-truncated,
   aof-rewrite-incremental-fsync, aof-timestamp-enabled, aof-use-rdb-preamble, appendonly,
   cluster-allow-pubsubshard-when-down, cluster-allow-reads-when-down, cluster-allow-replica-migration,
   cluster-replica-no-failover, cluster-require-full-coverage, cluster-slave-no-failover, crash-log-enabled,
   crash-memcheck-enabled, disable-thp, dynamic-hz, gopher-enabled, hide-user-data-from-log,
   jemalloc-bg-thread, key-memory-histograms, latency-tracking, lazyexpire-nested-arbitrary-keys,
   lazyfree-lazy-eviction, lazyfree-lazy-expire, lazyfree-lazy-server-del, lazyfree-lazy-user-del,
   lazyfree-lazy-user-flush, lua-enable-deprecated-api, no-appendfsync-on-rewrite, protected-mode,
   rdb-del-sync-files, rdb-save-incremental-fsync, rdbchecksum, rdbcompression, repl-disable-tcp-nodelay,
   repl-diskless-sync, repl-rdb-channel, replica-announced, replica-ignore-disk-write-errors,
   replica-ignore-maxmemory, replica-lazy-flush, replica-read-only, replica-serve-stale-data, set-proc-title,
   slave-ignore-maxmemory, slave-lazy-flush, slave-read-only, slave-serve-stale-data,
   stop-writes-on-bgsave-error, syslog-enabled, tls-prefer-server-ciphers, tls-session-caching,
   use-exit-on-panic]
'=~"(?i)^[0-9]+(b|[kmg]b?)?$"':
  [active-defrag-ignore-bytes, auto-aof-rewrite-min-size, client-query-buffer-limit,
   cluster-link-sendbuf-limit, cluster-slot-migration-handoff-max-lag-bytes, hash-max-listpack-value,
   hash-max-ziplist-value, hll-sparse-max-bytes, maxmemory, proto-max-bulk-len, repl-backlog-size,
   replica-full-sync-buffer-limit, stream-node-max-bytes, zset-max-listpack-value, zset-max-ziplist-value]
'=~"(?i)^(allchannels|resetchannels)$"': [acl-pubsub-default]
'=~"(?i)^(everysec|always|no)$"': [appendfsync]
'=~"(?i)^(no|yes|local)$"': [enable-debug-command, enable-module-command, enable-protected-configs]
'=~"(?i)^(debug|verbose|notice|warning|nothing)$"': [loglevel]
'=~"(?i)^(volatile-lru|volatile-lfu|volatile-random|volatile-ttl|allkeys-lru|allkeys-lfu|allkeys-random|noeviction|volatile-lrm|allkeys-lrm)$"':
  [maxmemory-policy]
'=~"(?i)^(no|yes|relative|absolute)$"': [oom-score-adj]
'=~"(?i)^(ignore|panic|panic-on-replicas)$"': [propagation-error-behavior]
'=~"(?i)^(disabled|on-empty-db|swapdb|flushdb)$"': [repl-diskless-load]
'=~"(?i)^(no|yes|clients)$"': [sanitize-dump-payload]
'=~"(?i)^(user|local0|local1|local2|local3|local4|local5|local6|local7)$"': [syslog-facility]
'=~"(?i)^(CN|off)$"': [tls-auth-clients-user]
'int': [key-load-delay, list-max-listpack-size, list-max-ziplist-size, rdb-key-save-delay]
'int & >=-1': [slowlog-log-slower-than]
'int & >=0':
  [acllog-max-len, aof-load-corrupt-tail-max-size, auto-aof-rewrite-percentage, busy-reply-threshold,
   cluster-migration-barrier, cluster-node-timeout, cluster-ping-interval, cluster-replica-validity-factor,
   cluster-slave-validity-factor, cluster-slot-migration-sync-buffer-drain-timeout,
   cluster-slot-migration-write-pause-timeout, hash-max-listpack-entries, hash-max-ziplist-entries, hz,
   latency-monitor-threshold, lfu-decay-time, lfu-log-factor, list-compress-depth, lua-time-limit,
   min-replicas-max-lag, min-replicas-to-write, min-slaves-max-lag, min-slaves-to-write, repl-backlog-ttl,
   repl-diskless-sync-delay, repl-diskless-sync-max-replicas, replica-priority, set-max-intset-entries,
   set-max-listpack-entries, set-max-listpack-value, shutdown-timeout, slave-priority, slowlog-max-len,
   socket-mark-id, stream-node-max-entries, tcp-backlog, tcp-keepalive, timeout, tls-session-cache-size,
   tls-session-cache-timeout, tracking-table-max-keys, watchdog-period, zset-max-listpack-entries,
   zset-max-ziplist-entries]
'int & >=0 & <=100': [cluster-compatibility-sample-ratio, maxmemory-eviction-tenacity]
'int & >=0 & <=1000': [active-defrag-threshold-lower, active-defrag-threshold-upper]
'int & >=0 & <=128': [prefetch-batch-max-size]
'int & >=0 & <=256': [array-sparse-kmax, array-sparse-kmin]
'int & >=1':
  [active-defrag-max-scan-fields, cluster-slot-migration-max-archived-tasks, databases, lookahead,
   maxclients, maxmemory-samples, repl-ping-replica-period, repl-ping-slave-period, repl-timeout,
   slowlog-entry-max-string-len]
'int & >=1 & <=10': [active-expire-effort]
'int & >=1 & <=1000': [max-new-connections-per-cycle, max-new-tls-connections-per-cycle]
'int & >=1 & <=10000': [stream-idmp-maxsize]
'int & >=1 & <=128': [io-threads]
'int & >=1 & <=86400': [stream-idmp-duration]
'int & >=1 & <=99': [active-defrag-cycle-max, active-defrag-cycle-min]
'int & >=1024': [loading-process-events-interval-bytes]
'int & >=2': [slowlog-entry-max-argc]
'int & >=256 & <=65536': [array-slice-size]
'string':
  [aof-rewrite-cpulist, aof_rewrite_cpulist, appenddirname, appendfilename, bgsave-cpulist, bgsave_cpulist,
   bio-cpulist, bio_cpulist, client-output-buffer-limit, client-output-buffer-limit normal,
   client-output-buffer-limit pubsub, client-output-buffer-limit replica, client-output-buffer-limit slave,
   cluster-announce-human-nodename, cluster-bus-port-protected-mode, cluster-slot-stats-enabled, dbfilename,
   ignore-warnings, io-threads-do-reads, latency-tracking-info-percentiles, list-max-ziplist-entries,
   list-max-ziplist-value, loadmodule, locale-collate, lua-replicate-commands, maxmemory-clients,
   notify-keyspace-events, oom-score-adj-values, proc-title-template, rename-command, save, server-cpulist,
   server_cpulist, shutdown-on-sigint, shutdown-on-sigterm, syslog-ident, tls-ciphers, tls-ciphersuites,
   tls-dh-params-file, tls-protocols, vset-force-single-threaded-execution]
