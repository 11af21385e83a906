//! Whether a node should get traffic, and what else it sees that is wrong.

use super::elect::Voters;
use super::{Next, joining};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::{Nodes, SLOT_COUNT};
use crate::model::state::cluster::Roster;
use crate::model::status::cluster::NodeHealth;
use crate::model::{Cause, Problem};

/// The readiness check, run until it passes once in each run of the server. A rolling update moves
/// on when this pod is ready, so a replica passes only when it could win an election.
pub fn admission(survey: &Survey, server: &Server, next: &Next) -> Result<(), Problem> {
    let me = server.me();
    let in_its_place = me.serves_slots() || (me.flags.replica && server.link_up);
    match next {
        Next::Wait(problem)
            if !in_its_place || (problem.cause == Cause::Forming && !server.cluster_ok) =>
        {
            return Err(problem.clone());
        }
        Next::Take(_) => return Err(joining("this node is joining the cluster")),
        _ => {}
    }
    if me.flags.replica && !server.link_up {
        let cure = "it is ready once it has a complete copy";
        return Err(Problem::new(
            Cause::NotSynced,
            "the replica has not synced with its primary yet",
            cure,
        ));
    }
    serving(survey, server)
}

/// Whether the node routes every key, and the primaries know its current role.
pub fn serving(survey: &Survey, server: &Server) -> Result<(), Problem> {
    if !server.cluster_ok {
        return Err(down(&server.nodes));
    }
    // The founder has checked the rest, or this node has been admitted already.
    if survey.is_partial {
        return Ok(());
    }
    let voters = Voters::of(survey, &server.nodes);
    if !voters.have_majority() {
        return Err(voters.no_majority("it is ready once more of them do"));
    }
    if let Some(voter) = voters.unaware_of(server) {
        return Err(joining(format!("{} does not know it in its present role yet", voter.name())));
    }
    // Without `cluster-require-full-coverage`, the state is `ok` even if some owners are unknown.
    let known = server.nodes.assigned().len();
    if known < SLOT_COUNT && voters.answering.iter().any(|(_, v)| v.nodes.assigned().len() > known)
    {
        return Err(joining("it has yet to learn who has some of the slots"));
    }
    Ok(())
}

/// Whether it is a replica whose primary does not answer, and that no full sync has emptied.
pub fn is_orphan(survey: &Survey, peer: &Peer, server: &Server) -> bool {
    let is_emptied = server.keys == 0 && peer.files().is_some_and(|files| files.has_keys);
    server.me().primary.is_some_and(|id| survey.node(id).is_none()) && !is_emptied
}

/// A primary that is cut off from the majority may have been replaced without knowing it.
pub fn in_majority(nodes: &Nodes) -> bool {
    let in_touch = nodes.owners().filter(|node| !node.flags.suspected && !node.flags.failed);
    in_touch.count() > nodes.owners().count() / 2
}

pub fn left() -> Problem {
    Problem::new(
        Cause::Left,
        "this node has left the cluster",
        "remove the pod, or run `join` to bring it back",
    )
}

pub fn troubles(nodes: &Nodes, cluster_ok: bool, roster: &Roster) -> Vec<Problem> {
    let mut troubles = Vec::new();
    if !cluster_ok && !nodes.alone() {
        troubles.push(down(nodes));
    }
    let ailing: Vec<_> = nodes.others().filter(|node| !node.healthy()).collect();
    if let Some(node) = ailing.first() {
        let name = roster.get(&node.id).map_or(node.id.short().into(), |m| m.endpoint.to_string());
        let more = match ailing.len() - 1 {
            0 => String::new(),
            count => format!(", and {count} more cannot be reached"),
        };
        troubles.push(Problem::new(
            Cause::NodeOutOfTouch,
            format!("{name} is {}{more}", NodeHealth::of(node).as_str()),
            "bring it back; if it is gone for good, run `leave --member` for it",
        ));
    }
    troubles
}

fn down(nodes: &Nodes) -> Problem {
    let unassigned = nodes.assigned().complement().len();
    let failed: usize = nodes.owners().filter(|n| n.flags.failed).map(|n| n.slots.len()).sum();
    let (why, cure) = if !nodes.alone() && nodes.owners().count() > 0 && !in_majority(nodes) {
        let cure = "bring them back; if they are gone for good, run `promote --accept-data-loss` \
                    on a replica of each";
        ("most primaries cannot be reached".into(), cure)
    } else if failed > 0 {
        (
            format!("the primary of {failed} slots has failed"),
            "see `status` in the pods of that shard",
        )
    } else if unassigned > 0 {
        (
            format!("{unassigned} slots have no owner that it knows of"),
            "see `status` on the primaries",
        )
    } else {
        ("it has only just started or found the others".into(), "it serves within 5 s")
    };
    Problem::new(Cause::ClusterDown, format!("the node answers CLUSTERDOWN: {why}"), cure)
}
