//! A primary that restarts before it was replaced. Its replicas will copy whatever it starts with.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{GateDecision, Identity, StartContext};
use crate::cluster::model::{Peer, Server, Survey};
use crate::cluster::plan::Election;
use crate::cluster::plan::elect::{Voters, best_replica, is_starting_with_keys};
use crate::model::cluster::{Node, NodeId, SlotSet};
use crate::model::data_files::{DataFiles, Position, Source};
use crate::model::{Cause, Problem, Unreachable};

/// How long to wait for a replica that is down, when this node's own copy is probably enough.
const COLD_START_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for an election that is only a precaution.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(20);

/// This node's ID and replicas from when it was a primary.
pub(super) struct Former {
    id: NodeId,
    replicas: Vec<NodeId>,
}

/// How this node's files compare with a replica's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Behind {
    No,
    Maybe,
    Yes,
}

/// `None` if it had no slots, or a later election has given them all away.
pub(super) fn former_primary(survey: &Survey, context: &StartContext) -> Option<Former> {
    let views = || survey.present().map(|(_, server)| &server.nodes).chain(context.nodes);
    let owners = || views().flat_map(|view| view.owners());
    let former = owners().filter(|owner| was_me(survey, context, owner)).max_by_key(|o| o.epoch)?;
    let later = owners().filter(|owner| owner.id != former.id && owner.epoch > former.epoch);
    let taken = SlotSet::from_ranges(later.flat_map(|owner| owner.slots.ranges()));
    let replicas = views().flat_map(|view| view.replicas_of(former.id)).map(|node| node.id);
    (!former.slots.difference(&taken).is_empty())
        .then(|| Former { id: former.id, replicas: replicas.collect() })
}

fn was_me(survey: &Survey, context: &StartContext, owner: &Node) -> bool {
    if let Some(nodes) = context.nodes {
        return nodes.me().id == owner.id;
    }
    let Some(me) = survey.me() else { return false };
    if survey.peers.iter().any(|peer| !peer.is_me && peer.id() == Some(owner.id)) {
        return false;
    }
    match (survey.roster.get(&owner.id), &owner.address.hostname) {
        (Some(member), _) => member.endpoint == *me.name() && member.shard == me.member.shard,
        (None, Some(hostname)) => *hostname == me.name().host,
        (None, None) => context.place.is_some_and(|place| owner.address.is_at(place)),
    }
}

pub(super) fn judge(
    survey: &Survey,
    context: &StartContext,
    former: &Former,
) -> Result<Identity, GateDecision> {
    let usable = context.files.has_usable_keys();
    let persisted = context.persisted;
    let expects_keys =
        persisted.held_keys && (!persisted.keeps_nothing || persisted.shard_keeps_data);
    let own = match context.nodes {
        None if usable || (persisted.node == Some(former.id) && !expects_keys) => {
            Identity::Restored(former.id)
        }
        _ => Identity::AsFound,
    };
    let best = best_replica(survey, former.id);
    let has_aof = usable && context.files.source == Source::Aof;
    if let Some(peer) = may_be_better(survey, context, former, best).filter(|_| !has_aof) {
        return Err(GateDecision::Wait(replica_unheard(peer)));
    }
    if let Some((peer, replica)) = best {
        let behind = behind(survey, context, peer, replica);
        let voters = Voters::of(survey, &replica.nodes);
        let may_elect = context.may_elect && !peer.paused();
        let can_elect = may_elect && voters.have_majority();
        match behind {
            Behind::No => {}
            Behind::Maybe if !can_elect || context.waited > ELECTION_TIMEOUT => {}
            _ if context.accept_data_loss => {
                return Err(GateDecision::Elect(replica.id(), Election::Takeover));
            }
            _ if can_elect && voters.would_elect(replica) => {
                return Err(GateDecision::Elect(replica.id(), Election::Force));
            }
            _ if may_elect && !can_elect && needs_no_vote(survey, context, replica) => {
                return Err(GateDecision::Elect(replica.id(), Election::Takeover));
            }
            _ => return Err(GateDecision::Wait(outranked(peer, &voters))),
        }
    }
    if let Some(damage) = &context.files.damage {
        return Err(GateDecision::Wait(damage.clone()));
    }
    // Under a new ID no replica follows it, so it need not wait for the replicas to answer.
    let is_new = context.nodes.is_none() && own == Identity::AsFound;
    if is_new || context.accept_data_loss || has_aof {
        return Ok(own);
    }
    let emptied_on_purpose = best.is_some_and(|(_, replica)| replica.has_synced);
    let lost_keys = !usable && expects_keys && !emptied_on_purpose;
    let remembers = context.persisted.formed || context.persisted.roster.contains_key(&former.id);
    // After a drain, or if no replica was keeping up, the snapshot is taken as the best copy.
    let may_be_stale = persisted.term.as_ref().is_none_or(|term| !term.in_step.is_empty());
    let may_have_more = |peer: &Peer| match peer.server {
        // That replica is down, and its own gate protects its files.
        Err(Unreachable::NotListening) => !usable && (lost_keys || !remembers),
        Err(Unreachable::NoSuchName) => !usable && (persisted.held_keys || !remembers),
        _ => !usable || may_be_stale,
    };
    let must_hear = |peer: &&Peer| {
        is_starting_with_keys(peer) || context.waited < COLD_START_TIMEOUT || may_have_more(peer)
    };
    if let Some(peer) = unheard(survey, former).find(must_hear) {
        return Err(GateDecision::Wait(replica_unheard(peer)));
    }
    if lost_keys && !persisted.keeps_nothing {
        return Err(GateDecision::Wait(Problem::new(
            Cause::ShardLost,
            "every copy of this shard is gone: this primary had keys, its volume has none, and no replica has any",
            "restore its data files, or run `promote --accept-data-loss` here to serve its slots empty",
        )));
    }
    Ok(own)
}

