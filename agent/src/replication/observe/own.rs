//! This member, from its files and its own server.

use anyhow::Result;

use super::peer::once_more_if_dropped;
use crate::model::address::{Endpoint, Host};
use crate::model::launch::LaunchRecord;
use crate::pod::PodContext;
use crate::replication::model::{Agent, DEFAULT_PRIORITY, Node, Presence, Server};
use crate::server::start_record;
use crate::store::clock;
use crate::store::run_dir::Mark;

pub fn own_endpoint(pod: &PodContext) -> &Endpoint {
    pod.settings.group.me.as_ref().map_or(&pod.settings.network.announce, |me| &me.endpoint)
}

pub async fn running(pod: &PodContext) -> Result<Node> {
    let info = once_more_if_dropped(async || pod.local().await?.info("default").await).await?;
    let presence = Presence::Running(Server::new(&info));
    Ok(Node {
        presence,
        version: info.version(),
        ..gated(pod, pod.run_dir.launch_record().as_ref())?
    })
}

pub fn gated(pod: &PodContext, record: Option<&LaunchRecord>) -> Result<Node> {
    let (network, state) = (&pod.settings.network, pod.state.read()?);
    let configured = start_record::value(&pod.run_dir, "replica-priority");
    let priority = configured.and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_PRIORITY);
    let agent = Agent {
        paused: state.pause_at(clock::now()).is_some(),
        persisted: state.replication,
        files: record.and_then(|record| record.data.clone()).unwrap_or_default(),
        announce: Some(network.announce.clone()),
        draining: pod.run_dir.has(Mark::Draining),
        says_primary: false,
        priority: record.map(|_| priority),
    };
    let by_ip = network.announce_ip.map(|ip| Endpoint::new(Host::Ip(ip), network.announce.port));
    Ok(Node {
        endpoint: own_endpoint(pod).clone(),
        aliases: by_ip.into_iter().collect(),
        listed: true,
        presence: Presence::Gated,
        version: record.and_then(|record| record.version),
        agent: Some(agent),
    })
}
