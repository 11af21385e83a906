//! The operators' variables and our own, as `NAME=value` lines.

use std::collections::BTreeMap;

use redis_agent::internals::conf::{credentials, defaults, owned, syntax};
use redis_agent::internals::model::secrets::StartupSecrets;
use redis_agent::internals::model::{Member, Settings};
use redis_agent::internals::settings::{self, Flags, Machine};

use super::assert_reads_as;

const KUBEBLOCKS: &str = "REDIS_AGENT_PROFILE=kubeblocks CLUSTER_NAME=c CURRENT_POD_IP=127.0.0.11 \
    CURRENT_POD_HOST_IP=127.0.0.12 REDIS_DEFAULT_PASSWORD=p";
const OPSTREE: &str = "REDIS_AGENT_PROFILE=opstree REDIS_PASSWORD=p";

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        (
            KUBEBLOCKS,
            "CURRENT_POD_NAME=c-r-1 REDIS_COMPONENT_NAME=c-r REDIS_POD_FQDN_LIST=c-r-0.h,c-r-1.h \
             SENTINEL_POD_FQDN_LIST=c-s-0.s,c-s-1.s SENTINEL_PASSWORD=s TLS_ENABLED=true \
             REDIS_LB_ADVERTISED_PORT=l-1:6379 REDIS_LB_ADVERTISED_HOST=l-1:lb.test",
        ),
        (
            KUBEBLOCKS,
            "CURRENT_POD_NAME=c-a-1 CURRENT_SHARD_COMPONENT_NAME=c-a COMPONENT_REPLICAS=2 \
             CURRENT_SHARD_COMPONENT_SHORT_NAME=a CURRENT_SHARD_POD_FQDN_LIST=c-a-0.h,c-a-1.h \
             ALL_SHARDS_COMPONENT_SHORT_NAMES=a:a,b:b ALL_SHARDS_POD_FQDN_LIST_B=c-b-0.h \
             CURRENT_SHARD_ADVERTISED_PORT=s-1:31001 CURRENT_SHARD_ADVERTISED_BUS_PORT=s-1:32001 \
             REDIS_CLUSTER_ALL_SHARDS_HOST_NETWORK_PORT=b:1057",
        ),
        (
            OPSTREE,
            "SETUP_MODE=cluster TLS_MODE=true REDIS_TLS_CERT=/t/c REDIS_TLS_CERT_KEY=/t/k \
             REDIS_TLS_CA_KEY=/t/a PERSISTENCE_ENABLED=true REDIS_MAX_MEMORY=100 REDIS_PORT=7000 \
             NODEPORT=true HOST_IP=127.0.0.12 announce_port_redis_1=31000 \
             announce_bus_port_redis_1=32000 CLUSTER_NODE_TIMEOUT=5000 REDISEARCH_ARGS=A ACL_MODE=true",
        ),
        (OPSTREE, "SERVER_MODE=sentinel MASTER_PASSWORD=p ANNOUNCE_HOSTNAMES=yes SENTINEL_PORT=1"),
        (
            "REDIS_AGENT_TOPOLOGY=replication",
            "REDIS_AGENT_PEERS=redis-1,[::2]:1/2 REDIS_AGENT_ANNOUNCE=a:1@2 REDIS_AGENT_LIVE_TIMEOUT=1m",
        ),
    ];
    seeds.map(|(first, rest)| format!("{first} {rest}").replace(' ', "\n").into()).into()
}

pub fn check(bytes: &[u8]) {
    check_settings(b"# empty", parse(bytes));
}

pub(super) fn parse(bytes: &[u8]) -> BTreeMap<String, String> {
    let text = String::from_utf8_lossy(bytes);
    let pairs = text.split('\n').filter_map(|line| line.split_once('='));
    // No variable holds a NUL, so it stands for the line break that one can hold.
    pairs.map(|(name, value)| (name.into(), value.replace('\0', "\n"))).collect()
}

/// `None` if the settings are refused, which they must be with a reason.
pub(super) fn read(
    file: &[u8],
    mut variables: BTreeMap<String, String>,
) -> Option<(Machine, Settings)> {
    // Every path that reading the settings opens is in this directory.
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name).display().to_string();
    std::fs::write(path("agent.toml"), file).unwrap();
    variables.insert("TLS_MOUNT_PATH".into(), path("tls"));
    let flags = Flags::from_iter([("config", path("agent.toml")), ("run_dir", path("run"))]);
    let machine = Machine {
        reads_volume: false,
        variables,
        hostname: "redis-1".into(),
        hosts: String::new(),
        addresses: || vec![[127, 0, 0, 11].into()],
        resolve: |_| Vec::new(),
        exists: |_| false,
    };
    let loaded = settings::read(&flags, &machine);
    if let Some(mistakes) = loaded.mistakes {
        assert!(mistakes.0.iter().all(|mistake| !mistake.message.is_empty()));
        return None;
    }
    Some((machine, loaded.settings))
}

/// Accepted settings give a config and a last good copy that read back.
pub(super) fn check_settings(file: &[u8], variables: BTreeMap<String, String>) {
    let Some((_, settings)) = read(file, variables) else { return };
    let json = serde_json::to_string(&settings).unwrap();
    assert_eq!(serde_json::from_str::<Settings>(&json).unwrap(), settings);

    // An action's caller lists the peers in this form.
    let entries: Vec<_> = settings.group.peers.iter().map(Member::entry).collect();
    if !entries.is_empty() {
        assert_eq!(settings::with_peers(&settings, &entries.join(",")).unwrap(), settings);
    }

    let version = "redis-7.2.4".parse().unwrap();
    let mut lines = owned::common(&settings);
    lines.extend(owned::announcing(&settings, version, true));
    lines.extend(credentials::directives(&settings, version, &StartupSecrets::default()));
    lines.extend(defaults::from_settings(&settings).into_iter().map(|line| line.directive));
    assert_reads_as(&syntax::text(&lines), &lines);
}
