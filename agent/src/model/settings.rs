//! What the settings ask for, checked and complete. It holds no secret, only where to find them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::backup::BackupSettings;
use super::source::SourceSettings;
use super::{Endpoint, Host, Placement};

/// Where the images of Redis, valkey-bundle, Redis Stack and Bitnami keep their modules.
const MODULES_DIRS: [&str; 4] = [
    "/usr/local/lib/redis/modules",
    "/usr/lib/valkey",
    "/opt/redis-stack/lib",
    "/opt/bitnami/redis/lib/redis/modules",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub topology: Topology,
    pub data_dir: PathBuf,
    pub run_dir: PathBuf,
    pub server: ServerSettings,
    pub network: Network,
    pub tls: Option<TlsSettings>,
    pub auth: AuthSettings,
    pub group: Group,
    pub sentinel: SentinelSettings,
    pub agent: AgentSettings,
    #[serde(default)]
    pub backup: BackupSettings,
    #[serde(default)]
    pub source: Option<SourceSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    Standalone,
    Replication,
    Cluster,
    Sentinel,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerSettings {
    /// `None` looks for `redis-server`, then `valkey-server`, on PATH.
    pub binary: Option<PathBuf>,
    pub redis_config: Option<PathBuf>,
    /// The share of the container's memory limit that `maxmemory` defaults to; 0 sets none.
    pub maxmemory_percent: u8,
    pub modules_dirs: Vec<PathBuf>,
    /// Always absolute.
    pub cluster_config_file: PathBuf,
    /// redis.conf lines that override the agent's defaults, and that `redis_config` overrides.
    pub defaults: Vec<String>,
    /// The arguments of an image's module, by its file name without `.so`.
    pub module_args: BTreeMap<String, String>,
    pub run_as: RunAs,
}

/// Who the server runs as when `launch` starts as root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunAs {
    /// The image's `redis` or `valkey` user, if it has one.
    Auto,
    Name(String),
    Ids {
        user: u32,
        group: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub bind: Option<IpAddr>,
    pub port: u16,
    pub bus_port: u16,
    pub http_port: u16,
    /// Where clients are sent.
    pub announce: Endpoint,
    /// The address that goes with `announce`, for the places that take no name.
    pub announce_ip: Option<IpAddr>,
    pub announce_bus_port: u16,
    pub endpoint_type: EndpointType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndpointType {
    Auto,
    Ip,
    Hostname,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsSettings {
    pub identity: KeyPairFiles,
    /// Presented to peers in place of `identity`.
    pub client_identity: Option<KeyPairFiles>,
    pub ca_file: PathBuf,
    pub key_passphrase_file: Option<PathBuf>,
    pub auth_clients: AuthClients,
    /// Whether a peer's certificate must name the host that was dialled.
    pub verify_names: bool,
    /// How long a replaced CA may stay trusted.
    pub ca_overlap: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPairFiles {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthClients {
    No,
    Optional,
    Yes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuthSettings {
    /// The default user's password on the data servers, also when this server is a Sentinel.
    pub password: Option<SecretSource>,
    /// The default user's password on the Sentinels.
    pub sentinel_password: Option<SecretSource>,
    pub token: Option<SecretSource>,
    /// How long a replaced password is still accepted.
    pub password_grace: Duration,
    /// The mounted file that is the one source of users.
    pub acl_file: Option<PathBuf>,
    /// The `default` line of `acl_file` is in force, and the agent logs in as a user of its own.
    #[serde(default)]
    pub default_user_from_acl: bool,
    /// A writable ACL file on the volume, where users made at run time are kept.
    pub acl_store: Option<PathBuf>,
    /// Who a replica logs in as; `None` is a name derived from the group.
    pub replication_user: Option<String>,
    /// Who a Sentinel logs in to a data server as; `None` is a name derived from the group.
    pub sentinel_user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    File(PathBuf),
    /// The name of an environment variable.
    Variable(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub name: Option<String>,
    pub peers: Vec<Member>,
    pub sentinels: Vec<Member>,
    /// This server. It stays set when a changed list no longer holds it.
    pub me: Option<Member>,
    pub auto_join: bool,
    /// Set where an operator owns the topology and gives no lists.
    #[serde(default)]
    pub discovery: Option<Discovery>,
    /// A new cluster forms only once `peers` has this many shards.
    #[serde(default)]
    pub min_shards: u16,
    #[serde(default)]
    pub placement: Placement,
    #[serde(default)]
    pub spread_primaries: bool,
    #[serde(default)]
    pub fence: bool,
    #[serde(default)]
    pub lease: Option<LeaseSettings>,
}

/// The Kubernetes Lease that decides who the primary is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseSettings {
    pub name: String,
    /// How long a follower must have heard nothing from the primary before it begins a takeover.
    pub down_after: Duration,
}

impl LeaseSettings {
    /// An idle primary pings its replicas once a second.
    pub const DOWN_AFTER: Duration = Duration::from_millis(1500);
}

/// How the pods of a StatefulSet find each other: by headless Services, which name only ready pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Discovery {
    pub peer_services: Vec<Host>,
    pub sentinel_service: Option<Host>,
    /// This pod's name under its Service. It outlasts the pod's address.
    pub own_name: Host,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Member {
    pub shard: Option<String>,
    pub endpoint: Endpoint,
    /// Where its agent listens.
    pub http_port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SentinelSettings {
    /// `None` is a majority of the Sentinels.
    pub quorum: Option<u16>,
    pub down_after: Duration,
    pub failover_timeout: Duration,
    /// Whether the timeout was set explicitly. If not, a line of `redis_config` overrides it.
    #[serde(default)]
    pub down_after_given: bool,
    #[serde(default)]
    pub failover_timeout_given: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentSettings {
    /// How long a started server may stay silent before it counts as dead.
    pub live_timeout: Duration,
    pub drain_timeout: Duration,
    /// The key of the pod label that the agent keeps equal to the server's role.
    pub role_label: Option<String>,
    /// Holds the token, CA and namespace for the Kubernetes API. `None` is the pod's own account.
    #[serde(default)]
    pub kube_account_dir: Option<PathBuf>,
    /// The Service that selects the primary by `role_label`.
    pub primary_service: Option<Endpoint>,
    #[serde(default)]
    pub pod_lookup: bool,
    /// The word for a replica that `role` prints.
    pub replica_word: String,
    pub log_json: bool,
    pub log_debug: bool,
}

impl Network {
    /// Where this pod reaches its own client port.
    pub fn local_endpoint(&self) -> Endpoint {
        let ip = match self.bind {
            Some(ip) if !ip.is_unspecified() => ip,
            Some(IpAddr::V6(_)) => std::net::Ipv6Addr::LOCALHOST.into(),
            _ => std::net::Ipv4Addr::LOCALHOST.into(),
        };
        Endpoint::new(Host::Ip(ip), self.port)
    }
}

impl Discovery {
    /// Whether a pod with this name belongs to one of `peer_services`.
    pub fn includes(&self, pod: &Host) -> bool {
        let name = pod.to_string();
        let domain = name.split_once('.').and_then(|(_, it)| it.parse::<Host>().ok());
        domain.is_some_and(|it| self.peer_services.iter().any(|s| it.answers_to(&s.to_string())))
    }

    /// The name of the pod with this ordinal in this pod's StatefulSet.
    pub fn sibling(&self, ordinal: u32) -> Option<Host> {
        let name = self.own_name.to_string();
        let (pod, domain) = name.split_once('.')?;
        format!("{}-{ordinal}.{domain}", pod.rsplit_once('-')?.0).parse().ok()
    }
}

impl Group {
    /// The data members other than this one.
    pub fn other_peers(&self) -> impl Iterator<Item = &Member> {
        self.peers.iter().filter(|member| !self.is_me(member))
    }

    /// Whether a different pod answered at the listed address `asked`, calling itself `answered`.
    /// An address that this pod does not list may be a new one of the same member.
    pub fn is_another_member(&self, asked: &Endpoint, answered: &Endpoint) -> bool {
        let is_listed =
            |at: &Endpoint| self.peers.iter().chain(&self.sentinels).any(|it| it.endpoint == *at);
        let other_pod = match (&asked.host, &answered.host) {
            (Host::Name(one), Host::Name(other)) => {
                one.split('.').next() != other.split('.').next()
            }
            _ => false,
        };
        asked != answered && is_listed(asked) && (is_listed(answered) || other_pod)
    }

    /// This server, if `sentinels` lists it.
    pub fn own_sentinel(&self) -> Option<&Member> {
        self.me.as_ref().filter(|me| self.sentinels.contains(me))
    }

    pub fn is_me(&self, member: &Member) -> bool {
        self.me.as_ref().is_some_and(|me| me.endpoint == member.endpoint)
    }
}

impl Member {
    pub fn agent(&self) -> Endpoint {
        Endpoint::new(self.endpoint.host.clone(), self.http_port)
    }

    /// As `peers` lists it.
    pub fn entry(&self) -> String {
        let shard = self.shard.as_ref().map(|shard| format!("{shard}=")).unwrap_or_default();
        format!("{shard}{}/{}", self.endpoint, self.http_port)
    }

    pub fn answers_to(&self, text: &str) -> bool {
        self.endpoint.answers_to(text)
    }
}

impl Topology {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Replication => "replication",
            Self::Cluster => "cluster",
            Self::Sentinel => "sentinel",
        }
    }
}

impl Settings {
    /// This member's address as `peers` has it, else as it announces itself.
    pub fn own_endpoint(&self) -> &Endpoint {
        self.group.me.as_ref().map_or(&self.network.announce, |me| &me.endpoint)
    }

    /// The data members in the order of `peers`. A standalone server is the one member.
    pub fn data_members(&self) -> Vec<Member> {
        let (endpoint, http_port) = (self.own_endpoint().clone(), self.network.http_port);
        match self.group.peers.is_empty() {
            true => vec![Member { shard: None, endpoint, http_port }],
            false => self.group.peers.clone(),
        }
    }

    pub fn is_own(&self, member: &Member) -> bool {
        member.endpoint == *self.own_endpoint()
    }

    /// The default user's password on this server.
    pub fn own_password(&self) -> Option<&SecretSource> {
        match self.topology {
            Topology::Sentinel => self.auth.sentinel_password.as_ref(),
            _ => self.auth.password.as_ref(),
        }
    }

    /// The defaults for `topology`, on loopback.
    pub fn defaults(topology: Topology) -> Self {
        let port = if topology == Topology::Sentinel { 26379 } else { 6379 };
        let loopback = IpAddr::from([127, 0, 0, 1]);
        Self {
            topology,
            data_dir: "/data".into(),
            run_dir: "/run/redis-agent".into(),
            server: ServerSettings {
                binary: None,
                redis_config: None,
                maxmemory_percent: 70,
                modules_dirs: MODULES_DIRS.map(PathBuf::from).into(),
                cluster_config_file: "/data/nodes.conf".into(),
                defaults: Vec::new(),
                module_args: BTreeMap::new(),
                run_as: RunAs::Auto,
            },
            network: Network {
                bind: None,
                port,
                bus_port: port + 10000,
                http_port: 9121,
                announce: Endpoint::new(Host::Ip(loopback), port),
                announce_ip: Some(loopback),
                announce_bus_port: port + 10000,
                endpoint_type: EndpointType::Auto,
            },
            tls: None,
            auth: AuthSettings {
                password: None,
                sentinel_password: None,
                token: None,
                password_grace: Duration::from_secs(600),
                acl_file: None,
                default_user_from_acl: false,
                acl_store: None,
                replication_user: None,
                sentinel_user: None,
            },
            group: Group { auto_join: true, min_shards: 1, fence: true, ..Group::default() },
            sentinel: SentinelSettings {
                quorum: None,
                down_after: Duration::from_secs(5),
                failover_timeout: Duration::from_secs(30),
                down_after_given: false,
                failover_timeout_given: false,
            },
            agent: AgentSettings {
                live_timeout: Duration::from_secs(30),
                drain_timeout: Duration::from_secs(90),
                role_label: None,
                kube_account_dir: None,
                primary_service: None,
                pod_lookup: false,
                replica_word: "replica".into(),
                log_json: false,
                log_debug: false,
            },
            backup: BackupSettings::default(),
            source: None,
        }
    }
}
