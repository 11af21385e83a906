//! Asks another member's server and agent.

use std::time::Duration;

use futures_util::future::join;
use tokio::time::timeout;

use super::too_slow;
use crate::model::status::Status;
use crate::model::{Endpoint, Fault, FaultKind, Info, Member, Role, Topology, Unreachable};
use crate::pod::access::PodAccess;
use crate::pod::discovery;
use crate::replication::model::{Agent, DEFAULT_PRIORITY, Node, Presence, Server};

/// Invariant: an answer counts only if it comes from the member that was asked. A stale name or a
/// reused IP can lead to another pod.
pub async fn ask(pod: &impl PodAccess, member: &Member, max_wait: Duration) -> Node {
    let group = &pod.settings().group;
    let status = timeout(max_wait, pod.agent_status(member));
    let (mut node, status) = join(ask_server(pod, &member.endpoint, max_wait), status).await;
    let status = status.map_err(|_| "its agent is silent".to_owned());
    let status = status.and_then(|status| status.map_err(|fault| fault.to_string()));
    let answered = match &status {
        Ok(status) => status.member.as_ref().map(|it| it.endpoint.clone()),
        Err(_) => timeout(max_wait, announced_member(pod, &node)).await.ok().flatten(),
    };
    let disown = |why: String| {
        pod.hang_up(member);
        Node::new(member.endpoint.clone(), Presence::Silent(Unreachable::Foreign(why)))
    };
    if let Some(other) = answered.filter(|it| group.is_another_member(&node.endpoint, it)) {
        return disown(format!("leads to another member, {other}"));
    }
    let status = match status {
        Ok(status) => status,
        Err(why) => return Node { agent_fault: Some(why), ..node },
    };
    if status.topology.is_some_and(|topology| topology != Topology::Replication)
        || discovery::is_foreign(pod, &status)
        || status.group.as_ref().zip(group.name.as_ref()).is_some_and(|(a, b)| a != b)
    {
        return disown("belongs to another installation".into());
    }
    if node.server().is_none() {
        let waiting = status.launch.as_ref().filter(|launch| launch.waits_at_gate());
        if let Some(launch) = waiting.filter(|_| status.launch_running && status.state.is_some()) {
            (node.presence, node.version) = (Presence::Gated, launch.version);
        }
    }
    let name = status.pod_host.clone().filter(|_| group.discovery.is_some());
    let name = name.map(|host| Endpoint::new(host, member.endpoint.port));
    Node { name, agent: agent(status), ..node }
}

async fn ask_server(pod: &impl PodAccess, endpoint: &Endpoint, max_wait: Duration) -> Node {
    let why = match timeout(max_wait, ask_info(pod, Some(endpoint))).await {
        Ok(Ok(info)) if info.mode() == Some("standalone") => {
            let node = Node::new(endpoint.clone(), Presence::Running(Server::new(&info)));
            return Node { version: info.version(), ..node };
        }
        Ok(Ok(_)) => Unreachable::Foreign("is a Sentinel or a cluster node".into()),
        Ok(Err(fault)) => fault.into(),
        Err(_) => too_slow(),
    };
    Node::new(endpoint.clone(), Presence::Silent(why))
}

/// The member that a server announces itself as, for when its agent does not say.
async fn announced_member(pod: &impl PodAccess, node: &Node) -> Option<Endpoint> {
    node.server()?;
    let get = async |name| pod.config_get(Some(&node.endpoint), name).await.ok()?;
    let host = get("replica-announce-ip").await?.parse().ok()?;
    let announced = Endpoint::new(host, get("replica-announce-port").await?.parse().ok()?);
    pod.settings().group.peers.iter().any(|it| it.endpoint == announced).then_some(announced)
}

/// It asks twice if need be, because a server that changes its role closes the kept connection.
pub async fn ask_info(pod: &impl PodAccess, server: Option<&Endpoint>) -> Result<Info, Fault> {
    match pod.info(server, "default").await {
        Err(Fault { kind: FaultKind::Dropped(_), .. }) => pod.info(server, "default").await,
        answer => answer,
    }
}

/// Absent while the agent has no valid settings, as it then knows nothing of its volume.
fn agent(status: Status) -> Option<Agent> {
    status.topology?;
    // The state file says nothing about a server that `launch` did not start.
    let launched = status.launch.is_some();
    let state = status.state.filter(|_| launched);
    // Before its first report, assume that a priority of 0 was set by the gate, not by the user.
    let unreported = launched.then_some(DEFAULT_PRIORITY);
    Some(Agent {
        persisted: state.map(|state| state.replication).unwrap_or_default(),
        files: status.launch.and_then(|launch| launch.data).unwrap_or_default(),
        announce: status.announce,
        placement: status.placement,
        paused: status.paused.is_some(),
        draining: status.draining,
        says_primary: status.role == Some(Role::Primary),
        priority: status.replication.map_or(unreported, |report| report.priority),
    })
}
