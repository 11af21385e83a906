//! Asks one member.

use futures_util::future::join;
use tokio::time::timeout;

use super::PATIENCE;
use crate::client::{Fault, FaultKind};
use crate::model::address::Endpoint;
use crate::model::info::Role;
use crate::model::launch::Phase;
use crate::model::replication::{Agent, Node, Presence, Server};
use crate::model::status::Status;
use crate::model::wanted::{Member, Topology};
use crate::observe::Pod;

pub async fn ask_member(pod: &Pod, member: &Member) -> Node {
    let status = timeout(PATIENCE, pod.dialer.agent_status(member));
    let (mut node, status) = join(ask_server(pod, &member.endpoint), status).await;
    node.listed = true;
    let status = match status {
        Ok(Ok(status)) => status,
        Ok(Err(fault)) => return explained(node, &fault.to_string()),
        Err(_) => return explained(node, "its agent does not answer"),
    };
    if status.topology.is_some_and(|topology| topology != Topology::Replication)
        || status.group.as_ref().zip(pod.wanted.group.name.as_ref()).is_some_and(|(a, b)| a != b)
    {
        let why = format!("{} belongs to another installation", member.endpoint);
        return Node { presence: Presence::Silent(why), version: None, ..node };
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

pub async fn ask_server(pod: &Pod, endpoint: &Endpoint) -> Node {
    let ask =
        async || pod.dialer.peer(endpoint).await?.with_deadline(PATIENCE).info("default").await;
    // A demoted or promoted server drops its clients, and with them the kept connection.
    let twice = async {
        match ask().await {
            Err(Fault { kind: FaultKind::Dropped(_), .. }) => ask().await,
            answer => answer,
        }
    };
    let silent = |why| bare(endpoint.clone(), Presence::Silent(why));
    match timeout(PATIENCE, twice).await {
        Ok(Ok(info)) if info.mode() == Some("standalone") => Node {
            version: info.version(),
            ..bare(endpoint.clone(), Presence::Running(Server::new(&info)))
        },
        Ok(Ok(_)) => silent(format!("{endpoint} is a Sentinel or a cluster node")),
        Ok(Err(fault)) => silent(fault.to_string()),
        Err(_) => silent(no_answer(endpoint)),
    }
}

pub fn bare(endpoint: Endpoint, presence: Presence) -> Node {
    Node { endpoint, aliases: Vec::new(), listed: false, presence, version: None, agent: None }
}

pub fn no_answer(endpoint: &Endpoint) -> String {
    format!("{endpoint} did not answer within {PATIENCE:?}")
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
    let state = status.state.filter(|_| status.launch.is_some());
    Some(Agent {
        memory: state.map(|state| state.replication).unwrap_or_default(),
        files: status.launch.and_then(|launch| launch.data).unwrap_or_default(),
        announce: status.announce,
        paused: status.paused.is_some(),
        draining: status.draining,
        says_primary: status.role == Some(Role::Primary),
        priority: status.replication.and_then(|report| report.priority),
    })
}
