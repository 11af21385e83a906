# Directives that some supported server takes only at its start. A change to one of these restarts
# the pods. Any other goes to `redis-agent set`.
[always-show-logo, aof-rewrite-cpulist, aof_rewrite_cpulist, appenddirname, appendfilename,
 bgsave-cpulist, bgsave_cpulist, bio-cpulist, bio_cpulist, cluster-databases, databases, dbfilename,
 disable-thp, enable-debug-command, enable-module-command, enable-protected-configs, hash-seed,
 io-threads, io-threads-do-reads, loadmodule, mptcp, rdbchecksum, rdma-completion-vector, rdma-rx-size,
 rename-command, repl-mptcp, server-cpulist, server_cpulist, set-proc-title, socket-mark-id,
 syslog-enabled, syslog-facility, syslog-ident, tcp-backlog]
