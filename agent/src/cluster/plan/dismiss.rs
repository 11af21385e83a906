//! Takes nodes that have no slots out of the cluster, and has every other node forget them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use super::effect::{Effect, describe};
use super::{Next, POLL, leave, stopped};
use crate::cluster::model::{Peer, Survey};
use crate::model::cluster::NodeId;
use crate::model::state::cluster::ClusterState;
use crate::model::{Cause, Decision, Machine, Outcome, Problem, StableFor, Then, Tick};

const DEADLINE: Duration = Duration::from_secs(30);

/// How long to wait for gossip to spread that a node has no slots any more.
const NEWS_DEADLINE: Duration = Duration::from_secs(10);

pub struct Dismiss<'a> {
    ids: &'a [NodeId],
    /// After an atomic migration, Redis may take minutes to delete the keys that it has moved.
    keys: StableFor<u64>,
    fewest_keys: u64,
    /// When the leave was recorded, and the names of the leavers then.
    recorded: Option<(Instant, String)>,
    /// Why the latest step failed.
    failure: Option<Problem>,
}

impl<'a> Dismiss<'a> {
    pub fn new(ids: &'a [NodeId]) -> Self {
        Self {
            ids,
            keys: StableFor::default(),
            fewest_keys: u64::MAX,
            recorded: None,
            failure: None,
        }
    }

    /// `None` once the nodes may go.
    fn obstacle(&mut self, survey: &Survey, tick: Tick) -> Option<Decision<Effect, Outcome>> {
        let nodes = || self.ids.iter().filter_map(|id| survey.node(*id));
        self.fewest_keys = self.fewest_keys.min(nodes().map(|(_, server)| server.keys).sum());
        let stalled_for = self.keys.see(self.fewest_keys, tick.now);
        let check = |id: &NodeId| {
            leave::check_holds_nothing(survey, *id)
                .and_then(|()| leave::check_is_spare(survey, *id))
                .and_then(|()| leave::check_is_no_candidate(survey, *id))
        };
        let problem = self.ids.iter().try_for_each(check).err()?;
        let without_slots = || nodes().filter(|(_, server)| server.me().slots.is_empty());
        let trimming = without_slots().find(|(_, server)| server.trimming).map(|(peer, server)| {
            Problem::new(
                Cause::StillTrimming,
                format!("{} has yet to delete {} keys that have moved", peer.name(), server.keys),
                "it deletes none while its clients are paused; run `leave` again",
            )
        });
        Some(match without_slots().count() == self.ids.len() && stalled_for < NEWS_DEADLINE {
            _ if tick.should_stop => Decision::end(Outcome::Refused(stopped())),
            true => Decision::again(POLL),
            false => Decision::end(Outcome::Refused(trimming.unwrap_or(problem))),
        })
    }
}

impl Machine for Dismiss<'_> {
    type Seen = Survey;
    type Step = Effect;
    type Verdict = Outcome;

    fn decide(&mut self, seen: Result<Survey>, tick: Tick) -> Result<Decision<Effect, Outcome>> {
        let (mut survey, ids, mut effects) = (seen?, self.ids, Vec::new());
        let (since, names) = match self.recorded.clone() {
            Some(recorded) => recorded,
            None => {
                if let Some(obstacle) = self.obstacle(&survey, tick) {
                    return Ok(obstacle);
                }
                // Record it first, so that no agent undoes the removal and any can finish it.
                ids.iter().for_each(|id| survey.departures.record_leave(*id, survey.at));
                effects.push(Effect::record_departures(&survey));
                // This flag also makes that node's agent take a survey and find the record.
                effects.extend(ids.iter().filter_map(|id| Effect::bar(&survey, *id)));
                // A member that was reset has had two IDs.
                let names: BTreeSet<_> = ids.iter().map(|id| survey.name_of(*id)).collect();
                self.recorded.insert((tick.now, Vec::from_iter(names).join(", "))).clone()
            }
        };
        let (mut problem, mut note) = (self.failure.take(), None);
        match next(&survey, ids) {
            (Next::Take(step), Some(me)) => {
                note = Some(describe(&survey, me, &step));
                effects.extend(Effect::take(&survey, me, &step));
            }
            (Next::Wait(why), _) => problem = Some(why),
            // The record outlives this pod only if the leaver or another agent has a copy.
            _ if is_unaware(&survey, ids) && tick.now < since + NEWS_DEADLINE => {}
            _ => {
                return Ok(Decision::end(Outcome::Done(format!("{names} left the cluster")))
                    .after(effects));
            }
        }
        let slow = || {
            Problem::new(
                Cause::NotForgotten,
                "other nodes keep adding it back to their lists",
                "run `leave` again",
            )
        };
        let then = match tick.now > since + DEADLINE {
            _ if tick.should_stop => Then::End(Outcome::Failed(stopped())),
            true => Then::End(Outcome::Failed(problem.unwrap_or_else(slow))),
            false => Then::Again(POLL),
        };
        Ok(Decision { steps: effects, note, then })
    }

    fn recover(
        &mut self,
        effect: &Effect,
        error: Error,
        _: &mut Decision<Effect, Outcome>,
        _: Tick,
    ) -> Result<()> {
        let Effect::Take { .. } = effect else { return Err(error) };
        self.failure = Some(Problem::from_error(&error, Cause::ClusterStep, "run `leave` again"));
        Ok(())
    }
}

fn next<'a>(survey: &'a Survey, ids: &[NodeId]) -> (Next, Option<&'a Peer>) {
    let me = survey.me();
    let leaving_too = me.filter(|me| me.id().is_some_and(|id| ids.contains(&id)));
    match (leave::next(survey, ids), leaving_too) {
        (Next::Settled, Some(me)) => (super::next(survey, me, None), Some(me)),
        (next, _) => (next, me),
    }
}

fn is_unaware(survey: &Survey, ids: &[NodeId]) -> bool {
    let leavers = ids.iter().filter_map(|id| survey.node(*id));
    leavers
        .filter_map(|(peer, _)| peer.persisted())
        .any(|persisted| !ClusterState::has_left(persisted))
}
