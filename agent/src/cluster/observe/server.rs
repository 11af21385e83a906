//! What one cluster node says about itself.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use redis::{Value, cmd};

use crate::client::{Fault, FaultKind, Link, stream};
use crate::cluster::model::{Absence, Server};
use crate::model::address::Endpoint;
use crate::model::cluster::{Nodes, Place};
use crate::model::info::Info;
use crate::model::version::{Capability, ServerVersion};

/// Assumed where `CONFIG GET` is refused.
const DEFAULT_NODE_TIMEOUT_MS: u64 = 15_000;
/// Only Valkey has a setting for it.
const DEFAULT_BAN_SECONDS: u32 = 60;

/// All that a pass asks in steady state, in one round trip.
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
}

pub async fn read_view(link: &Link) -> Result<ClusterView, Fault> {
    let mut commands = redis::pipe();
    commands.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("NODES");
    let malformed = |why: String| Fault::new("CLUSTER NODES", FaultKind::Malformed(why));
    let replies: Result<Vec<String>, _> = link.pipeline(&commands).await?.into_iter().collect();
    let [state, nodes] =
        <[String; 2]>::try_from(replies?).map_err(|_| malformed("no reply".into()))?;
    let awaits_a_primary = nodes.lines().any(is_awaited_primary);
    let nodes = nodes.parse::<Nodes>().map_err(|error| malformed(error.to_string()))?;
    Ok(ClusterView { nodes, state: Info::parse(state), awaits_a_primary })
}

fn is_awaited_primary(line: &str) -> bool {
    let words: Vec<_> = line.split(' ').take(9).collect();
    matches!(words[..], [_, _, "master" | "master,nofailover", _, ping, _, _, _, _slots] if ping != "0")
}

/// `via` is where it was dialled, which stands in for an address that it does not announce.
pub(super) async fn read(link: Result<Link, Fault>, via: &Endpoint) -> Result<Server, Absence> {
    let link = link.map_err(absence)?;
    let (info, read_view, announced, timeout, ban) = tokio::join!(
        link.info("default"),
        read_view(&link),
        link.config_get("cluster-announce-ip"),
        link.config_get("cluster-node-timeout"),
        link.config_get("cluster-blacklist-ttl"),
    );
    let info = info.map_err(absence)?;
    if info.loading() {
        return Err(Absence::Loading);
    }
    let read_view = read_view.map_err(absence)?;
    let timeout = timeout.ok().flatten().and_then(|ms| ms.parse().ok());
    let ban = ban.ok().flatten().and_then(|seconds| seconds.parse::<u32>().ok());
    let address = &read_view.nodes.me().address;
    let ip = match announced.ok().flatten().and_then(|ip| ip.parse::<IpAddr>().ok()) {
        Some(ip) => Some(ip),
        // Its own line keeps an old IP until it is met.
        None => stream::resolve(&via.host)
            .await
            .ok()
            .and_then(|ips| address.ip().filter(|ip| ips.contains(ip)).or(ips.first().copied())),
    };
    let port = if address.port == 0 { via.port } else { address.port };
    let has_counted =
        |kind| read_view.state.get(&format!("cluster_stats_messages_{kind}")).is_some();
    Ok(Server {
        via: via.clone(),
        place: ip.map(|ip| Place { ip: ip.to_canonical(), port, bus_port: address.bus_port }),
        version: info.version(),
        run_id: info.run_id().to_owned(),
        cluster_ok: read_view.cluster_ok(),
        current_epoch: read_view.state.number("cluster_current_epoch").unwrap_or(0),
        node_timeout: Duration::from_millis(timeout.unwrap_or(DEFAULT_NODE_TIMEOUT_MS)),
        ban: Duration::from_secs(ban.unwrap_or(DEFAULT_BAN_SECONDS).into()),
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
        nodes: read_view.nodes,
    })
}

fn absence(fault: Fault) -> Absence {
    match &fault.kind {
        FaultKind::Closed => Absence::Down,
        FaultKind::NoSuchName => Absence::Nameless,
        _ if fault.says("LOADING") => Absence::Loading,
        kind => Absence::Unknown(kind.to_string()),
    }
}

/// Whether the node is either end of an atomic slot migration, which leaves no open slot to see.
pub async fn migration_running(link: &Link, version: Option<ServerVersion>) -> Result<bool, Fault> {
    const ENDED: [&str; 5] = ["completed", "canceled", "cancelled", "success", "failed"];
    let has = |capability| version.is_some_and(|version| version.has(capability));
    let words: &[&str] = if has(Capability::AtomicImport) {
        &["MIGRATION", "STATUS", "ALL"]
    } else if has(Capability::AtomicExport) {
        &["GETSLOTMIGRATIONS"]
    } else {
        return Ok(false);
    };
    let tasks: Vec<HashMap<String, Value>> = link.call(cmd("CLUSTER").arg(words)).await?;
    let mut states = tasks.into_iter().filter_map(|mut task| task.remove("state"));
    Ok(states.any(|state| {
        redis::from_redis_value::<String>(state).is_ok_and(|state| !ENDED.contains(&&*state))
    }))
}
