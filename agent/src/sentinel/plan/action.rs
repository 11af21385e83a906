//! `join` and `leave` on a Sentinel.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Step, attached_replicas, is_whole, leave_obstacle, primary_to_monitor, staying};
use crate::model::{Cause, Decision, Endpoint, Machine, Outcome, Problem, Request, Tick};
use crate::sentinel::model::{Monitor, Survey};

pub const POLL: Duration = Duration::from_millis(250);
/// How long `join` waits for a restart, and `leave` for a reset elsewhere or a failover.
const TIMEOUT: Duration = Duration::from_secs(15);
/// Sentinel learns of replicas from an INFO every 10 s, and of its peers from a hello every 2 s.
const REDISCOVERY: Duration = Duration::from_secs(30);

pub struct Action<'a> {
    is_join: bool,
    member: Option<&'a str>,
    /// The default port for an address that is typed without one.
    port: u16,
    deadline: Instant,
    phase: Phase,
}

enum Phase {
    New,
    /// This Sentinel was told to monitor the primary, which may have restarted it.
    Joining(Endpoint),
    Leaving(Leaving),
}

/// The others forget the leaver one at a time, because a Sentinel that was reset cannot fail over
/// until it has found the group again.
struct Leaving {
    leaver: Endpoint,
    /// Each with the number of replicas that it must find again. The last is the next.
    to_reset: Vec<(Endpoint, usize)>,
    other_sentinels: usize,
    reset_at: Option<Instant>,
}

impl<'a> Action<'a> {
    /// `None` for a request that has no meaning for a Sentinel.
    pub fn new(request: &'a Request, port: u16, now: Instant) -> Option<Self> {
        let (Request::Join { member, .. } | Request::Leave { member, shard: None, .. }) = request
        else {
            return None;
        };
        let is_join = matches!(request, Request::Join { .. });
        Some(Self {
            is_join,
            member: member.as_deref(),
            port,
            deadline: now + TIMEOUT,
            phase: Phase::New,
        })
    }

    fn begin(&mut self, survey: &Survey, tick: Tick) -> Result<Decision<Step, Outcome>, Problem> {
        let target = address_of(survey, self.member, self.port)?;
        if self.is_join {
            return self.join(survey, target, tick.now);
        }
        match leave_obstacle(survey, &target) {
            Some(why)
                if why.cause == Cause::BelowQuorum
                    || tick.now > self.deadline
                    || tick.should_stop =>
            {
                return Err(why);
            }
            Some(why) => return Ok(Decision::again(POLL).noting(why.detail)),
            None => {}
        }
        let staying = staying(survey, &target);
        let to_reset = staying.iter().rev().filter_map(|peer| {
            let monitor = peer.view.monitor()?;
            let knows_it =
                monitor.sentinels.iter().any(|it| survey.is_same_sentinel(&it.endpoint, &target));
            knows_it.then(|| (peer.view.sentinel.clone(), attached_replicas(monitor)))
        });
        let (to_reset, other_sentinels) = (to_reset.collect(), staying.len().saturating_sub(1));
        let dismiss = Step::Dismiss(unless_own(survey, &target));
        let mut leaving = Leaving { leaver: target, to_reset, other_sentinels, reset_at: None };
        let decision = leaving.next(survey, tick).after([dismiss]);
        self.phase = Phase::Leaving(leaving);
        Ok(decision)
    }

    fn join(
        &mut self,
        survey: &Survey,
        target: Endpoint,
        now: Instant,
    ) -> Result<Decision<Step, Outcome>, Problem> {
        if let Some(monitor) = monitor_of(survey, &target) {
            return Ok(Decision::end(Outcome::Done(format!(
                "{target} already monitors {}",
                monitor.primary
            ))));
        }
        let primary = primary_to_monitor(survey)?;
        if !survey.me.is_at(&target) {
            let done = Outcome::Done(format!("{target} monitors {primary}"));
            return Ok(Decision::end(done).after([Step::Register { sentinel: target, primary }]));
        }
        (self.phase, self.deadline) = (Phase::Joining(primary.clone()), now + TIMEOUT);
        Ok(Decision::at_once().after([Step::Monitor(primary)]))
    }
}