/// How far the files are known to reach in this replication history, if they are part of it.
pub(super) fn reach_in(context: &StartContext, history: &str) -> Option<Position> {
    let saved = context.files.position.clone().filter(|it| it.replication_id == history);
    let term = context.persisted.term.as_ref().filter(|term| term.replication_id == history);
    let logged = term.map(|term| Position {
        replication_id: history.to_owned(),
        offset: if context.files.source == Source::Aof { term.written } else { 0 },
        exact: false,
    });
    logged.into_iter().chain(saved).max_by_key(|it| (it.exact, it.offset))
}

/// The replicas that must not be elected while this primary loads its data. It cannot answer the
/// other nodes until then, so a long load is taken for a failure.
pub fn replicas_behind(survey: &Survey, context: &StartContext) -> BTreeSet<NodeId> {
    let former = former_primary(survey, context).filter(|_| context.files.has_usable_keys());
    let is_behind = |id: &NodeId| match survey.node(*id) {
        Some((_, replica)) => {
            let reach = reach_in(context, &replica.replication_id);
            replica.has_synced && reach.is_some_and(|own| own.offset > replica.offset)
        }
        None => context.files.source == Source::Aof && survey.is_silent(*id),
    };
    former.into_iter().flat_map(|former| former.replicas).filter(is_behind).collect()
}

/// A replica that will soon show a copy which may beat `best`, if that one has not synced.
fn may_be_better<'a>(
    survey: &'a Survey,
    context: &StartContext,
    former: &'a Former,
    best: Option<(&Peer, &Server)>,
) -> Option<&'a Peer> {
    if context.accept_data_loss || best.is_some_and(|(_, best)| best.has_synced) {
        return None;
    }
    let replicas = survey.present().filter(|(_, server)| server.me().primary == Some(former.id));
    let syncing = replicas.map(|(peer, _)| peer).find(|peer| is_starting_with_keys(peer));
    let is_due = |peer: &&Peer| is_starting_with_keys(peer) || context.waited < COLD_START_TIMEOUT;
    syncing.or_else(|| unheard(survey, former).find(is_due).filter(|_| best.is_some()))
}

fn replica_unheard(peer: &Peer) -> Problem {
    let why =
        peer.server.as_ref().map_or_else(Unreachable::to_string, |_| "is in a full sync".into());
    Problem::new(
        Cause::ReplicaUnheard,
        format!("a replica may have a better copy than this volume: {} {why}", peer.name()),
        "this primary waits for it; `promote --accept-data-loss` starts it now",
    )
}

