//! `join`: runs the reconciler's steps on request, until the node has joined.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use super::effect::{Effect, describe};
use super::{Next, fitness, member_named, stopped};
use crate::cluster::model::{Peer, Survey};
use crate::model::{Backoff, Cause, Decision, Machine, Outcome, Problem, Schedule, Then, Tick};

/// Longer than the servers' ban on a node that they have forgotten.
const DEADLINE: Duration = Duration::from_secs(120);

/// The timeout for an absent member, or for any other wait that may never end.
const TIMEOUT: Duration = Duration::from_secs(30);

const POLLS: Schedule = Schedule::millis(100, 1.05, 1000);

pub struct Join<'a> {
    member: Option<&'a str>,
    /// As for `plan::next`.
    digest: Option<String>,
    started: Instant,
    advanced: Instant,
    changed: bool,
    /// Why the latest step failed.
    failure: Option<Problem>,
    backoff: Backoff,
}

impl<'a> Join<'a> {
    pub fn new(member: Option<&'a str>, digest: Option<String>, now: Instant) -> Self {
        Self {
            member,
            digest,
            started: now,
            advanced: now,
            changed: false,
            failure: None,
            backoff: Backoff::default(),
        }
    }
}

impl Machine for Join<'_> {
    type Seen = Survey;
    type Step = Effect;
    type Verdict = Outcome;

    fn decide(&mut self, seen: Result<Survey>, tick: Tick) -> Result<Decision<Effect, Outcome>> {
        let (mut survey, mut effects) = (seen?, Vec::new());
        let id = match target(&survey, self.member) {
            Ok(peer) => peer.id(),
            Err(problem) => return Ok(Decision::end(Outcome::Refused(problem))),
        };
        if let Some(id) = id.filter(|id| survey.departures.has_left(*id)) {
            survey.departures.record_return(id);
            effects.push(Effect::record_departures(&survey));
            self.changed = true;
        }
        let target = target(&survey, self.member)?;
        // With `auto_join` off, one `join` acts for every listed member that is not paused.
        let others = survey.answering().map(|(peer, _)| peer).filter(|peer| {
            !survey.own.auto_join && peer.listed && !peer.paused() && peer.name() != target.name()
        });
        let (mut waiting, mut note, failure) = (None, None, self.failure.take());
        for peer in [target].into_iter().chain(others) {
            let is_target = peer.name() == target.name();
            let problem = match super::next(&survey, peer, self.digest.as_deref()) {
                Next::Take(step) => {
                    (self.changed, note) = (true, Some(describe(&survey, peer, &step)));
                    effects.extend(Effect::take(&survey, peer, &step));
                    let joining = Problem::new(
                        Cause::Joining,
                        "the nodes are still finding each other",
                        "try again",
                    );
                    Some(failure.clone().unwrap_or(joining))
                }
                Next::Wait(problem) => {
                    Some(problem).filter(|it| is_target || it.cause == Cause::Joining)
                }
                Next::Settled => not_serving(&survey, peer).filter(|_| is_target || self.changed),
            };
            waiting = waiting.or(problem);
        }
        if waiting.as_ref().is_some_and(|problem| problem.cause == Cause::Banned) {
            self.advanced = tick.now;
        }
        let out_of_time = tick.now > (self.advanced + TIMEOUT).min(self.started + DEADLINE);
        let then = match waiting {
            None => Then::End(Outcome::Done(joined(&survey, target, self.changed))),
            Some(_) if tick.should_stop => Then::End(Outcome::Failed(stopped())),
            Some(problem) if out_of_time && self.changed => Then::End(Outcome::Failed(problem)),
            Some(problem) if out_of_time => Then::End(Outcome::Refused(problem)),
            Some(problem) => {
                note = (problem.cause != Cause::Joining)
                    .then(|| format!("waiting: {}", problem.detail))
                    .or(note);
                Then::Again(self.backoff.next(POLLS))
            }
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
        self.failure = Some(Problem::from_error(&error, Cause::ClusterStep, "try again"));
        Ok(())
    }
}

fn target<'a>(survey: &'a Survey, member: Option<&str>) -> Result<&'a Peer, Problem> {
    match member {
        Some(name) => member_named(survey, name),
        None => survey.own().map(|(me, _)| me),
    }
}

/// A first sync may take hours, and readiness tells when it is done.
fn not_serving(survey: &Survey, peer: &Peer) -> Option<Problem> {
    let server = peer.server.as_ref().ok().filter(|s| !survey.departures.has_left(s.id()))?;
    fitness::serving(survey, server).err()
}

fn joined(survey: &Survey, peer: &Peer, changed: bool) -> String {
    let role = match peer.server.as_ref().map(|server| (server.me().primary, &server.me().slots)) {
        Ok((Some(primary), _)) => format!("a replica of {}", survey.name_of(primary)),
        Ok((None, slots)) => format!("a primary with {} slots", slots.len()),
        Err(_) => "a member".into(),
    };
    let already = if changed { "" } else { "already " };
    format!("{} is {already}in the cluster, as {role}", peer.name())
}
