//! Each member's role in its own shard.

use super::{Next, PlannedNode, Step, absent, elect, ghosts, joining};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::{Node, SlotSet};
use crate::model::{Cause, Problem};

/// The shard's primary. In a shard that has no slots yet, it is the one that should get them.
pub fn head_of<'a>(survey: &'a Survey, shard: &str) -> Option<(&'a Peer, &'a Server)> {
    if let Some(owner) = survey.owner_of(shard) {
        return Some(owner).filter(|(_, server)| !survey.departures.has_left(server.id()));
    }
    if missing_owner(survey, shard).is_some() {
        return None;
    }
    let has_left = |peer: &Peer| peer.id().is_some_and(|id| survey.departures.has_left(id));
    let members = survey.members_of(shard).filter(|peer| !has_left(peer));
    let mut primaries = Vec::new();
    for peer in members {
        match &peer.server {
            Ok(server) if server.me().flags.primary => primaries.push((peer, server)),
            Ok(_) => {}
            // This absent member may be the shard's primary, so do not pick a second one.
            Err(_) if peer.listed && primaries.is_empty() => return None,
            Err(_) => {}
        }
    }
    // Prefer a primary that may be receiving slots, even if an earlier member turns up.
    primaries.into_iter().min_by_key(|(peer, server)| {
        let receiving = server.keys > 0 || !server.me().open_slots.is_empty();
        let admitted =
            peer.persisted().is_some_and(|persisted| persisted.admitted_run == server.run_id);
        (!receiving, !admitted)
    })
}

/// A node of this shard that others list as a slot owner, but that does not confirm it itself.
pub(super) fn missing_owner<'a>(survey: &'a Survey, shard: &str) -> Option<&'a Node> {
    let followed = |owner: &Node| {
        let mut members = survey.present().filter(|(peer, _)| peer.shard() == Some(shard));
        members.any(|(_, server)| server.me().primary == Some(owner.id))
    };
    let belongs = |owner: &&Node| match survey.shard_of(owner.id) {
        Some(its_shard) => its_shard == shard,
        None => followed(owner),
    };
    let owners = survey.present().flat_map(|(_, server)| server.nodes.owners());
    owners.filter(belongs).max_by_key(|owner| owner.epoch)
}

pub(super) fn next(subject: PlannedNode) -> Next {
    let PlannedNode { survey, peer, server } = subject;
    let Some(shard) = peer.shard().filter(|_| !server.me().serves_slots()) else {
        return Next::Settled;
    };
    match head_of(survey, shard) {
        Some((_, head)) if head.id() == server.id() => without_slots(subject),
        Some((_, head)) if server.me().primary == Some(head.id()) => Next::Settled,
        Some((head_peer, head)) => follow(subject, head_peer, head),
        None => match missing_owner(survey, shard) {
            Some(owner) => without_owner(subject, shard, owner),
            None => without_head(subject, shard),
        },
    }
}

fn without_slots(PlannedNode { survey, server, .. }: PlannedNode) -> Next {
    if server.nodes.alone() {
        return Next::Wait(joining("it knows no other node yet"));
    }
    // An absent slot owner whose shard no agent knows may be this shard's primary.
    let owners = survey.present().flat_map(|(_, server)| server.nodes.owners());
    match owners
        .filter(|owner| survey.shard_of(owner.id).is_none())
        .find(|o| survey.node(o.id).is_none())
    {
        Some(owner) => Next::Wait(Problem::new(
            Cause::PrimaryAway,
            format!(
                "node {} has slots and does not answer, and its shard is unknown",
                owner.id.short()
            ),
            "bring it back; if it was this shard's and is gone, run `promote --accept-data-loss` here",
        )),
        None => Next::Settled,
    }
}

fn follow(
    PlannedNode { survey, server, .. }: PlannedNode,
    head_peer: &Peer,
    head: &Server,
) -> Next {
    // A full sync replaces its keys, so they must be only a copy of keys that are still served.
    let replaceable = match server.primary() {
        _ if server.keys == 0 => true,
        Some(primary)
            if primary.serves_slots() && survey.shard_of(primary.id) != head_peer.shard() =>
        {
            survey.node(primary.id).is_some() && head.me().serves_slots()
        }
        Some(primary) => {
            head.me().serves_slots() && (!primary.serves_slots() || head.me().epoch > primary.epoch)
        }
        None => server.me().flags.replica && head.me().serves_slots(),
    };
    if !replaceable {
        return Next::Wait(stray_keys(server));
    }
    let is_reachable =
        |node: &Node| node.flags.primary && head.place.is_none_or(|p| node.address.is_at(p));
    if server.nodes.get(head.id()).is_some_and(is_reachable) {
        Next::Take(Step::Follow(head.id()))
    } else {
        Next::Wait(joining(format!("it has yet to learn of its primary, {}", head_peer.name())))
    }
}

