//! The chart's words for the agent's settings and fixes.

/// Each setting, and the chart value that sets it.
pub const VALUES: &[(&str, &str)] = &[
    ("acl_file", "auth.aclSecret"),
    ("backup_credentials_dir", "backup.existingSecret"),
    ("backup_identity_file", "backup.identitySecret"),
    ("backup_instance_credentials", "backup.instanceCredentials"),
    ("backup_keep", "backup.keep"),
    ("backup_recipients", "backup.recipients"),
    ("backup_schedule", "backup.schedule"),
    ("backup_url", "backup.url"),
    ("lease", "replication.lease"),
    ("redis_config", "redis.config"),
    ("restore_credentials_dir", "restore.existingSecret"),
    ("restore_url", "restore.url"),
    ("role_label", "roleLabel"),
    ("source", "source.url"),
    ("source_password_file", "source.existingSecret"),
    ("source_tls_ca_file", "source.caSecret"),
    ("source_user", "source.user"),
    ("tls_auth_clients", "tls.authClients"),
    ("tls_dir", "tls.enabled"),
    ("topology", "mode"),
];

/// The chart has no value of its own for these, so they go under `agent.settings`.
pub const PASSED_THROUGH: &[&str] = &[
    "default_user_from_acl",
    "maxmemory_percent",
    "modules_dirs",
    "replication_user",
    "sentinel_down_after",
    "sentinel_failover_timeout",
    "sentinel_quorum",
    "sentinel_user",
    "spread_primaries",
    "tls_verify_names",
];

/// The agent's commands that advice tells a user to run.
pub const COMMANDS: &[&str] = &[
    "backups",
    "cancel",
    "cutover",
    "join",
    "leave",
    "promote",
    "rebalance",
    "reload",
    "resume",
    "resync",
    "status",
    "switchover",
];

/// Advice that differs as a whole. `{kubectl}` stands for kubectl with the namespace, and `{pod}`
/// for the pod that the message is about. A test checks that each phrase is still in a message.
#[rustfmt::skip]
pub const PHRASES: &[(&str, &str)] = &[
    ("`kubectl exec -it POD", "`{kubectl} exec -it {pod}"),
    ("read the log of the Redis container, and check that both containers share `run_dir`",
     "read its log with `{kubectl} logs {pod} -c redis`; add `--previous` if it has restarted"),
    ("see the Redis container's log", "read its log with `{kubectl} logs {pod} -c redis`"),
    ("start `redis-agent serve`, or read its log",
     "read the sidecar's log with `{kubectl} logs {pod} -c agent`"),
    ("check that `redis-agent serve` runs, and read its log",
     "read the sidecar's log with `{kubectl} logs {pod} -c agent`"),
    ("restart the pod to apply them", "restart the pod with `{kubectl} delete pod {pod}`"),
    ("restart it, or run", "restart it with `{kubectl} delete pod {pod}`, or run"),
    ("restart the pods one at a time",
     "when all pods are ready, run `{kubectl} rollout restart statefulset NAME` for each StatefulSet"),
    ("raise its memory limit", "raise its memory limit in the chart value `{resources}` or `agent.resources`"),
    ("raise the memory limit", "raise the memory limit in the chart value `{resources}`"),
    ("raise the limit, delete keys, or set a `maxmemory-policy` that evicts",
     "raise the memory limit in the chart value `redis.resources`, delete keys, or set a `maxmemory-policy` that evicts in the chart value `redis.config`"),
    ("raise the memory of the shard that receives", "raise the memory limit in the chart value `redis.resources`"),
    ("raise `maxclients`", "raise `maxclients` in the chart value `redis.config`"),
    (" (under OpsTree, `maxMemoryPercentOfLimit`)", ""),
    ("free space on the volume or", "free space on the volume, expand its PersistentVolumeClaim, or"),
    ("raise it, and the pod's grace period with it", "raise the chart value `terminationGracePeriodSeconds`"),
    ("make the pods' anti-affinity required", "set the chart value `placement.antiAffinity` to `required`"),
    ("add that name to the certificate (a wildcard stands for one label), or set `announce` to a name that it has",
     "add that name to the chart value `tls.extraNames`, or to your own certificate if you set `tls.existingSecret`"),
    ("use an image built with TLS", "set the chart value `redis.image` to an image built with TLS"),
    ("put the password in `password_file`", "put the password in the Secret that the chart value `auth.existingSecret` names"),
    ("use `password_file`", "put the password in the Secret that the chart value `auth.existingSecret` names"),
    ("set `password_file`, or", "turn on the chart value `auth.enabled`, or"),
    ("name the file in `acl_file`", "put the users in the Secret that the chart value `auth.aclSecret` names"),
    ("mount the same `password_file` in every pod",
     "wait two minutes for a changed Secret to reach every pod; if you changed the chart value `auth.enabled` or `auth.existingSecret`, let the rolling update finish"),
    ("a Sentinel's `redis_config`", "the chart value `replication.sentinelConfig`"),
    ("the `port` and `tls_dir` settings", "the chart values `service.port` and `tls.enabled`"),
    ("the `topology` and `peers` settings", "the chart value `mode`"),
    ("the `tls_*` settings", "the chart values under `tls`"),
    ("the `password_file` setting", "the chart value `auth.existingSecret`"),
];
