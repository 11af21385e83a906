//! This member, from its files and its own server.

use anyhow::Result;

use super::peer::ask_info;
use crate::model::{Endpoint, Host, LaunchRecord};
use crate::pod::access::PodAccess;
use crate::replication::model::{Agent, DEFAULT_PRIORITY, Node, Presence, Server};

pub async fn running(pod: &impl PodAccess) -> Result<Node> {
    let info = ask_info(pod, None).await?;
    let presence = Presence::Running(Server::new(&info));
    Ok(Node { presence, version: info.version(), ..gated(pod, pod.launch_record().as_ref())? })
}

pub fn gated(pod: &impl PodAccess, record: Option<&LaunchRecord>) -> Result<Node> {
    let (network, state) = (&pod.settings().network, pod.state()?);
    let configured = pod.configured("replica-priority");
    let priority = configured.and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_PRIORITY);
    let agent = Agent {
        paused: state.pause_at(pod.wall_clock()).is_some(),
        persisted: state.replication.clone(),
        files: record.and_then(|record| record.data.clone()).unwrap_or_default(),
        announce: Some(network.announce.clone()),
        draining: pod.is_draining(),
        says_primary: false,
        placement: pod.settings().group.placement.clone(),
        priority: record.map(|_| priority),
    };
    let by_ip = network.announce_ip.map(|ip| Endpoint::new(Host::Ip(ip), network.announce.port));
    let discovery = pod.settings().group.discovery.as_ref();
    Ok(Node {
        name: discovery.map(|it| Endpoint::new(it.own_name.clone(), network.port)),
        aliases: by_ip.into_iter().collect(),
        version: record.and_then(|record| record.version),
        agent: Some(agent),
        ..Node::new(pod.settings().own_endpoint().clone(), Presence::Gated)
    })
}
