//! Runs a recorded switchover until it ends or times out.
//!
//! It needs the action lock. If it stops early, the record stays and the reconciler carries on.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use super::Next;
use crate::model::state::replication::SwitchoverRecord;
use crate::model::{
    Cause, Decision, Endpoint, Fault, Haste, Machine, Outcome, Problem, StableFor, Tick,
};
use crate::replication::model::{Node, Step, Survey};

const POLL: Duration = Duration::from_millis(50);
const POLL_WHILE_CLIENTS_WAIT: Duration = Duration::from_millis(15);
const CLIENTS_WAIT_FOR: Duration = Duration::from_millis(400);
const POLL_WHILE_STEERING: Duration = Duration::from_millis(250);
/// Each attempt pauses writes, so let clients write for a while before the next one.
const AFTER_FAILED_ATTEMPT: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: u32 = 3;
/// Extra time past the deadline to finish a switchover that has already moved the primary.
const DEADLINE_GRACE: Duration = Duration::from_secs(3);
/// For this long after `FAILOVER`, clients are waiting for the next steps.
const FAST_SURVEYS_FOR: Duration = Duration::from_secs(5);
const ROLE_TIMEOUT: Duration = Duration::from_secs(3);
/// Sentinel looks at the servers every 10 s, so a stage that ends within this time is going well.
const USUAL_STAGE: Duration = Duration::from_secs(15);

pub struct Switchover {
    deadline: Instant,
    /// The latest reason for waiting. It is reported if the switchover times out.
    obstacle: Problem,
    attempts: u32,
    attempted_at: Option<Instant>,
    phase: Phase,
    /// What is going on, in words, and since when.
    stage: StableFor<String>,
    is_slow: bool,
}

enum Phase {
    Moving,
    /// A Service has an endpoint again only once the new primary's agent says `primary`.
    AwaitingRole {
        from: Option<Endpoint>,
        target: Endpoint,
        until: Instant,
    },
    Ended,
}

impl Switchover {
    fn until(deadline: Instant) -> Self {
        let obstacle =
            Problem::new(Cause::SwitchoverFailed, "the switchover timed out", "try again");
        Self {
            deadline,
            obstacle,
            attempts: 0,
            attempted_at: None,
            phase: Phase::Moving,
            stage: StableFor::default(),
            is_slow: false,
        }
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }

    fn advance(&mut self, survey: &Survey, tick: Tick) -> Decision<Step, Outcome> {
        let Some(record) = survey.my_switchover() else {
            return self.end(Outcome::Done("no switchover is under way".into()));
        };
        let cancelled =
            Problem::new(Cause::Cancelled, "the switchover was stopped", "ask for it again");
        let is_spent = self.attempts >= MAX_ATTEMPTS || tick.now >= self.deadline;
        let give_up = tick.should_stop.then_some(&cancelled).or(is_spent.then_some(&self.obstacle));
        let stage = stage(survey, record);
        self.is_slow = self.stage.see(stage.clone(), tick.now) > USUAL_STAGE;
        match super::next(survey, record, give_up) {
            Next::Do(steps) => {
                if matches!(steps[..], [Step::FailOver { .. }, ..]) {
                    (self.attempts, self.attempted_at) = (self.attempts + 1, Some(tick.now));
                }
                self.again(Duration::ZERO, tick).after(steps)
            }
            Next::Wait(problem) => {
                self.obstacle = problem;
                let pause = match record.sent {
                    Some(_) if record.age(survey.at) < CLIENTS_WAIT_FOR => POLL_WHILE_CLIENTS_WAIT,
                    Some(_) => POLL,
                    None => POLL_WHILE_STEERING,
                };
                let note = if self.is_slow {
                    format!("still waiting: {}", self.obstacle.detail)
                } else {
                    stage
                };
                self.again(pause, tick).noting(note)
            }
            Next::Finish(steps) => match record.to.as_ref().and_then(|to| survey.find(to)) {
                Some(target) if !survey.is_me(target) && is_unsaid(target) => {
                    let (from, target) = (record.from.clone(), target.endpoint.clone());
                    self.phase =
                        Phase::AwaitingRole { from, target, until: tick.now + ROLE_TIMEOUT };
                    Decision::again(POLL).after(steps)
                }
                Some(target) => self.finish(record.from.clone(), &target.endpoint).after(steps),
                None => self.end(Outcome::Done("the switchover has ended".into())).after(steps),
            },
            Next::Unwind(steps, problem) => self.end(Outcome::Failed(problem)).after(steps),
        }
    }

    fn again(&mut self, pause: Duration, tick: Tick) -> Decision<Step, Outcome> {
        if tick.now + pause < self.deadline + DEADLINE_GRACE {
            return Decision::again(pause);
        }
        let cure = "the sidecar continues it; watch `status`";
        let unfinished = Problem::new(Cause::SwitchoverUnfinished, &self.obstacle.detail, cure);
        self.end(Outcome::Failed(unfinished))
    }

