//! Making a running node the primary of a shard that cannot elect one.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::effect::{Effect, describe};
use super::elect::{Voters, best_replica, is_starting_with_keys, rank};
use super::follow::{missing_owner, slots_of};
use super::{Election, POLL, Step, fitness};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::Node;
use crate::model::{Cause, Decision, Machine, Outcome, Problem, Tick, Unreachable};

/// Allows for the voters' cooldown of two node timeouts between votes.
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Promote {
    accept_data_loss: bool,
    deadline: Instant,
    changed: bool,
}

impl Promote {
    pub fn new(accept_data_loss: bool, now: Instant) -> Self {
        Self { accept_data_loss, deadline: now + DEADLINE, changed: false }
    }
}

impl Machine for Promote {
    type Seen = Survey;
    type Step = Effect;
    type Verdict = Outcome;

    fn decide(&mut self, seen: Result<Survey>, tick: Tick) -> Result<Decision<Effect, Outcome>> {
        let survey = &seen?;
        let planned = survey.own().and_then(|(me, server)| {
            Ok((me, server, step(survey, me, server, self.accept_data_loss)?))
        });
        Ok(Decision::end(match planned {
            Ok((_, server, None)) => {
                let when = if self.changed { "now" } else { "already" };
                Outcome::Done(format!(
                    "this node is {when} the primary of {} slots",
                    server.me().slots.len()
                ))
            }
            Ok((me, _, Some(step))) if tick.now < self.deadline && !tick.should_stop => {
                self.changed = true;
                let again = Decision::again(POLL * 2).noting(describe(survey, me, &step));
                return Ok(again.after(Effect::take(survey, me, &step)));
            }
            Ok(_) => {
                let cure = "see the server's log, and check that the bus ports are reachable";
                Outcome::Failed(Problem::new(
                    Cause::ElectionLost,
                    "this node was not elected",
                    cure,
                ))
            }
            Err(problem) if self.changed => Outcome::Failed(problem),
            Err(problem) => Outcome::Refused(problem),
        }))
    }
}

/// `None` if it already has its shard's slots.
pub fn step(
    survey: &Survey,
    peer: &Peer,
    server: &Server,
    accept_data_loss: bool,
) -> Result<Option<Step>, Problem> {
    if server.me().serves_slots() {
        return Ok(None);
    }
    if survey.departures.has_left(server.id()) {
        return Err(fitness::left());
    }
    let owner = lost_owner(survey, peer, server)?;
    let name = survey.name_of(owner.id);
    let in_touch = |(_, s): (_, &Server)| s.nodes.get(owner.id).is_some_and(Node::healthy);
    // Until its timeout, the bus shows a node that it is merely dialling as connected.
    let is_down = survey.peers.iter().any(|peer| {
        survey.roster.get(&owner.id) == Some(&peer.member)
            && peer.server.as_ref().err() == Some(&Unreachable::NotListening)
    });
    if survey.node(owner.id).is_some() || (!is_down && survey.present().any(in_touch)) {
        let cure = "run `switchover` in its pod, which loses nothing";
        return Err(Problem::new(
            Cause::PrimaryAlive,
            format!("the primary, {name}, is alive"),
            cure,
        ));
    }
    let best = best_replica(survey, owner.id)
        .filter(|(its_peer, best)| rank(survey, its_peer, best) > rank(survey, peer, server));
    let loading = survey
        .members_of(peer.shard().unwrap_or_default())
        .find(|mate| !mate.is_me && !server.holds_copy() && is_starting_with_keys(mate));
    if let Some(better) = best.map(|(peer, _)| peer).or(loading) {
        let detail = format!("{} has a better copy of this shard", better.name());
        return Err(Problem::new(Cause::BetterCopy, detail, "run `promote` in that pod"));
    }
    let voters = Voters::of(survey, &server.nodes);
    let follows_it = server.me().primary == Some(owner.id);
    let loss = if !follows_it || !server.holds_copy() {
        "this node has no whole copy of the shard's keys"
    } else if survey.is_left_behind(server.id()) {
        "this replica was behind when its primary stopped, whose volume has the missing writes"
    } else if !server.has_synced {
        "this replica has not synced since it started, so it may lack writes"
    } else if !voters.have_majority() {
        "too few primaries answer to confirm that the old one is gone"
    } else {
        return Ok(Some(Step::Elect(Election::Force)));
    };
    if !accept_data_loss {
        let cure = format!("bring {name} back, or repeat with `--accept-data-loss`");
        return Err(Problem::new(Cause::WouldLoseData, loss, cure));
    }
    match (follows_it, server.me().flags.primary && !server.nodes.alone()) {
        (true, _) => Ok(Some(Step::Elect(Election::Takeover))),
        (false, true) => Ok(Some(Step::Seize(slots_of(survey, owner)))),
        (false, false) => Err(Problem::new(
            Cause::Joining,
            "this node has not taken its place in the cluster",
            "run `join` first",
        )),
    }
}

/// The primary that it follows, else its shard's, else the only one that no shard claims.
fn lost_owner<'a>(
    survey: &'a Survey,
    peer: &Peer,
    server: &'a Server,
) -> Result<&'a Node, Problem> {
    let owners = survey.present().flat_map(|(_, server)| server.nodes.owners());
    let unclaimed: Vec<_> = owners.filter(|owner| survey.shard_of(owner.id).is_none()).collect();
    let only_unclaimed = unclaimed.first().filter(|one| unclaimed.iter().all(|o| o.id == one.id));
    let followed = server.primary().filter(|primary| primary.serves_slots());
    followed
        .or_else(|| missing_owner(survey, peer.shard()?))
        .or(only_unclaimed.copied())
        .ok_or_else(|| {
            Problem::new(
                Cause::NothingToTake,
                "no slots of this node's shard have lost their primary",
                "a new shard gets its slots from `rebalance`",
            )
        })
}
