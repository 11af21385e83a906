//! What one cluster node says about itself.

use std::net::IpAddr;
use std::time::Duration;

use crate::model::cluster::{Node, NodeId, Nodes, Place};
use crate::model::data_files::Position;
use crate::model::{Endpoint, Info, ServerVersion};

/// Assumed if the server refuses `CONFIG GET`.
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(15);
/// Only Valkey has settings for these two.
const DEFAULT_BAN: Duration = Duration::from_secs(60);
pub const DEFAULT_FAILOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// All that a pass asks in steady state, in one round trip.
#[derive(Debug)]
pub struct ClusterView {
    pub nodes: Nodes,
    /// `CLUSTER INFO`.
    pub state: Info,
    /// A primary with slots has yet to answer a ping, and so may soon be suspected.
    pub awaits_a_primary: bool,
}

impl ClusterView {
    pub fn cluster_ok(&self) -> bool {
        self.state.is("cluster_state", "ok")
    }

    /// Whether it is deleting keys that an atomic migration has moved.
    pub fn is_trimming(&self) -> bool {
        self.state.number::<u64>("cluster_slot_migration_active_trim_running") > Some(0)
    }
}

/// A node's replies, with its timeouts in the units of its config.
pub struct Replies {
    pub info: Info,
    pub view: ClusterView,
    pub ip: Option<IpAddr>,
    pub node_timeout: Option<u32>,
    pub failover_timeout: Option<u32>,
    pub ban: Option<u32>,
}

/// What a node says about itself.
#[derive(Clone, Debug)]
pub struct Server {
    pub nodes: Nodes,
    /// Where it answered.
    pub via: Endpoint,
    /// Where the other nodes should have it.
    pub place: Option<Place>,
    pub version: Option<ServerVersion>,
    pub run_id: String,
    pub cluster_ok: bool,
    pub current_epoch: u64,
    pub node_timeout: Duration,
    /// How long it refuses a node that it has forgotten.
    pub ban: Duration,
    /// How long it waits for a manual failover.
    pub failover_timeout: Duration,
    /// It is deleting keys that an atomic migration has moved.
    pub trimming: bool,
    /// Whether it has run in an election (asked for votes) since it started.
    pub has_stood: bool,
    /// Whether it has heard of a failed node since it started, so may have scheduled an election.
    pub has_seen_a_failure: bool,
    pub keys: u64,
    pub used_memory: u64,
    pub maxmemory: u64,
    pub replication_id: String,
    pub offset: u64,
    /// The address that it replicates from, or tries to.
    pub follows: Option<Endpoint>,
    pub link_up: bool,
    /// Whether it is a replica that holds a whole copy from a sync in this run.
    pub has_synced: bool,
    /// As `has_synced`, but keys that it loaded at its start or had as a primary count too.
    pub whole: bool,
    pub in_full_sync: bool,
    /// Where it diverged from its old primary when it was promoted.
    pub fork: Option<Position>,
}

impl Server {
    /// `via` is the address that was dialled. Its port is used if the node announces none.
    pub fn new(replies: Replies, via: &Endpoint) -> Self {
        let Replies { info, view, ip, node_timeout, failover_timeout, ban } = replies;
        let millis = |value: Option<u32>| value.map(|it| Duration::from_millis(it.into()));
        let address = &view.nodes.me().address;
        let port = if address.port == 0 { via.port } else { address.port };
        let has_counted =
            |kind| view.state.get(&format!("cluster_stats_messages_{kind}")).is_some();
        Self {
            via: via.clone(),
            place: ip.map(|ip| Place { ip: ip.to_canonical(), port, bus_port: address.bus_port }),
            version: info.version(),
            run_id: info.run_id().to_owned(),
            cluster_ok: view.cluster_ok(),
            current_epoch: view.state.number("cluster_current_epoch").unwrap_or(0),
            node_timeout: millis(node_timeout).unwrap_or(DEFAULT_NODE_TIMEOUT),
            failover_timeout: millis(failover_timeout).unwrap_or(DEFAULT_FAILOVER_TIMEOUT),
            trimming: view.is_trimming(),
            ban: ban.map_or(DEFAULT_BAN, |seconds| Duration::from_secs(seconds.into())),
            has_stood: has_counted("auth-req_sent"),
            has_seen_a_failure: has_counted("fail_received") || has_counted("fail_sent"),
            keys: info.keys(),
            used_memory: info.number("used_memory").unwrap_or(0),
            maxmemory: info.number("maxmemory").unwrap_or(0),
            replication_id: info.get("master_replid").unwrap_or_default().to_owned(),
            offset: info.offset(),
            follows: info.primary(),
            link_up: info.link_up(),
            has_synced: info.primary().is_some() && info.holds_whole_copy(false),
            whole: info.holds_whole_copy(info.keys() > 0),
            in_full_sync: info.in_full_sync(),
            fork: info.fork(),
            nodes: view.nodes,
        }
    }

    pub fn me(&self) -> &Node {
        self.nodes.me()
    }

    pub fn id(&self) -> NodeId {
        self.me().id
    }

    /// Whether it is new or reset: it knows no other node, and has no slots and no keys.
    pub fn blank(&self) -> bool {
        self.nodes.alone() && self.me().slots.is_empty() && self.keys == 0
    }

    /// Whether, as a replica, it has a whole copy that is worth electing.
    pub fn holds_copy(&self) -> bool {
        self.whole && (self.has_synced || self.keys > 0)
    }

    /// Its primary, as listed in its own `CLUSTER NODES`.
    pub fn primary(&self) -> Option<&Node> {
        self.nodes.get(self.me().primary?)
    }
}
