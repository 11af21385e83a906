//! What a member that is about to stop does next.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use super::leader::leader;
use super::lease;
use super::switchover::candidate::{self, Unfit};
use super::switchover::machine::Nested;
use super::switchover::{busy, opening, prepare};
use crate::model::state::replication::SwitchoverRecord;
use crate::model::{
    Cause, Decision, Endpoint, Fault, FaultKind, Haste, Machine, Outcome, Problem, StableFor, Tick,
};
use crate::replication::model::{Node, Server, Step, Survey};

/// A replica that is silent or at its gate may be back in a moment.
const ABSENT_REPLICA: Duration = Duration::from_secs(3);
/// A replica that is neither linked nor syncing retries every second, so it has a lasting fault.
const STUCK_REPLICA: Duration = Duration::from_secs(15);
/// Long enough for a Sentinel to restart, or to accept this member as the primary.
const UNCONFIRMED: Duration = Duration::from_secs(15);

/// How long the last follower waits for the primary to do without it.
const LAST_FOLLOWER: Duration = Duration::from_secs(5);

const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    NothingToHandOver,
    /// Waiting would not help: the other members are draining too, are paused, or do not exist.
    Alone(Problem),
    /// For at most this long, or else until the drain's deadline.
    Wait(Problem, Option<Duration>),
    HandOver(SwitchoverRecord),
}

pub fn next(survey: &Survey, failed_targets: &[Endpoint]) -> Next {
    let me = &survey.me;
    if let Some(unfinished) = survey.my_switchover() {
        return Next::HandOver(unfinished.clone());
    }
    for (other, handover) in survey.foreign_switchovers() {
        let is_me = |end: &Option<Endpoint>| end.as_ref().is_some_and(|end| me.is(end));
        if me.is_primary()
            || (handover.sent.is_some() && (is_me(&handover.to) || is_me(&handover.from)))
        {
            return Next::Wait(busy(other), Some(UNCONFIRMED));
        }
    }
    if let Some(primary) = lease::gate::depends_on_me(survey) {
        let detail = format!("{} takes no write without this replica", primary.endpoint);
        let problem = Problem::new(Cause::NoFailover, detail, "check the primary's sidecar");
        return Next::Wait(problem, Some(LAST_FOLLOWER));
    }
    // Under a Lease, a replaced primary whose sidecar is dead stays a primary, and is fenced.
    let is_replaced = survey.has_lease && leader(survey).is_ok_and(|primary| primary != me);
    if !me.is_primary() || is_replaced {
        return Next::NothingToHandOver;
    }
    let others = || survey.members().filter(|node| *node != me);
    let target = match candidate::choose(survey, me, failed_targets) {
        Ok(target) => target,
        Err(Unfit::NotYet(problem)) => {
            let advancing =
                |node: &Node| node.replica().is_some_and(|s| s.link_up || s.syncing || s.loading);
            // A primary lists a replica while writing its snapshot, before the replica sees a sync.
            let serving = me.server().is_some_and(|server| !server.replicas.is_empty());
            let max_wait = (!serving && !others().any(advancing)).then_some(STUCK_REPLICA);
            return Next::Wait(problem, max_wait);
        }
        Err(Unfit::No(problem))
            if others().any(|node| node.server().is_none() && !node.is_draining()) =>
        {
            return Next::Wait(problem, Some(ABSENT_REPLICA));
        }
        Err(Unfit::No(problem)) => return Next::Alone(problem),
    };
    match leader(survey) {
        Ok(primary) if primary == me => {
            prepare(survey, me, target).map_or_else(Next::Alone, Next::HandOver)
        }
        Ok(_) => Next::NothingToHandOver,
        Err(problem) => Next::Wait(problem, Some(UNCONFIRMED)),
    }
}

/// Switches over to a replica before this pod stops.
pub struct Drain {
    deadline: Instant,
    switchover: Nested,
    target: Option<Endpoint>,
    failed_targets: Vec<Endpoint>,
    moved: Option<Outcome>,
    causes: StableFor<Cause>,
}

