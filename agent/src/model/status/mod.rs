//! The body of `GET /v1/status`. People read it, and so do the agents of peers.
//!
//! Every field has a default, so that old and new agents can read each other.

pub mod backup;
pub mod cluster;
pub mod config;
pub mod replication;
pub mod secrets;
pub mod sentinel;
pub mod shared;

use serde::{Deserialize, Serialize};

use self::backup::{BackupReport, StandbyReport};
use self::cluster::ClusterReport;
use self::config::ConfigReport;
use self::replication::ReplicationReport;
use self::secrets::SecretsReport;
use self::sentinel::SentinelReport;
use self::shared::SharedState;
use super::action::ActionRecord;
use super::address::{Endpoint, Host};
use super::info::{Info, Role};
use super::launch::LaunchRecord;
use super::password::sha256_hex;
use super::placement::Placement;
use super::problem::Problem;
use super::settings::{Member, Topology};
use super::state::Pause;
use super::time::Timestamp;
use super::version::ServerVersion;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Status {
    pub agent_version: String,
    /// False when no sidecar answered, and the `status` command queried the server itself.
    pub sidecar_running: bool,
    pub at: Timestamp,
    pub topology: Option<Topology>,
    pub group: Option<String>,
    pub member: Option<Member>,
    pub announce: Option<Endpoint>,
    /// The pod's name under its headless Service, where the pods find each other by that.
    pub pod_host: Option<Host>,
    /// The settings `node` and `zone`.
    pub placement: Placement,
    /// A digest of `peers`, which shows whether two agents have the same list.
    pub peers_digest: String,
    pub live: bool,
    pub ready: bool,
    pub not_ready: Option<Problem>,
    pub role: Option<Role>,
    pub paused: Option<Pause>,
    pub draining: bool,
    /// Everything else that is wrong.
    pub troubles: Vec<Problem>,
    /// Absent unless the server answers.
    pub server: Option<ServerSummary>,
    /// When the certificate that the client port actually serves expires.
    pub certificate_expiry: Option<Timestamp>,
    pub certificate_start: Option<Timestamp>,
    /// The same for the first to expire of the CAs above that certificate, the root included.
    pub issuer_expiry: Option<Timestamp>,
    pub issuer_start: Option<Timestamp>,
    /// The size of the files in `set-aside/`. Absent while the volume hangs.
    pub set_aside_bytes: Option<u64>,
    /// Absent beside a server that `launch` did not start.
    pub launch: Option<LaunchRecord>,
    /// Whether the process that wrote `launch` still exists, at its gate or as the server.
    pub launch_running: bool,
    /// Absent if the state file cannot be read.
    #[cfg_attr(test, schemars(with = "Option<crate::model::state::UnknownFields>"))]
    pub state: Option<SharedState>,
    /// Why the settings file is not in force.
    pub bad_settings: Option<Problem>,
    pub secrets: SecretsReport,
    pub config: ConfigReport,
    pub cluster: Option<ClusterReport>,
    pub replication: Option<ReplicationReport>,
    pub sentinel: Option<SentinelReport>,
    /// Present if `backup_url` is set.
    pub backup: Option<BackupReport>,
    /// Present while the group follows a `source`.
    pub standby: Option<StandbyReport>,
    /// The running action, else the latest.
    pub action: Option<ActionRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ServerSummary {
    pub version: Option<ServerVersion>,
    pub run_id: String,
    pub uptime_seconds: u64,
    /// The server's own view, which its group may not share.
    pub role: Option<Role>,
    pub loading: bool,
    pub keys: u64,
    pub used_memory: u64,
    pub maxmemory: u64,
    pub replication_id: String,
    pub offset: u64,
    pub primary: Option<Endpoint>,
    pub link_up: bool,
    pub synced: bool,
}

/// Differs with the order of the members and with the names of their shards.
pub fn peers_digest(peers: &[Member]) -> String {
    let entry =
        |peer: &Member| format!("{}={},", peer.shard.as_deref().unwrap_or_default(), peer.endpoint);
    sha256_hex(peers.iter().map(entry).collect::<String>().as_bytes()).chars().take(16).collect()
}

impl ServerSummary {
    pub fn new(info: &Info, synced: bool) -> Self {
        Self {
            version: info.version(),
            run_id: info.run_id().to_owned(),
            uptime_seconds: info.count("uptime_in_seconds"),
            role: info.role(),
            loading: info.loading(),
            keys: info.keys(),
            used_memory: info.count("used_memory"),
            maxmemory: info.count("maxmemory"),
            replication_id: info.get("master_replid").unwrap_or_default().to_owned(),
            offset: info.offset(),
            primary: info.primary(),
            link_up: info.link_up(),
            synced,
        }
    }
}

/// One line of the group, as the `status` command gathers it from that member's agent.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MemberSummary {
    pub address: Endpoint,
    pub shard: Option<String>,
    /// Why its agent gave no status.
    pub unreachable: Option<String>,
    pub role: Option<Role>,
    pub ready: bool,
    pub not_ready: Option<Problem>,
    pub paused: bool,
    pub certificate_expiry: Option<Timestamp>,
    pub server: Option<ServerSummary>,
}

impl MemberSummary {
    pub fn new(member: &Member, status: Result<Status, String>) -> Self {
        let unreachable = status.as_ref().err().cloned();
        let status = status.unwrap_or_default();
        Self {
            address: member.endpoint.clone(),
            shard: member.shard.clone(),
            unreachable,
            role: status.role,
            ready: status.ready,
            not_ready: status.not_ready,
            paused: status.paused.is_some(),
            certificate_expiry: status.certificate_expiry,
            server: status.server,
        }
    }

    /// For a replica, the bytes that it is behind the primary of the same history.
    pub fn lag_among(&self, members: &[Self]) -> Option<u64> {
        let own = self.server.as_ref().filter(|server| server.role == Some(Role::Replica))?;
        let mut servers = members.iter().filter_map(|member| member.server.as_ref());
        let primary = servers.find(|server| {
            server.role == Some(Role::Primary) && server.replication_id == own.replication_id
        })?;
        Some(primary.offset.saturating_sub(own.offset))
    }
}
