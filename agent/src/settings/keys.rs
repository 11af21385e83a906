//! Every setting. The flags, the variables, the file's keys and docs/settings.md follow this table.

pub struct Key {
    pub name: &'static str,
    /// In words, for people; the values are in `Settings::defaults`.
    pub default: &'static str,
    pub help: &'static str,
}

pub struct Section {
    #[allow(dead_code, reason = "a test writes docs/settings.md from it")]
    pub title: &'static str,
    pub keys: &'static [Key],
}

pub const VARIABLE_PREFIX: &str = "REDIS_AGENT_";

const fn key(name: &'static str, default: &'static str, help: &'static str) -> Key {
    Key { name, default, help }
}

#[rustfmt::skip]
pub const SECTIONS: &[Section] = &[
    Section { title: "Server", keys: &[
        key("topology", "`standalone`", "`standalone`, `replication`, `cluster`, or `sentinel` when this server is a Sentinel"),
        key("profile", "none", "`kubeblocks` or `opstree`: derive the settings from that operator's variables"),
        key("server", "`redis-server`, else `valkey-server`, on PATH", "The server's binary"),
        key("data_dir", "`/data`", "The directory on the volume that holds the server's data and the agent's state file"),
        key("run_dir", "`/run/redis-agent`", "A memory-backed directory that the pod's containers share"),
        key("redis_config", "none", "The path of your own redis.conf. The lines that the agent manages override it"),
        key("redis_defaults", "none", "A list of redis.conf lines that `redis_config` can override"),
        key("maxmemory_percent", "`70`", "The share of the container's memory limit that `maxmemory` defaults to; 0 sets none"),
        key("modules_dirs", "those of the Redis, valkey-bundle, Redis Stack and Bitnami images", "Modules to load, as directories or `.so` files, where they exist; `none` loads none"),
        key("module_args", "none", "A list of `module=arguments` for those modules, by file name without `.so`"),
        key("cluster_config_file", "`nodes.conf` in `data_dir`", "The file in which a cluster node keeps its node ID and its view of the cluster"),
        key("run_as", "`auto`", "Who the server runs as when started as root: a name, `uid:gid`, or `auto` for the image's `redis` or `valkey` user"),
    ]},
    Section { title: "Network", keys: &[
        key("bind", "all addresses", "The one address that the server and the agent listen on. It is also announced by default"),
        key("port", "`6379`; Sentinel `26379`", "The client port"),
        key("bus_port", "`port` + 10000", "The cluster bus port"),
        key("http_port", "`9121`", "The agent's port"),
        key("announce", "the pod's own name and address", "The `host[:port]` that clients are sent to"),
        key("announce_ip", "the announced address, else the pod's", "The IP address to announce where the server cannot use a host name"),
        key("announce_port", "same as `port`", "The port to announce if `announce` has none"),
        key("announce_bus_port", "same as `bus_port`", "The cluster bus port to announce"),
        key("announce_map", "none", "A list of `pod=[host][:port][@bus_port]`; this pod's entry overrides the announce settings"),
        key("endpoint_type", "`auto`", "What cluster redirects hold: `ip`, `hostname`, or `auto` for the name when the server and the certificate allow it"),
    ]},
    Section { title: "Group", keys: &[
        key("peers", "none", "Every data member, this one included, as `[shard=]host[:port][/http_port]`; the first (of each shard) is the first primary"),
        key("sentinels", "none", "Every Sentinel, as `host[:port][/http_port]`"),
        key("group", "none", "The installation's name, which is also Sentinel's master name"),
        key("pod_name", "`$POD_NAME`, else the hostname", "The name by which this pod finds itself in the lists"),
        key("peer_http_port", "same as `http_port`", "The port of the other members' agents"),
        key("auto_join", "`true`", "Whether the agent forms, joins and repairs the group automatically. Turn it off if an operator does that"),
        key("peer_services", "none", "With `auto_join` off and no `peers`: the headless Services by which a StatefulSet's pods find each other, or `none`"),
        key("sentinel_service", "none", "With `peer_services`, or on a Sentinel: the headless Service of the Sentinels"),
        key("min_shards", "`1`", "How many shards `peers` must have before a new cluster forms"),
        key("node", "none", "The node that this pod runs on"),
        key("zone", "none", "That node's zone"),
        key("spread_primaries", "on when `node` is set", "Whether a cluster switches over automatically, so that no node or zone holds half of the primaries"),
        key("fence", "`true`", "Whether to limit split brain under Sentinel, by pausing the writes of a primary that has lost both the Sentinels and a replica"),
        key("lease", "none", "The name of a Kubernetes Lease to use for failover instead of Sentinels"),
        key("lease_down_after", "`1500ms`", "How long a replica must hear nothing from the primary before it starts a failover; at least 1200ms"),
        key("sentinel_quorum", "as in a Sentinel's `redis_config`, else a majority", "How many Sentinels must agree that the primary is down before a failover"),
        key("sentinel_down_after", "as in a Sentinel's `redis_config`, else `5s`", "How long the primary may fail to answer before Sentinel considers it down"),
        key("sentinel_failover_timeout", "as in a Sentinel's `redis_config`, else `30s`", "Sentinel's `failover-timeout`"),
    ]},
    Section { title: "TLS", keys: &[
        key("tls_dir", "none", "A directory with `tls.crt`, `tls.key` and `ca.crt`. Setting it requires TLS for clients, replication and the cluster bus"),
        key("tls_cert_file", "`tls.crt` in `tls_dir`", "The certificate, followed by its chain"),
        key("tls_key_file", "`tls.key` in `tls_dir`", "Its private key"),
        key("tls_ca_file", "`ca.crt` in `tls_dir`", "The CA certificates that peers and clients are verified against"),
        key("tls_client_cert_file", "none", "A separate certificate to present to peers"),
        key("tls_client_key_file", "none", "Its private key"),
        key("tls_key_passphrase_file", "none", "The passphrase of encrypted keys"),
        key("tls_auth_clients", "`no`", "Whether clients need a certificate: `yes`, `optional` or `no`"),
        key("tls_verify_names", "`false`", "Whether a peer's certificate must name the host that the agent connected to"),
        key("ca_overlap", "`1h`", "How long a replaced CA may stay trusted; 0 drops it at once"),
    ]},
    Section { title: "Credentials", keys: &[
        key("password_file", "none", "A file with the default user's password on the data servers"),
        key("password_variable", "none", "The name of a variable that holds it, in place of the file; `none` for no password"),
        key("sentinel_password_file", "the data servers' password", "A file with the default user's password on the Sentinels"),
        key("sentinel_password_variable", "none", "The name of a variable that holds it, in place of the file; `none` for no password"),
        key("token_file", "none", "A file with the bearer token that actions over the network must send"),
        key("password_grace", "`10m`", "How long a replaced password is still accepted"),
        key("acl_file", "none", "A mounted ACL file that defines all of your users"),
        key("default_user_from_acl", "`false`", "Whether the `default` line of `acl_file` is in force; the agent then logs in as a user of its own"),
        key("acl_store", "none", "A writable ACL file in `data_dir` that keeps the users made at run time"),
        key("replication_user", "derived from `group`", "The user that a replica logs in to its primary as"),
        key("sentinel_user", "derived from `group`", "The user that a Sentinel logs in to a data server as"),
    ]},
    Section { title: "Backup and restore", keys: &[
        key("backup_url", "none", "Where backups go: `s3://bucket/prefix`, `gs://bucket/prefix`, `az://container/prefix` or `file:///directory`"),
        key("backup_schedule", "none", "When to back up, as a cron expression in UTC"),
        key("backup_keep", "all", "How many backups to keep, such as `14`, or for how long, such as `30d`"),
        key("backup_recipients", "none", "A list of age public keys, to which backups are encrypted before the upload"),
        key("backup_identity_file", "none", "The age secret keys that decrypt a backup, for a restore or `backups --verify`"),
        key("backup_credentials_dir", "none", "A directory with one file for each of the cloud's variables, such as `AWS_ACCESS_KEY_ID`, and `ca.crt` for a private CA"),
        key("backup_instance_credentials", "`false`", "Whether to ask the cloud's metadata address for credentials, as an instance role or GKE's workload identity needs"),
        key("restore_url", "none", "What a group with no data starts from: a prefix of backups, one backup, or a list of RDB files"),
        key("restore_credentials_dir", "same as `backup_credentials_dir`", "The credentials for `restore_url`"),
    ]},
    Section { title: "Standby", keys: &[
        key("source", "none", "A `redis://` or `rediss://` server that a group with no data follows, read-only, until `cutover`"),
        key("source_user", "the default user", "The user to log in to the source as"),
        key("source_password_file", "none", "A file with that user's password"),
        key("source_tls_ca_file", "none", "A CA that the source's certificate is checked against, besides the public ones"),
    ]},
    Section { title: "Agent", keys: &[
        key("live_timeout", "`30s`", "The liveness timeout: how long a started server may fail to answer, with no sign of work"),
        key("drain_timeout", "`90s`", "The timeout of `drain`. Keep it under the pod's termination grace period"),
        key("role_label", "none", "The key of a pod label that the agent keeps set to the server's role"),
        key("primary_service", "none", "The `host:port` of the Service that selects the primary by `role_label`. A switchover waits until it is empty, instead of for 1.3 s"),
        key("kube_account_dir", "the pod's service account", "A directory with `token`, `ca.crt` and `namespace`, for `lease`, `role_label` and `pod_lookup`"),
        key("pod_lookup", "`false`", "Whether a restarted cluster member asks the Kubernetes API for the other members' IPs, as DNS may have old ones"),
        key("replica_word", "`replica`", "The word that `role` prints for a replica"),
        key("log_format", "`text`", "`text` or `json`"),
        key("log_level", "`info`", "`info` or `debug`"),
    ]},
];

pub fn all() -> impl Iterator<Item = &'static Key> {
    SECTIONS.iter().flat_map(|section| section.keys)
}

/// The key that `text` spells, in any letter case and with dashes or underscores.
pub fn find(text: &str) -> Option<&'static str> {
    let text = normal(text);
    all().map(|key| key.name).find(|name| *name == text)
}

/// The key that `text` was most likely meant to be.
pub fn nearest(text: &str) -> Option<&'static str> {
    let text = normal(text);
    let scored = all().map(|key| (strsim::jaro_winkler(&text, key.name), key.name));
    // A tie goes to the first, because the table lists the commoner key first.
    let best = scored.reduce(|best, next| if next.0 > best.0 { next } else { best });
    best.filter(|(score, _)| *score > 0.82).map(|(_, name)| name)
}

fn normal(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace('-', "_")
}

pub fn flag(name: &str) -> String {
    name.replace('_', "-")
}

pub fn variable(name: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", name.to_ascii_uppercase())
}