impl Machine for Action<'_> {
    type Seen = Survey;
    type Step = Step;
    type Verdict = Outcome;

    fn decide(&mut self, seen: Result<Survey>, tick: Tick) -> Result<Decision<Step, Outcome>> {
        Ok(match &mut self.phase {
            Phase::New => {
                self.begin(&seen?, tick).unwrap_or_else(|why| Decision::end(Outcome::Refused(why)))
            }
            Phase::Leaving(leaving) => leaving.next(&seen?, tick),
            Phase::Joining(primary) => match seen.ok().filter(|survey| survey.own().is_some()) {
                Some(survey) => Decision::end(Outcome::Done(format!(
                    "{} monitors {primary}",
                    survey.me.view.sentinel
                ))),
                None if tick.now <= self.deadline => Decision::again(POLL),
                None => {
                    let detail =
                        format!("this Sentinel does not monitor {primary} after {TIMEOUT:?}");
                    Decision::end(Outcome::Failed(Problem::new(
                        Cause::NotMonitoring,
                        detail,
                        "see its log",
                    )))
                }
            },
        })
    }
}

impl Leaving {
    fn next(&mut self, survey: &Survey, tick: Tick) -> Decision<Step, Outcome> {
        let has_found_all = |(name, replicas): &mut (Endpoint, usize)| {
            self.reset_at.is_some()
                && monitor_of(survey, name)
                    .is_some_and(|it| is_whole(it, *replicas, self.other_sentinels))
        };
        if self.to_reset.pop_if(has_found_all).is_some() {
            self.reset_at = None;
        }
        let failed =
            |cause, detail, cure| Decision::end(Outcome::Failed(Problem::new(cause, detail, cure)));
        let leaver = &self.leaver;
        match (self.to_reset.last(), self.reset_at) {
            (None, _) => Decision::end(Outcome::Done(format!(
                "{leaver} has left, and no Sentinel counts it"
            ))),
            (Some((name, _)), _) if tick.should_stop => failed(
                Cause::Cancelled,
                format!("stopped before {name} forgot {leaver}"),
                "run `leave` again",
            ),
            (Some((name, _)), None) => {
                self.reset_at = Some(tick.now);
                let note =
                    format!("resetting {name}, and waiting until it has found the group again");
                Decision::again(POLL).noting(note).after([Step::Forget(unless_own(survey, name))])
            }
            (_, Some(at)) if tick.now < at + REDISCOVERY => Decision::again(POLL),
            _ => failed(
                Cause::SentinelRediscovery,
                format!(
                    "a Sentinel that was reset has not found its group again in {REDISCOVERY:?}"
                ),
                "check that it reaches the primary, then repeat the action",
            ),
        }
    }
}

fn monitor_of<'a>(survey: &'a Survey, sentinel: &Endpoint) -> Option<&'a Monitor> {
    survey.everyone().find(|peer| peer.is_at(sentinel))?.view.monitor()
}

fn unless_own(survey: &Survey, sentinel: &Endpoint) -> Option<Endpoint> {
    (!survey.me.is_at(sentinel)).then(|| sentinel.clone())
}

/// A listed Sentinel, else one that a Sentinel knows, else `text` as a full address.
fn address_of(survey: &Survey, text: Option<&str>, port: u16) -> Result<Endpoint, Problem> {
    let Some(text) = text else { return Ok(survey.me.view.sentinel.clone()) };
    let listed = survey.everyone().map(|peer| &peer.view.sentinel);
    let monitors = survey.everyone().filter_map(|peer| peer.view.monitor());
    let known = monitors.flat_map(|monitor| &monitor.sentinels).map(|known| &known.endpoint);
    let typed = Endpoint::parse_or_port(text, port).ok();
    // A bare word that matches nothing is more likely a typo than a host.
    let typed = typed.filter(|_| text.contains(['.', ':']));
    listed.chain(known).find(|at| at.answers_to(text)).cloned().or(typed).ok_or_else(|| {
        let detail = format!("{text:?} is not a Sentinel of this group");
        Problem::new(Cause::UnknownMember, detail, "give its pod name, or its address as host:port")
    })
}
