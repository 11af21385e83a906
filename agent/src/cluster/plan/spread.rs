//! Keeps any node or zone from holding half of the primaries. Losing that many stops every shard,
//! because the rest have no majority to elect with.
//!
//! Invariants:
//! 1. Every agent finds the same first move from the same survey, and only that shard's primary
//!    makes it. Nothing moves while a member is absent, unready, busy, draining or paused.
//! 2. No move makes the spread worse, and each is the first of a shortest series that makes it
//!    better. So the moves end.
//! 3. In a large cluster only the shard that has changed surveys everyone. Its primary goes on
//!    doing so while a move is due, and nudges the one that must make it.

use std::collections::BTreeMap;

use crate::cluster::model::{Peer, Server, Survey};
use crate::model::placement::on_one_node;
use crate::model::{ActionState, Cause, Endpoint, Member, Placement, Problem};

/// A series of moves is searched as deep as this many layouts allow.
const MAX_LAYOUTS: usize = 20_000;
const MAX_MOVES: usize = 4;

#[derive(Debug, Default, PartialEq)]
pub struct Review {
    pub troubles: Vec<Problem>,
    /// The replica that this member should hand over to.
    pub hand_over_to: Option<Endpoint>,
    /// The primary that should make the next move, if it is another.
    pub mover: Option<Member>,
    pub is_crowded: bool,
    /// Another survey may find a move, even if this node sees no change.
    pub is_pending: bool,
}

/// For each shard, where its primary and then its eligible replicas are.
pub type Layout<'a> = Vec<Vec<&'a Placement>>;

pub fn review(survey: &Survey) -> Review {
    let mut shards: Vec<_> = survey.present().filter(|(_, it)| it.me().serves_slots()).collect();
    shards.sort_by_key(|(_, server)| server.id());
    let Some(own) = shards.iter().position(|(peer, _)| peer.is_me) else {
        return Review::default();
    };
    let members: Vec<_> = shards.iter().map(|primary| copies(survey, *primary)).collect();
    let mut review = Review::default();
    let shard = survey.members_of(shards[own].0.shard().unwrap_or_default());
    review.troubles.extend(on_one_node(shard.map(Peer::placement)));
    if survey.is_partial {
        return review;
    }

    let places = |shard: &Vec<&'_ Peer>| shard.iter().map(|it| it.placement().cloned()).collect();
    let known: Option<Vec<Vec<Placement>>> = members.iter().map(places).collect();
    let is_whole = shards[own].1.nodes.owners().count() == shards.len();
    let Some(known) = known.filter(|_| is_whole) else {
        return Review { is_pending: survey.own.spreads_primaries, ..review };
    };
    let layout: Layout = known.iter().map(|shard| shard.iter().collect()).collect();
    let Some(crowded) = crowded(&layout) else { return review };
    review.is_crowded = true;
    let is_calm = survey.peers.iter().all(is_at_rest);
    let next = first_move(&layout).filter(|_| survey.own.spreads_primaries);
    review.is_pending = survey.own.spreads_primaries && (next.is_some() || !is_calm);
    match next {
        Some((shard, replica)) if is_calm && shard == own => {
            review.hand_over_to = Some(members[own][replica].name().clone())
        }
        Some((shard, _)) if is_calm => review.mover = Some(shards[shard].0.member.clone()),
        _ => review.troubles.push(Problem::new(
            Cause::PrimariesConcentrated,
            format!("{crowded}, so losing it would stop every shard"),
            match (next, survey.own.spreads_primaries) {
                (Some(_), _) => "the agents move one once every member is ready and not paused",
                (None, true) => "no switchover helps: spread the pods over at least three",
                (None, false) => "run `switchover` there, or turn `spread_primaries` on",
            },
        )),
    }
    review
}

