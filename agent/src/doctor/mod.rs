//! Examines this pod and everything that it must reach. It changes nothing.

pub mod plan;
mod visit;

use std::path::PathBuf;

use futures_util::future::{join, join_all};

use self::plan::{Examination, Place, Syncs, Visit};
use self::visit::visit;

use crate::model::status::Status;
use crate::model::{Cause, Host, Info, Role, Topology};
use crate::pod::PodContext;
use crate::{secrets, sentinel};

pub async fn examine(pod: &PodContext, status: Status) -> Examination {
    let (network, group) = (&pod.settings.network, &pod.settings.group);
    let own =
        [(Place::OwnPort, network.local_endpoint()), (Place::Announced, network.announce.clone())];
    let members = group.peers.iter().map(|member| (Place::Member, member));
    let others = members.chain(group.sentinels.iter().map(|member| (Place::Sentinel, member)));
    let others = others.filter(|(_, member)| !group.is_me(member));
    let visits = (own.into_iter().map(|(place, endpoint)| visit(pod, place, endpoint, None)))
        .chain(
            others.map(|(place, member)| visit(pod, place, member.endpoint.clone(), Some(member))),
        );
    let (visits, sentinels) = join(join_all(visits), sentinel::observe::views(pod)).await;
    let mut inputs = Vec::new();
    // `secrets::preview` reads the volume too, so skip it if the volume hangs.
    if status.troubles.iter().all(|trouble| trouble.cause != Cause::VolumeStalled) {
        let (mounted, problems) = secrets::preview(&pod.settings);
        inputs.extend(problems.into_iter().chain(mounted.warnings));
    }
    let tls = pod.dialer.access().tls.as_ref();
    Examination {
        inputs,
        single_file_mounts: single_file_mounts(pod),
        authorities: tls.map(|material| material.authorities.clone()).unwrap_or_default(),
        trust: tls.map(|material| material.trust(status.at)),
        clients_are_sent_to: clients_are_sent_to(pod).await,
        cluster_info: cluster_info(pod).await,
        syncs: syncs(pod, &visits).await,
        visits,
        sentinels,
        status,
    }
}

fn single_file_mounts(pod: &PodContext) -> Vec<PathBuf> {
    let table = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let is_mounted = |path: &PathBuf| table.lines().any(|it| it.split(' ').nth(4) == path.to_str());
    let watched = secrets::rotation::watched(&pod.settings);
    watched.into_iter().chain(pod.settings.server.redis_config.clone()).filter(is_mounted).collect()
}

async fn clients_are_sent_to(pod: &PodContext) -> Option<Host> {
    let network = &pod.settings.network;
    if pod.settings.topology == Topology::Cluster {
        let preferred = pod.local().await.ok()?.config_get("cluster-preferred-endpoint-type").await;
        if preferred.ok()?.as_deref() != Some("hostname") {
            return network.announce_ip.map(Host::Ip);
        }
    }
    Some(network.announce.host.clone())
}

async fn cluster_info(pod: &PodContext) -> Option<Info> {
    if pod.settings.topology != Topology::Cluster {
        return None;
    }
    pod.local().await.ok()?.text(redis::cmd("CLUSTER").arg("INFO")).await.ok().map(Info::parse)
}

async fn syncs(pod: &PodContext, visits: &[Visit]) -> Option<Syncs> {
    let own = pod.local().await.ok()?;
    let info = own.info("replication").await.ok()?;
    let shard = |status: &Status| status.member.as_ref().and_then(|it| it.shard.clone());
    let own_shard = pod.settings.group.me.as_ref().and_then(|me| me.shard.clone());
    let agents = visits.iter().filter_map(|visit| visit.agent.as_ref()?.as_ref().ok());
    let mut servers =
        agents.filter(|it| shard(it) == own_shard).filter_map(|it| it.server.as_ref());
    let lacks_a_replica = info.replicas().iter().any(|replica| !replica.online)
        || servers.any(|server| server.role == Some(Role::Replica) && !server.link_up);
    let (primary, link) = match info.role()? {
        Role::Primary if lacks_a_replica => (pod.settings.network.announce.clone(), own),
        Role::Replica if !info.link_up() => {
            let primary = info.primary()?;
            let link = pod.dialer.peer(&primary).await.ok()?;
            (primary, link)
        }
        _ => return None,
    };
    let limits = link.config_get("client-output-buffer-limit").await;
    let buffer_limits = limits.ok().flatten().unwrap_or_default();
    Some(Syncs { primary, info: link.info("default").await.ok()?, buffer_limits })
}