impl Drain {
    pub fn until(deadline: Instant) -> Self {
        let (switchover, target, failed_targets, moved, causes) = Default::default();
        Self { deadline, switchover, target, failed_targets, moved, causes }
    }

    fn wait(
        &mut self,
        problem: Problem,
        max_wait: Option<Duration>,
        tick: Tick,
    ) -> Decision<Step, Outcome> {
        let (note, waited) =
            (problem.detail.clone(), self.causes.see(problem.cause.clone(), tick.now));
        let decision = if tick.now >= self.deadline || tick.should_stop {
            Decision::end(Outcome::Failed(problem))
        } else if max_wait.is_some_and(|max_wait| waited > max_wait) {
            Decision::end(kept("nothing was handed over", &problem))
        } else {
            Decision::again(POLL)
        };
        decision.noting(note)
    }
}

impl Machine for Drain {
    type Seen = Survey;
    type Step = Step;
    type Verdict = Outcome;

    fn haste(&self, now: Instant) -> Haste {
        self.switchover.haste(now)
    }

    fn decide(&mut self, seen: Result<Survey>, tick: Tick) -> Result<Decision<Step, Outcome>> {
        if let Some(switchover) = self.switchover.running() {
            return Ok(switchover.decide(seen, tick)?.and_then(|outcome| match outcome {
                Outcome::Failed(problem) | Outcome::Refused(problem) => {
                    self.failed_targets.extend(self.target.take());
                    self.wait(problem, None, tick)
                }
                done => {
                    self.moved = Some(done);
                    Decision::at_once()
                }
            }));
        }
        let survey = match seen {
            Ok(survey) => survey,
            // A server that is busy with a script answers again when that ends.
            Err(error) if is_passing(&error) && tick.now < self.deadline => {
                return Ok(Decision::again(POLL).noting(format!("{error:#}")));
            }
            Err(error) => return self.moved.take().map(Decision::end).ok_or(error),
        };
        let decision = match next(&survey, &self.failed_targets) {
            Next::NothingToHandOver => {
                let nothing = Outcome::Done("this member is not the primary".into());
                Decision::end(self.moved.take().unwrap_or(nothing))
            }
            Next::Alone(problem) => Decision::end(kept("this member stays the primary", &problem)),
            Next::Wait(problem, max_wait) => self.wait(problem, max_wait, tick),
            Next::HandOver(record) => {
                self.target.clone_from(&record.to);
                self.switchover.begin(opening(&survey, record), self.deadline)
            }
        };
        let record = |server: &Server| match server.is_primary() {
            true => Step::record_written(server),
            false => Step::RecordFollowing(false),
        };
        let primary = lease::gate::depends_on_me(&survey);
        let nudge = primary.map(|primary| Step::Nudge(primary.endpoint.clone()));
        Ok(decision.after(survey.me.server().map(record)).after(nudge))
    }

    fn recover(
        &mut self,
        step: &Step,
        error: Error,
        rest: &mut Decision<Step, Outcome>,
        tick: Tick,
    ) -> Result<()> {
        if let Step::RecordWritten(_) | Step::RecordFollowing(_) = step {
            tracing::warn!("{error:#}");
            return Ok(());
        }
        self.switchover.recover(step, error, rest, tick)
    }
}

/// The pod stops either way, so staying the primary is a warning and not a failure.
fn kept(what: &str, why: &Problem) -> Outcome {
    let message = format!("{what}, as {}", why.detail);
    tracing::warn!(cause = why.cause.as_str(), "{message}");
    Outcome::Done(message)
}

fn is_passing(error: &anyhow::Error) -> bool {
    let fault = error.downcast_ref::<Fault>();
    fault.is_some_and(|fault| fault.says("BUSY") || matches!(fault.kind, FaultKind::Silent(_)))
}
