//! In a large new cluster, the first member's agent takes every member's steps from one survey, and
//! the others wait. Otherwise every agent would ask every member again after each change.
//!
//! This only saves work. Any agent may stop waiting at any time, and take its own steps.

use std::mem;
use std::time::Duration;

use super::effect::Effect;
use super::{Next, PlannedNode, Step, fitness, follow, form, ghosts, joining, meet};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::Nodes;
use crate::model::status::Status;
use crate::model::{Cause, Member, Problem};

/// Up to this size, waiting for another agent takes longer than the surveys that it saves.
pub const SMALL_CLUSTER: usize = 12;
/// After this long every agent acts for itself, in case the first member's cannot.
pub const TIMEOUT: Duration = Duration::from_secs(120);
/// While the first member is silent, an agent asks this many, in case the cluster runs without it.
pub const MEMBERS_ASKED: usize = 3;

/// Why this member leaves its steps to `founder`. `statuses` are those of the first few members.
pub fn awaited(founder: &Member, statuses: &[Option<Status>], digest: &str) -> Option<Problem> {
    let has_formed = |status: &Status| status.state.as_ref().is_some_and(|it| it.cluster.formed);
    let its_own = statuses.first().and_then(Option::as_ref);
    if statuses.iter().flatten().any(has_formed)
        || its_own.is_some_and(|it| it.paused.is_some() || it.peers_digest != digest)
    {
        return None;
    }
    let obstacle = its_own.and_then(|it| it.not_ready.clone());
    Some(obstacle.filter(|it| it.cause == Cause::Forming).unwrap_or_else(|| {
        let detail = format!("it waits for the agent of {} to form the cluster", founder.endpoint);
        Problem::new(Cause::Forming, detail, "see `status` there")
    }))
}

/// Whether the founder has checked this node, which then need not ask every member itself.
pub fn has_checked(statuses: &[Option<Status>], nodes: &Nodes) -> bool {
    let state = statuses.first().and_then(|it| it.as_ref()?.state.as_ref());
    state.is_some_and(|it| {
        it.cluster.founded && !nodes.alone() && it.cluster.roster.contains_key(&nodes.me().id)
    })
}

/// Whether the members act for themselves.
pub fn is_called_off(survey: &Survey) -> bool {
    survey.peers.iter().any(|it| it.paused() || it.persisted().is_some_and(|it| it.formed))
}

/// The steps of all members, and what the cluster waits for. `None` once every member serves.
///
/// `pairs_met` is how many nodes all nodes together knew at the previous survey.
pub fn next(
    survey: &Survey,
    digest: &str,
    pairs_met: &mut usize,
) -> Option<(Vec<Effect>, Problem)> {
    if let Some(effects) = pair_up(survey, digest) {
        return Some((effects, joining("the replicas are finding their primaries")));
    }
    // While gossip introduces nodes quickly, a `MEET` would only make the same link a second time.
    let pairs = survey.present().map(|(_, server)| server.nodes.others().count()).sum();
    let is_spreading = pairs > mem::replace(pairs_met, pairs) + survey.peers.len().pow(2) / 20;
    let (mut effects, mut waiting) = (Vec::new(), None);
    let is_listed = |peer: &&Peer| peer.listed;
    let mut forget = ghosts::next(survey);
    for peer in survey.peers.iter().filter(is_listed) {
        let problem = match next_for(survey, peer, digest, mem::replace(&mut forget, Next::Settled))
        {
            Next::Take(step) => {
                if !(is_spreading && matches!(step, Step::Meet { .. })) {
                    effects.extend(Effect::take(survey, peer, &step));
                }
                Some(joining("the nodes are still finding each other"))
            }
            Next::Wait(problem) => Some(problem),
            Next::Settled => peer.server.iter().find_map(|it| fitness::serving(survey, it).err()),
        };
        waiting = waiting.or(problem);
    }
    Some((effects, waiting?))
}

/// Makes the replicas before the shards meet, so that every node learns each role at first contact.
/// `None` before the slots are claimed, and once that is done.
fn pair_up(survey: &Survey, digest: &str) -> Option<Vec<Effect>> {
    let keeps_to_its_shard = |(peer, server): (&Peer, &Server)| {
        server.nodes.others().all(|it| survey.shard_of(it.id) == peer.shard())
    };
    let (me, server) = survey.own().ok()?;
    let has_slots =
        form::next(PlannedNode { survey, peer: me, server }, Some(digest)) == Next::Settled;
    if !has_slots || !survey.present().all(keeps_to_its_shard) {
        return None;
    }
    let step = |(peer, server): (&Peer, &Server)| {
        let (_, head) = survey.owner_of(peer.shard()?)?;
        let step = match follow::next(PlannedNode { survey, peer, server }) {
            Next::Take(step) => Some(step),
            _ if server.nodes.alone() && server.nodes.handshakes().next().is_none() => {
                Some(Step::Meet {
                    places: vec![head.place?],
                    epoch: meet::first_epoch(survey, server),
                })
            }
            _ => None,
        };
        Some(step.map(|step| Effect::take(survey, peer, &step)).unwrap_or_default())
    };
    let is_single = |(_, it): &(&Peer, &Server)| {
        it.me().flags.primary && it.me().slots.is_empty() && it.keys == 0
    };
    survey.present().filter(is_single).filter_map(step).reduce(|all, more| [all, more].concat())
}

/// A node learns another's role and slots only from that node itself, and not in the handshake. In a
/// large cluster their next ping can take most of a minute, so that node meets it once more.
fn next_for(survey: &Survey, peer: &Peer, digest: &str, forget: Next) -> Next {
    let server = match (&peer.server, super::next_with(survey, peer, Some(digest), forget)) {
        (Ok(server), Next::Settled) if server.nodes.handshakes().next().is_none() => server,
        (_, next) => return next,
    };
    let me = server.me();
    let is_unaware = |other: &&Server| {
        other.nodes.get(me.id).is_some_and(|seen| {
            seen.slots != me.slots || (other.me().serves_slots() && seen.primary != me.primary)
        })
    };
    let unaware = survey.present().map(|(_, other)| other).filter(is_unaware);
    let places: Vec<_> = unaware.filter_map(|other| other.place).collect();
    if places.is_empty() { Next::Settled } else { Next::Take(Step::Meet { places, epoch: None }) }
}