fn copies<'a>(survey: &'a Survey, (peer, primary): (&'a Peer, &Server)) -> Vec<&'a Peer> {
    let is_eligible = |server: &Server| {
        server.me().primary == Some(primary.id()) && !server.me().flags.no_failover
    };
    let mut replicas: Vec<_> = survey.present().filter(|(_, it)| is_eligible(it)).collect();
    replicas.sort_by_key(|(_, server)| server.id());
    [peer].into_iter().chain(replicas.into_iter().map(|(peer, _)| peer)).collect()
}

fn is_at_rest(peer: &Peer) -> bool {
    let is_linked = peer.server.as_ref().is_ok_and(|it| it.me().flags.primary || it.link_up);
    let is_idle = peer.agent.as_ref().is_some_and(|agent| {
        (peer.is_me || agent.ready)
            && agent.action.as_ref().is_none_or(|action| action.state != ActionState::Running)
    });
    is_linked && is_idle && !peer.draining() && !peer.paused()
}

type Level = (&'static str, fn(&Placement) -> Option<&str>);

/// A node is lost more often than a zone, so it comes first.
const LEVELS: [Level; 2] = [("node", |it| it.node.as_deref()), ("zone", |it| it.zone.as_deref())];

/// The places that hold half of the primaries or more, each with its count.
fn overfull<'a>(layout: &Layout<'a>, (kind, name_of): Level) -> Vec<(&'a str, usize)> {
    let mut counts = BTreeMap::new();
    for name in layout.iter().filter_map(|shard| name_of(shard[0])) {
        *counts.entry(name).or_insert(0) += 1;
    }
    // Running in one zone is a choice, and fewer than three primaries never have a majority left.
    let mut names = layout.iter().flatten().map(|it| name_of(it));
    let is_single_zone =
        kind == "zone" && names.next().is_some_and(|one| names.all(|it| it == one));
    let applies = layout.len() >= 3 && !is_single_zone;
    counts.into_iter().filter(|(_, count)| applies && count * 2 >= layout.len()).collect()
}

fn crowded(layout: &Layout) -> Option<String> {
    LEVELS.into_iter().find_map(|level| {
        let (name, count) = overfull(layout, level).pop()?;
        Some(format!("the {} {name} holds {count} of {} primaries", level.0, layout.len()))
    })
}

/// For each level, how many primaries would have to move.
fn excess(layout: &Layout) -> [usize; 2] {
    let allowed = layout.len().saturating_sub(1) / 2;
    LEVELS.map(|level| overfull(layout, level).iter().map(|(_, count)| count - allowed).sum())
}

/// The shard that should switch over next, and the place in it of the replica.
pub fn first_move(layout: &Layout) -> Option<(usize, usize)> {
    let shards = layout.iter().enumerate();
    let moves: Vec<_> = shards.flat_map(|(at, it)| (1..it.len()).map(move |to| (at, to))).collect();
    let (mut layout, start) = (layout.clone(), excess(layout));
    let is_affordable = |depth: &usize| moves.len().saturating_pow(*depth as u32) <= MAX_LAYOUTS;
    (1..=MAX_MOVES).take_while(is_affordable).find_map(|it| search(&mut layout, &moves, start, it))
}

/// A primary may have to make room first, by a move that gains nothing itself.
fn search(
    layout: &mut Layout,
    moves: &[(usize, usize)],
    start: [usize; 2],
    depth: usize,
) -> Option<(usize, usize)> {
    moves.iter().copied().find(|&(shard, replica)| {
        layout[shard].swap(0, replica);
        let now = excess(layout);
        let helps = now < start
            || (now == start && depth > 1 && search(layout, moves, start, depth - 1).is_some());
        layout[shard].swap(0, replica);
        helps
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a shard. A pod is its node's digit, after its zone's letter if it has one.
    fn places(text: &str) -> Vec<Vec<Placement>> {
        let pod = |name: &str| Placement {
            node: Some(name.into()),
            zone: name.matches(char::is_alphabetic).next().map(String::from),
        };
        text.split(' ').map(|shard| shard.split(',').map(pod).collect()).collect()
    }

    #[test]
    fn the_moves_end_at_the_best_spread_that_there_is() {
        for (before, moves, left) in [
            ("1,2 2,3 3,1", 0, None),
            ("1,2 1,3 1,2", 2, None),
            ("1,2 1,2 2,3", 2, None),
            ("1,2 1,2 1,2", 1, Some("the node 1 holds 2 of 3 primaries")),
            ("1,1 1,1 1,1", 0, Some("the node 1 holds 3 of 3 primaries")),
            ("1,2 1,2", 0, None),
            ("1,2 1,3 2,3 3,4", 2, None),
            ("a1,b2 a3,c4 b5,a1", 1, None),
            ("a1,a2 a2,a3 a3,a1", 0, None),
            ("a1,b2 a3,b4 b5,a1", 0, Some("the zone a holds 2 of 3 primaries")),
        ] {
            let places = places(before);
            let mut layout: Layout = places.iter().map(|shard| shard.iter().collect()).collect();
            let mut made = 0;
            while let Some((shard, replica)) = first_move(&layout).filter(|_| made < 10) {
                layout[shard].swap(0, replica);
                made += 1;
            }
            assert_eq!((made, crowded(&layout).as_deref()), (moves, left), "{before}");
        }
    }
}