    fn finish(&mut self, from: Option<Endpoint>, target: &Endpoint) -> Decision<Step, Outcome> {
        let drop = from.map(|server| Step::DropClients { server });
        self.end(Outcome::Done(format!("{target} is now the primary"))).after(drop)
    }

    fn end(&mut self, outcome: Outcome) -> Decision<Step, Outcome> {
        self.phase = Phase::Ended;
        Decision::end(outcome)
    }
}

impl Machine for Switchover {
    type Seen = Survey;
    type Step = Step;
    type Verdict = Outcome;

    fn haste(&self, now: Instant) -> Haste {
        let has_just_moved = self.attempted_at.is_some_and(|at| now - at < FAST_SURVEYS_FOR);
        if has_just_moved || !matches!(self.phase, Phase::Moving) {
            Haste::Urgent
        } else {
            Haste::Some
        }
    }

    fn decide(&mut self, seen: Result<Survey>, tick: Tick) -> Result<Decision<Step, Outcome>> {
        if let Phase::AwaitingRole { from, target, until } = &self.phase {
            let unsaid = seen.ok().is_none_or(|it| it.find(target).is_some_and(is_unsaid));
            return Ok(match unsaid && tick.now < *until {
                true => Decision::again(POLL),
                false => self.finish(from.clone(), &target.clone()),
            });
        }
        match seen {
            Ok(survey) => Ok(self.advance(&survey, tick)),
            Err(error) if error.downcast_ref().is_some_and(Fault::proves_absent) => Err(error),
            // The server may be busy with a long script. Retry, so the record is not left behind.
            Err(error) => {
                self.obstacle = failure(&error);
                Ok(self.again(POLL, tick))
            }
        }
    }

    fn recover(
        &mut self,
        step: &Step,
        error: Error,
        rest: &mut Decision<Step, Outcome>,
        _: Tick,
    ) -> Result<()> {
        match (&self.phase, step) {
            (Phase::Moving, _) => {
                self.obstacle = failure(&error);
                let is_attempt = matches!(step, Step::FailOver { .. });
                let pause = if is_attempt { AFTER_FAILED_ATTEMPT } else { POLL_WHILE_STEERING };
                *rest = Decision::again(pause);
                // Other steps often fail once, as when Sentinel is not ready to be asked.
                rest.note = (is_attempt || self.is_slow).then(|| self.obstacle.detail.clone());
            }
            (_, Step::DropClients { .. }) => tracing::warn!("{error:#}"),
            _ => return Err(error),
        }
        Ok(())
    }
}

/// The switchover that an action or a drain has started, if any.
#[derive(Default)]
pub struct Nested {
    current: Option<Switchover>,
    /// Its first step writes the record, and there is no switchover if that fails.
    is_recorded: bool,
}

impl Nested {
    /// The last of `steps` must leave a record of the switchover.
    pub fn begin(&mut self, steps: Vec<Step>, deadline: Instant) -> Decision<Step, Outcome> {
        *self = Self { current: Some(Switchover::until(deadline)), is_recorded: false };
        Decision::at_once().after(steps)
    }

    pub fn running(&mut self) -> Option<&mut Switchover> {
        self.current.take_if(|it| it.has_ended());
        self.is_recorded = true;
        self.current.as_mut()
    }

    pub fn haste(&self, now: Instant) -> Haste {
        self.current.as_ref().filter(|it| !it.has_ended()).map_or(Haste::None, |it| it.haste(now))
    }

    pub fn recover(
        &mut self,
        step: &Step,
        error: Error,
        rest: &mut Decision<Step, Outcome>,
        tick: Tick,
    ) -> Result<()> {
        match &mut self.current {
            Some(switchover) if self.is_recorded => switchover.recover(step, error, rest, tick),
            _ => Err(error),
        }
    }
}

/// The progress to show. The reasons for waiting are normal, but they read like faults.
fn stage(survey: &Survey, record: &SwitchoverRecord) -> String {
    let Some(to) = &record.to else { return "preparing the switchover".into() };
    let has_sentinels = !survey.sentinels.0.is_empty();
    match (survey.find(to).is_some_and(Node::is_primary), record.sent) {
        (true, _) => format!("{to} has taken over; waiting for the rest of the group to follow"),
        (false, Some(_)) => format!("handing over to {to}"),
        (false, None) if has_sentinels => {
            format!("preparing the Sentinels for {to}, which takes up to 10 s")
        }
        (false, None) => format!("preparing to hand over to {to}"),
    }
}

/// Whether the node's agent answers, and does not say `primary` yet.
fn is_unsaid(node: &Node) -> bool {
    node.agent.as_ref().is_some_and(|agent| !agent.says_primary)
}

fn failure(error: &anyhow::Error) -> Problem {
    Problem::from_error(error, Cause::SwitchoverFailed, "see `status`, and try again")
}
