//! Examines this pod and everything that it must reach. It changes nothing.

mod visit;

use std::path::{Path, PathBuf};

use futures_util::future::{join, join_all};

use self::visit::visit;
use super::{Pod, sentinel};
use crate::model::address::Host;
use crate::model::info::Info;
use crate::model::status::Status;
use crate::model::wanted::Topology;
use crate::plan::doctor::{Examination, Place};
use crate::secrets;
use crate::store::data_files::SET_ASIDE_DIR;

pub async fn examine(pod: &Pod, status: Status) -> Examination {
    let (network, group) = (&pod.wanted.network, &pod.wanted.group);
    let own =
        [(Place::OwnPort, network.local_endpoint()), (Place::Announced, network.announce.clone())];
    let members = group.peers.iter().map(|member| (Place::Member, member));
    let others = members.chain(group.sentinels.iter().map(|member| (Place::Sentinel, member)));
    let others = others.filter(|(_, member)| !group.is_me(member));
    let visits = (own.into_iter().map(|(place, endpoint)| visit(pod, place, endpoint, None)))
        .chain(
            others.map(|(place, member)| visit(pod, place, member.endpoint.clone(), Some(member))),
        );
    let (visits, sentinels) = join(join_all(visits), sentinel::views(pod)).await;
    let (mounted, mut inputs) = secrets::preview(&pod.wanted);
    inputs.extend(mounted.warnings);
    let tls = pod.dialer.access().tls.as_ref();
    Examination {
        inputs,
        authorities: tls.map(|material| material.authorities.clone()).unwrap_or_default(),
        trust: tls.map(|material| material.trust(status.at)),
        clients_are_sent_to: clients_are_sent_to(pod).await,
        cluster_info: cluster_info(pod).await,
        set_aside: set_aside(pod),
        visits,
        sentinels,
        status,
    }
}

async fn clients_are_sent_to(pod: &Pod) -> Option<Host> {
    let network = &pod.wanted.network;
    if pod.wanted.topology == Topology::Cluster {
        let preferred = pod.local().await.ok()?.config_get("cluster-preferred-endpoint-type").await;
        if preferred.ok()?.as_deref() != Some("hostname") {
            return network.announce_ip.map(Host::Ip);
        }
    }
    Some(network.announce.host.clone())
}

async fn cluster_info(pod: &Pod) -> Option<Info> {
    if pod.wanted.topology != Topology::Cluster {
        return None;
    }
    pod.local().await.ok()?.text(redis::cmd("CLUSTER").arg("INFO")).await.ok().map(Info::parse)
}

fn set_aside(pod: &Pod) -> Option<(PathBuf, u64)> {
    let dir = pod.wanted.data_dir.join(SET_ASIDE_DIR);
    // A directory for each time, an AOF's directory in that, and its files.
    let bytes = bytes_under(&dir, 3);
    (bytes > 0).then_some((dir, bytes))
}

/// Follows no link, and leaves out what it cannot read.
fn bytes_under(dir: &Path, levels: u8) -> u64 {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(it) if it.is_file() => it.len(),
        Ok(it) if it.is_dir() && levels > 1 => bytes_under(&entry.path(), levels - 1),
        _ => 0,
    });
    sizes.fold(0, u64::saturating_add)
}
