//! Asks another member's server and agent.

use std::time::Duration;

use futures_util::future::join;
use tokio::time::timeout;

use super::no_answer;
use crate::client::{Fault, FaultKind};
use crate::model::address::Endpoint;
use crate::model::info::{Info, Role};
use crate::model::launch::Phase;
use crate::model::settings::{Member, Topology};
use crate::model::status::Status;
use crate::pod::PodContext;
use crate::replication::model::{Agent, DEFAULT_PRIORITY, Node, Presence, Server};

pub async fn ask(pod: &PodContext, member: &Member, max_wait: Duration) -> Node {
    let status = timeout(max_wait, pod.dialer.agent_status(member));
    let (mut node, status) = join(ask_server(pod, &member.endpoint, max_wait), status).await;
    let status = status.map_err(|_| "its agent is silent".to_owned());
    let status = status.and_then(|status| status.map_err(|fault| fault.to_string()));
    let answered = match &status {
        Ok(status) => status.member.as_ref().map(|it| it.endpoint.clone()),
        Err(_) => timeout(max_wait, announced_member(pod, &node)).await.ok().flatten(),
    };
    // A stale name or a reused IP can lead to another pod.
    let disown = |node: Node, why: String| {
        pod.dialer.hang_up(member);
        let presence = Presence::Silent(format!("{} {why}", member.endpoint));
        Node { presence, version: None, ..node }
    };
    if let Some(other) =
        answered.filter(|it| pod.settings.group.is_another_member(&node.endpoint, it))
    {
        return disown(node, format!("leads to another member, {other}"));
    }
    let status = match status {
        Ok(status) => status,
        Err(why) => return explained(node, &why),
    };
    if status.topology.is_some_and(|topology| topology != Topology::Replication)
        || status.group.as_ref().zip(pod.settings.group.name.as_ref()).is_some_and(|(a, b)| a != b)
    {
        return disown(node, "belongs to another installation".into());
    }
    if node.server().is_none() {
        // Once a gate has opened it shows no problem, though its phase may still say gated.
        let waiting = status.launch.as_ref().filter(|launch| {
            launch.phase == Phase::Gated && launch.problem.is_some() && launch.data.is_some()
        });
        if let Some(launch) = waiting.filter(|_| status.launch_running && status.state.is_some()) {
            (node.presence, node.version) = (Presence::Gated, launch.version);
        }
    }
    Node { agent: agent(status), ..node }
}

async fn ask_server(pod: &PodContext, endpoint: &Endpoint, max_wait: Duration) -> Node {
    let info =
        once_more_if_dropped(async || pod.dialer.peer(endpoint).await?.info("default").await);
    let (presence, version) = match timeout(max_wait, info).await {
        Ok(Ok(info)) if info.mode() == Some("standalone") => {
            (Presence::Running(Server::new(&info)), info.version())
        }
        Ok(Ok(_)) => {
            (Presence::Silent(format!("{endpoint} is a Sentinel or a cluster node")), None)
        }
        Ok(Err(fault)) => (Presence::Silent(fault.to_string()), None),
        Err(_) => (Presence::Silent(no_answer(endpoint)), None),
    };
    Node { presence, version, listed: true, ..unanswered(endpoint.clone(), String::new()) }
}

/// The member that a server announces itself as, for when its agent does not say.
async fn announced_member(pod: &PodContext, node: &Node) -> Option<Endpoint> {
    node.server()?;
    let link = pod.dialer.peer(&node.endpoint).await.ok()?;
    let host = link.config_get("replica-announce-ip").await.ok()??.parse().ok()?;
    let port = link.config_get("replica-announce-port").await.ok()??.parse().ok()?;
    let announced = Endpoint::new(host, port);
    pod.settings.group.peers.iter().any(|it| it.endpoint == announced).then_some(announced)
}

/// A demoted or promoted server drops its clients, and with them the kept connection.
pub async fn once_more_if_dropped(
    ask: impl AsyncFn() -> Result<Info, Fault>,
) -> Result<Info, Fault> {
    match ask().await {
        Err(Fault { kind: FaultKind::Dropped(_), .. }) => ask().await,
        answer => answer,
    }
}

pub fn unanswered(endpoint: Endpoint, why: String) -> Node {
    let presence = Presence::Silent(why);
    Node { endpoint, aliases: Vec::new(), listed: false, presence, version: None, agent: None }
}

fn explained(mut node: Node, about_agent: &str) -> Node {
    if let Presence::Silent(why) = &mut node.presence {
        *why = format!("{why}, and {about_agent}");
    }
    node
}

/// Absent while the agent has no valid settings, as it then knows nothing of its volume.
fn agent(status: Status) -> Option<Agent> {
    status.topology?;
    // The state file says nothing about a server that `launch` did not start.
    let launched = status.launch.is_some();
    let state = status.state.filter(|_| launched);
    // Until its first report, a zero on its server is the gate's and not the user's.
    let unreported = launched.then_some(DEFAULT_PRIORITY);
    Some(Agent {
        persisted: state.map(|state| state.replication).unwrap_or_default(),
        files: status.launch.and_then(|launch| launch.data).unwrap_or_default(),
        announce: status.announce,
        paused: status.paused.is_some(),
        draining: status.draining,
        says_primary: status.role == Some(Role::Primary),
        priority: status.replication.map_or(unreported, |report| report.priority),
    })
}