fn without_owner(subject: PlannedNode, shard: &str, owner: &Node) -> Next {
    let PlannedNode { survey, server, .. } = subject;
    if survey.node(owner.id).is_some() {
        return Next::Wait(joining(format!(
            "the nodes do not agree yet on the primary of shard {shard}"
        )));
    }
    if let Some(next) = elect::rescue(subject, owner) {
        return next;
    }
    let name = survey.name_of(owner.id);
    let members = || survey.members_of(shard).filter(|peer| peer.listed);
    let is_empty = |server: &Server| !server.holds_copy() && server.keys == 0;
    let nothing_left = members().all(|peer| peer.server.as_ref().is_ok_and(is_empty));
    if !(ghosts::replaced(survey, owner) && nothing_left) {
        let why = match survey.is_left_behind(server.id()) {
            true => "stopped with writes that this replica lacks",
            false => "does not answer",
        };
        return Next::Wait(Problem::new(
            Cause::PrimaryAway,
            format!("{name}, the primary of shard {shard}, {why}"),
            "a synced replica is elected by itself; with none, bring the primary back, or run \
             `promote --accept-data-loss` in the pod with the best copy",
        ));
    }
    let unused = |peer: &Peer| {
        peer.persisted().is_some_and(|persisted| !persisted.formed)
            && peer.server.as_ref().is_ok_and(|server| server.keys == 0)
    };
    let first = members().next().and_then(Peer::id) == Some(server.id());
    if first && server.me().flags.primary && survey.peers.iter().filter(|p| p.listed).all(unused) {
        return Next::Take(Step::Seize(slots_of(survey, owner)));
    }
    // A shard without persistence has no volume that could bring its keys back.
    if members().all(|peer| peer.persisted().is_some_and(|persisted| persisted.keeps_nothing)) {
        let is_primary = |peer: &&Peer| peer.server.as_ref().is_ok_and(|s| s.me().flags.primary);
        let heir = members().find(is_primary).and_then(Peer::id) == Some(server.id());
        return match heir && !server.nodes.alone() && server.current_epoch >= owner.epoch {
            true => Next::Take(Step::Seize(slots_of(survey, owner))),
            false => Next::Wait(joining(format!("shard {shard} is about to start empty"))),
        };
    }
    Next::Wait(Problem::new(
        Cause::ShardLost,
        format!(
            "every copy of shard {shard} is gone: {name} came back empty, and no replica has its keys"
        ),
        "restore a volume, or run `promote --accept-data-loss` in one of its pods to serve its slots empty",
    ))
}

/// The shard has no slots, and no primary that answers.
fn without_head(PlannedNode { survey, server, .. }: PlannedNode, shard: &str) -> Next {
    if let Some(away) = survey.members_of(shard).find(|peer| peer.listed && peer.server.is_err()) {
        return Next::Wait(absent(away, "a new shard starts once its first member answers"));
    }
    let first = survey.present().find(|(peer, _)| peer.shard() == Some(shard));
    match first {
        Some((_, first)) if first.id() != server.id() => {
            Next::Wait(joining(format!("shard {shard} has no primary yet")))
        }
        _ if server.keys > 0 => Next::Wait(stray_keys(server)),
        // With no slots to be elected for, only a reset turns a replica into a primary.
        _ => Next::Take(Step::Reset { hard: false }),
    }
}

/// The slots listed for `owner`, except those that an answering node has taken.
pub(super) fn slots_of(survey: &Survey, owner: &Node) -> SlotSet {
    let others = survey.present().map(|(_, server)| &server.me().slots);
    others.fold(owner.slots.clone(), |slots, taken| slots.difference(taken))
}

fn stray_keys(server: &Server) -> Problem {
    Problem::new(
        Cause::StrayKeys,
        format!(
            "the node holds {} keys that are not its shard's, and the agent drops no keys",
            server.keys
        ),
        "if they are not needed, start this pod with an empty volume",
    )
}
