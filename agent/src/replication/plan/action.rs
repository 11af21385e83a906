//! `switchover`, `join`, `leave` and `promote`, from the request to the outcome.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use super::leader::leader;
use super::requests::{self, Planned};
use super::switchover::machine::Nested;
use super::switchover::opening;
use crate::model::{Cause, Decision, Haste, Machine, Outcome, Problem, Request, Tick};
use crate::replication::model::{Node, Step, Survey};

/// Sentinel may need three rounds of `INFO`: one to find a replica, and one to see each priority.
const SWITCHOVER_TIMEOUT: Duration = Duration::from_secs(60);
const JOIN_TIMEOUT: Duration = Duration::from_secs(25);
const JOIN_POLL: Duration = Duration::from_millis(200);

pub struct Action<'a> {
    request: &'a Request,
    began: Instant,
    switchover: Nested,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    /// An earlier switchover was found in the state file, and was resumed first.
    AfterEarlier,
    /// Something may have changed, so a problem is now reported as a failure, not a refusal.
    Begun(Instant),
}

impl<'a> Action<'a> {
    pub fn new(request: &'a Request, now: Instant) -> Self {
        Self { request, began: now, switchover: Nested::default(), phase: Phase::New }
    }

    fn plan(&mut self, survey: &Survey, tick: Tick) -> Result<Decision<Step, Outcome>, Problem> {
        let subject = |member: &Option<String>| {
            member.as_ref().map_or(Ok(&survey.me), |it| requests::resolve(survey, it))
        };
        match self.request {
            Request::Switchover { to, expect_primary, .. } => {
                self.switch(survey, to.as_deref(), expect_primary.as_deref(), tick)
            }
            Request::Join { member, .. } => self.join(survey, subject(member)?, tick),
            Request::Leave { member, .. } => {
                let node = subject(member)?;
                if !matches!(self.phase, Phase::Begun(_))
                    && leader(survey).is_ok_and(|it| it == node)
                {
                    return self.switch(survey, None, Some(&node.endpoint.to_string()), tick);
                }
                let done = format!("{} has left the group, and keeps its data", node.endpoint);
                Ok(Decision::end(Outcome::Done(done)).after(requests::leave(survey, node)?))
            }
            Request::Promote { accept_data_loss } => {
                Ok(match requests::promote(survey, *accept_data_loss)? {
                    steps if steps.is_empty() => {
                        Decision::end(Outcome::Done("this member is already the primary".into()))
                    }
                    steps => self.begin(steps, tick),
                })
            }
            request => Ok(Decision::end(Outcome::not_for(request, "replication"))),
        }
    }

    fn switch(
        &mut self,
        survey: &Survey,
        to: Option<&str>,
        expected: Option<&str>,
        tick: Tick,
    ) -> Result<Decision<Step, Outcome>, Problem> {
        Ok(match requests::switchover(survey, to, expected)? {
            Planned::Needless(why) => Decision::end(Outcome::Done(why)),
            Planned::Begin(record) => self.begin(opening(survey, record), tick),
        })
    }

    fn begin(&mut self, steps: Vec<Step>, tick: Tick) -> Decision<Step, Outcome> {
        self.phase = Phase::Begun(tick.now);
        self.switchover.begin(steps, self.began + SWITCHOVER_TIMEOUT)
    }

    fn join(
        &mut self,
        survey: &Survey,
        node: &Node,
        tick: Tick,
    ) -> Result<Decision<Step, Outcome>, Problem> {
        let (primary, steps) = requests::join(survey, node)?;
        let since = if let Phase::Begun(since) = self.phase { since } else { tick.now };
        self.phase = Phase::Begun(since);
        let (name, upstream) = (&node.endpoint, &primary.endpoint);
        let syncing =
            node.follows(primary) && node.server().is_some_and(|s| s.syncing || s.loading);
        let done = match node == primary {
            true => Some(format!("{name} is the primary")),
            false => (node.is_linked_to(primary) || syncing)
                .then(|| format!("{name} replicates from {upstream}")),
        };
        let problem = match (done, survey.sentinels.silent().next()) {
            // An operator calls `join` only once, so a missed Sentinel is a failure.
            (Some(done), missed) if steps.is_empty() && (missed.is_none() || node != primary) => {
                return Ok(Decision::end(Outcome::Done(done)));
            }
            (Some(_), Some((_, why))) => Problem::new(
                Cause::SentinelSilent,
                format!("the Sentinel at {why}"),
                "run `join` again once it is up",
            ),
            _ => Problem::new(
                Cause::NotJoined,
                format!("{name} has not yet joined {upstream}"),
                "see `status` and the log on that member",
            ),
        };
        let decision = match tick.now >= since + JOIN_TIMEOUT || tick.should_stop {
            true => Decision::end(Outcome::Failed(problem)),
            false => Decision::again(JOIN_POLL).noting(problem.detail),
        };
        Ok(decision.after(steps))
    }
}

impl Machine for Action<'_> {
    type Seen = Survey;
    type Step = Step;
    type Verdict = Outcome;

    fn haste(&self, now: Instant) -> Haste {
        self.switchover.haste(now)
    }

    fn decide(&mut self, seen: Result<Survey>, tick: Tick) -> Result<Decision<Step, Outcome>> {
        if let Some(switchover) = self.switchover.running() {
            return Ok(switchover.decide(seen, tick)?.and_then(|outcome| {
                match (outcome, self.request) {
                    _ if self.phase == Phase::AfterEarlier => Decision::at_once(),
                    (Outcome::Done(_), Request::Leave { .. }) => Decision::at_once(),
                    (outcome, _) => Decision::end(outcome),
                }
            }));
        }
        let survey = seen?;
        let planned = match (survey.my_switchover(), self.phase) {
            (Some(_), Phase::New) => {
                self.phase = Phase::AfterEarlier;
                Ok(self.switchover.begin(Vec::new(), tick.now))
            }
            (Some(_), Phase::AfterEarlier) => Err(Problem::new(
                Cause::SwitchoverRunning,
                "an earlier switchover has not ended",
                "see `status`",
            )),
            _ => self.plan(&survey, tick),
        };
        Ok(planned.unwrap_or_else(|problem| match self.phase {
            Phase::Begun(_) => Decision::end(Outcome::Failed(problem)),
            _ => Decision::end(Outcome::Refused(problem)),
        }))
    }

    fn recover(
        &mut self,
        step: &Step,
        error: Error,
        rest: &mut Decision<Step, Outcome>,
        tick: Tick,
    ) -> Result<()> {
        self.switchover.recover(step, error, rest, tick)
    }
}
