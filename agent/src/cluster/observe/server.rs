//! Asks one cluster node about itself.

use std::collections::HashMap;
use std::net::IpAddr;

use redis::{Value, cmd};

use crate::client::{Link, stream};
use crate::cluster::model::{ClusterView, Replies};
use crate::model::cluster::Nodes;
use crate::model::{Capability, Endpoint, Fault, FaultKind, Info, ServerVersion};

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

pub(super) async fn read(link: &Link, via: &Endpoint) -> Result<Replies, Fault> {
    let get = async |name| link.config_get(name).await.ok().flatten();
    let number = async |name| get(name).await?.parse().ok();
    let (info, view, announced, node_timeout, failover_timeout, ban) = tokio::join!(
        link.info("default"),
        read_view(link),
        get("cluster-announce-ip"),
        number("cluster-node-timeout"),
        number("cluster-manual-failover-timeout"),
        number("cluster-blacklist-ttl"),
    );
    let info = info?;
    if info.loading() {
        return Err(Fault::new(via, FaultKind::reply("LOADING")));
    }
    let view = view?;
    let own_ip = view.nodes.me().address.ip();
    let ip = match announced.and_then(|ip| ip.parse::<IpAddr>().ok()) {
        Some(ip) => Some(ip),
        // A node lists its own old IP until it gets a `CLUSTER MEET`, so resolve its name.
        None => stream::resolve(&via.host)
            .await
            .ok()
            .and_then(|ips| own_ip.filter(|ip| ips.contains(ip)).or(ips.first().copied())),
    };
    Ok(Replies { info, view, ip, node_timeout, failover_timeout, ban })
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
