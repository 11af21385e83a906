//! Runs `CLUSTER FORGET` for ghosts: node IDs that have left or were replaced.

use std::collections::BTreeSet;

use super::{Next, Step};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::{Node, NodeId};

pub(super) fn next(survey: &Survey) -> Next {
    let known = survey.present().flat_map(|(_, server)| server.nodes.others());
    // Every view lists every node, so the usual case has to be cheap.
    let in_use: BTreeSet<_> = survey.peers.iter().filter_map(Peer::id).collect();
    let is_replaced = |node: &Node| !in_use.contains(&node.id) && replaced(survey, node);
    let mut ghosts: Vec<NodeId> = known
        .filter(|node| survey.departures.has_left(node.id) || is_replaced(node))
        .map(|node| node.id)
        .collect();
    ghosts.sort_unstable();
    ghosts.dedup();
    ghosts.into_iter().find_map(|ghost| forget(survey, ghost)).map_or(Next::Settled, Next::Take)
}

/// `None` while the node has slots or replicas, and once there is nobody left to tell.
pub(super) fn forget(survey: &Survey, ghost: NodeId) -> Option<Step> {
    let needs = |server: &Server| {
        server.me().primary == Some(ghost)
            || server.nodes.get(ghost).is_some_and(Node::serves_slots)
    };
    if survey.present().any(|(_, server)| needs(server)) {
        return None;
    }
    let knowing = survey.present().filter(|(peer, server)| {
        server.id() != ghost && server.nodes.knows(ghost) && (peer.is_me || !peer.paused())
    });
    let on: Vec<_> = knowing.map(|(_, server)| server.id()).collect();
    (!on.is_empty()).then_some(Step::Forget { ghost, on })
}

/// Whether the member that had this ID now runs under another. Being absent, or missing from
/// `peers`, is no such proof.
pub(super) fn replaced(survey: &Survey, node: &Node) -> bool {
    if survey.peers.iter().any(|peer| peer.id() == Some(node.id)) {
        return false;
    }
    let answers = |peer: &Peer| peer.server.is_ok();
    let mut listed = survey.peers.iter().filter(|peer| peer.listed);
    let Some(member) = survey.roster.get(&node.id) else {
        let named = |peer: &Peer| node.address.hostname.as_ref() == Some(&peer.name().host);
        let mut successors = listed.clone().filter(|peer| named(peer)).peekable();
        return match successors.peek() {
            Some(_) => successors.all(answers),
            None => node.flags.no_address && listed.clone().count() > 0 && listed.all(answers),
        };
    };
    let has_successor = listed.clone().any(|peer| *peer.name() == member.endpoint && answers(peer));
    // An IP in `peers` may have passed to another member, so the rest must be accounted for.
    has_successor
        && (member.endpoint.host.ip().is_none()
            || listed.filter(|peer| peer.member.shard == member.shard).all(answers))
}