/// Without persistence all primaries restart empty, and would wait forever for each other's votes.
/// No vote is needed when the whole shard answers, as no other node can have its slots.
fn needs_no_vote(survey: &Survey, context: &StartContext, replica: &Server) -> bool {
    let shard = survey.me().and_then(Peer::shard).unwrap_or_default();
    let follows = |server: &Server| server.me().primary == replica.me().primary;
    let knows_slots = match (context.nodes, replica.primary()) {
        (Some(own), Some(seen)) => own.me().slots == seen.slots,
        _ => replica.has_synced,
    };
    context.persisted.keeps_nothing
        && context.waited > COLD_START_TIMEOUT
        && knows_slots
        && survey.members_of(shard).all(|it| it.is_me || it.server.as_ref().is_ok_and(follows))
}

/// Its replicas that do not answer.
fn unheard<'a>(survey: &'a Survey, former: &'a Former) -> impl Iterator<Item = &'a Peer> {
    survey.peers.iter().filter(|peer| !peer.is_me && peer.server.is_err()).filter(|peer| {
        let is_it = |id: &NodeId| {
            !survey.departures.has_left(*id)
                && survey.node(*id).is_none()
                && match survey.roster.get(id) {
                    _ if peer.id() == Some(*id) => true,
                    Some(member) if member.endpoint == *peer.name() => true,
                    _ => peer.shard() == survey.me().and_then(Peer::shard) && peer.id().is_none(),
                }
        };
        former.replicas.iter().any(is_it)
    })
}

fn behind(survey: &Survey, context: &StartContext, peer: &Peer, replica: &Server) -> Behind {
    if !context.files.has_usable_keys() {
        let starts_as_before = context.nodes.is_some() && context.files.damage.is_none();
        return if replica.keys == 0 && starts_as_before { Behind::No } else { Behind::Yes };
    }
    // A server that loads an AOF forgets its replication offset, but its files may show one.
    let stored = peer.files().and_then(|files| files.position.as_ref());
    let (history, offset) = match stored.filter(|_| !replica.has_synced) {
        Some(position) => (&position.replication_id, position.offset),
        None => (&replica.replication_id, replica.offset),
    };
    match context.files.position.as_ref().filter(|own| own.replication_id == *history) {
        Some(own) if own.offset >= offset => return Behind::No,
        Some(own) if own.exact => return Behind::Yes,
        _ => {}
    }
    let term = context.persisted.term.as_ref().filter(|term| term.replication_id == *history);
    let endpoint = replica.place.map(|place| place.endpoint());
    let of_last_term = context.files.position.as_ref().zip(context.persisted.term.as_ref());
    let is_latest = context.files.source == Source::Aof
        || of_last_term.is_some_and(|(own, last)| own.replication_id == last.replication_id);
    let is_newer = |files: &DataFiles| !is_latest && files.written_at > context.files.written_at;
    match (context.files.source, term) {
        _ if is_latest && survey.is_left_behind(replica.id()) => Behind::No,
        // Its snapshot is from before the history that the replica shares with it.
        (Source::Rdb, Some(_)) => Behind::Yes,
        // The sidecar did not record this node's latest term, so only the snapshots' ages can tell.
        (Source::Rdb, None) if stored.is_some() && peer.files().is_some_and(is_newer) => {
            Behind::Yes
        }
        _ if !replica.has_synced => Behind::No,
        (Source::Rdb, None) => Behind::Yes,
        (_, Some(term)) if endpoint.is_some_and(|it| !term.in_step.contains(&it)) => Behind::No,
        _ => Behind::Maybe,
    }
}

fn outranked(replica: &Peer, voters: &Voters) -> Problem {
    let name = replica.name();
    let (cause, why) = match voters.have_majority() {
        true => (Cause::BetterCopy, "it has not been elected yet".to_owned()),
        false => (Cause::NoMajority, voters.no_majority("").detail),
    };
    Problem::new(
        cause,
        format!("this primary would overwrite the better copy on {name}, and {why}"),
        format!("wait for the election, or run `promote --accept-data-loss` in the pod of {name}"),
    )
}
