//! Introducing nodes to each other, and to each other's new addresses.

use std::time::Duration;

use super::{Next, PlannedNode, Step, joining};
use crate::cluster::model::{Server, Survey};
use crate::model::cluster::{NodeId, Place};
use crate::model::{Cause, Problem};

/// From 7.2, servers pass the ban on a forgotten ID around, which takes a moment.
const BAN_MARGIN: Duration = Duration::from_secs(3);

/// Gossip introduces the rest. Were all of a large cluster to meet all, each link would be made
/// four times.
const NEW_NODES_A_STEP: usize = 8;

pub(super) fn next(PlannedNode { survey, server, .. }: PlannedNode) -> Next {
    if let Some(left) = ban_left(survey, server.id()) {
        return Next::Wait(Problem::new(
            Cause::Banned,
            "the servers refuse a node for a while after they have forgotten it",
            format!("it joins again in under {} s", left.as_secs().next_multiple_of(10).max(10)),
        ));
    }
    // A blank node is left to its own agent, as it may belong to another installation.
    let others = survey.present().filter(|(_, other)| other.id() != server.id() && !other.blank());
    let others: Vec<_> = others.filter(|(_, o)| ban_left(survey, o.id()).is_none()).collect();
    // A blank node that met two clusters would merge them, and they would fight over every slot.
    let reference =
        if server.blank() { others.first().map_or(server, |(_, first)| first) } else { server };
    let (kin, foreign): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|(_, o)| are_kin(reference, o));
    let split = foreign.first().map(|(peer, _)| {
        Problem::new(
            Cause::TwoClusters,
            format!("{} is in another cluster than {}", survey.name_of(reference.id()), peer.name()),
            "the agent never merges clusters; correct `peers`, or empty the volumes of the wrong one",
        )
    });
    if let Some(problem) = split.clone().filter(|_| server.blank()) {
        return Next::Wait(problem);
    }
    let strangers: Vec<_> =
        kin.into_iter().filter(|(_, other)| !acquainted(server, other)).collect();
    let being_met = |place| server.nodes.handshakes().any(|node| node.address.is_at(place));
    let (known, new): (Vec<_>, Vec<_>) =
        strangers.iter().map(|(_, other)| *other).partition(|other| server.nodes.knows(other.id()));
    let unmet = |other: &Server| other.place.filter(|place| !being_met(*place));
    let new = new.into_iter().filter_map(unmet).take(NEW_NODES_A_STEP);
    let places: Vec<_> = known.into_iter().filter_map(unmet).chain(new).collect();
    match strangers.first() {
        _ if !places.is_empty() => {
            Next::Take(Step::Meet { places, epoch: first_epoch(survey, server) })
        }
        Some((peer, _)) => Next::Wait(joining(format!("it has yet to meet {}", peer.name()))),
        None => split.map_or(Next::Settled, Next::Wait),
    }
}

/// Under an operator: only tells this node the new addresses of nodes that it knows, and that know
/// it. Adding and removing nodes is left to the operator.
pub(super) fn moved(survey: &Survey, server: &Server) -> Next {
    let being_met = |place: &Place| server.nodes.handshakes().any(|it| it.address.is_at(*place));
    let others = survey.present().map(|(_, other)| other).filter(|it| it.id() != server.id());
    let known = others.filter(|it| server.nodes.knows(it.id()) && it.nodes.knows(server.id()));
    let moved = known.filter(|other| !acquainted(server, other)).filter_map(|other| other.place);
    let places: Vec<_> = moved.filter(|place| !being_met(place)).collect();
    if places.is_empty() { Next::Settled } else { Next::Take(Step::Meet { places, epoch: None }) }
}

/// When two new nodes meet with epoch 0, one takes the highest epoch of all. Valkey may then treat
/// the news that it has become a replica as stale, and ignore it forever. So each takes its own
/// epoch, below those of the members listed earlier and of all slot owners.
pub(super) fn first_epoch(survey: &Survey, server: &Server) -> Option<u64> {
    let from_the_end = survey.peers.iter().rev().position(|peer| peer.id() == Some(server.id()))?;
    let epoch = from_the_end as u64 + 1;
    let mut owners = survey.present().flat_map(|(_, other)| other.nodes.owners());
    (server.blank() && owners.all(|owner| owner.epoch > epoch)).then_some(epoch)
}

/// Nodes of one cluster, or of one that is forming.
fn are_kin(a: &Server, b: &Server) -> bool {
    a.nodes.iter().any(|node| b.nodes.knows(node.id))
        || a.nodes.assigned().intersection(&b.nodes.assigned()).is_empty()
}

/// The other learns this one's address from its pings, so only one direction needs checking.
fn acquainted(server: &Server, other: &Server) -> bool {
    let placed = server.nodes.get(other.id()).is_some_and(|node| {
        !node.flags.no_address && other.place.is_none_or(|place| node.address.is_at(place))
    });
    placed && other.nodes.knows(server.id())
}

fn ban_left(survey: &Survey, id: NodeId) -> Option<Duration> {
    let left_at = survey.departures.left_at(id)?;
    let ban = survey.answering().map(|(_, server)| server.ban).max()? + BAN_MARGIN;
    let left = (left_at + ban).since(survey.at);
    // A remainder far longer than the ban comes from clock skew, so do not wait for it.
    (!left.is_zero() && left <= ban.saturating_mul(2)).then_some(left)
}
