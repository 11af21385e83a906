//! The start gate: the role that a member may start in, or what it must wait for.
//!
//! Invariants (for `Gate`; `decide_unmanaged` never waits):
//! 1. No member starts as the primary while another is seen running as one (`decide`), unless it
//!    first demotes that one because it lacks this member's writes and has none of its own
//!    (`join`).
//! 2. Otherwise a member starts as the primary only if `elect` or `silent_members` picks it, and
//!    not while the Sentinels lack a majority or are failing over (`without_a_leader`). `promote`
//!    overrides this on a first install, or with `--accept-data-loss`, but never for damaged files
//!    (`decide`). Under a Lease, only the record picks the primary (`lease::gate`).
//! 3. `Gate::decide` records a primary's epoch before it starts, and gives a replica priority 0.
//! 4. A member follows a primary only after `rejoin::decide` has checked its data (`join`).

use std::mem;
use std::time::Duration;

use anyhow::{Error, Result};

use super::copies::DataCopy;
use super::election::{elect, is_first_install};
use super::leader::{self, claim, incumbent, no_majority, primaries, term_under};
use super::rejoin::{self, Rejoin};
use super::requests::membership;
use super::switchover::steering::electable;
use super::{failover, lease, operator, silent_members};
use crate::model::state::replication::Term;
use crate::model::{
    Cause, Decision, Directive, Endpoint, Machine, Permit, Problem, StableFor, Then, Tick, Verdict,
};
use crate::replication::model::{Node, SentinelConsensus, Step, Survey};

/// On top of `down-after`, this covers a round of Sentinel's `INFO` and its election.
const SENTINEL_GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    /// The term must be on the volume before the server takes a write.
    Lead(Term),
    /// Take these steps, which demote the running primary, and then start as the primary.
    TakeRoleBack(Vec<Step>),
    /// With a reason, set the data files aside first.
    Follow(Endpoint, Option<Problem>),
    /// Take these steps, and go on waiting for this reason.
    Act(Vec<Step>, Problem),
    Wait(Problem),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct GateInputs {
    pub permit: Option<Permit>,
    /// Sentinel has had ample time to replace this member, and has not.
    pub sentinel_overdue: bool,
    pub waited: Duration,
    /// `silent_members` lets this member lead, and has done so for long enough.
    pub may_pass_over: bool,
}

#[derive(Default)]
pub struct Gate {
    /// See `credentials::follower_prefix`.
    pub follower_prefix: String,
    /// Timed per Sentinel epoch, so that each failover gets the full timeout.
    awaiting_failover: StableFor<Option<u64>>,
    has_refused: bool,
    waiting: StableFor<()>,
    passing_over: StableFor<Option<Duration>>,
}

impl Machine for Gate {
    type Seen = (Survey, Option<Permit>);
    type Step = Step;
    type Verdict = Verdict;

    fn decide(
        &mut self,
        seen: Result<Self::Seen>,
        Tick { now, .. }: Tick,
    ) -> Result<Decision<Step, Verdict>> {
        let (survey, permit) = seen?;
        let down_after = survey.sentinels.latest().map(|monitor| monitor.down_after);
        let max_wait = down_after.unwrap_or_default() + SENTINEL_GRACE;
        let sentinel_overdue =
            self.awaiting_failover.of(&survey.sentinel_epoch(), now) > Some(max_wait);
        // Drop the record of any earlier switchover. Its write pause ended with the server, and the
        // other agents restore their own priorities.
        let tidy = before_start(&survey).into_iter().chain([Step::RecordSwitchover(None)]);
        let wait = silent_members::wait_before_leading(&survey);
        let has_lasted = self.passing_over.see(wait, now);
        let may_pass_over = wait.is_some_and(|wait| has_lasted >= wait);
        let waited = self.waiting.see((), now);
        let inputs = GateInputs { permit, sentinel_overdue, waited, may_pass_over };
        let fenced = |is_primary| lease::gate::lines(&survey, &self.follower_prefix, is_primary);
        let (mut steps, problem) = match decide(&survey, inputs) {
            Start::Lead(term) => {
                tracing::info!("starting as the primary, in epoch {}", term.epoch);
                return Ok(Decision::end(Verdict::Start(fenced(true)))
                    .after(tidy)
                    .after(failover::hold_for_new_address(&survey))
                    .after([Step::Record(term)]));
            }
            Start::TakeRoleBack(steps) => {
                tracing::warn!(
                    "the primary lacks writes that this member holds, and has no others"
                );
                return Ok(Decision::end(Verdict::Start(fenced(true))).after(steps).after(tidy));
            }
            Start::Follow(primary, set_aside) => {
                // Until it has synced, Sentinel must not promote it.
                let mut lines = vec![replica_of(&primary), Directive::set("replica-priority", 0)];
                lines.extend(fenced(false));
                let start = Decision::end(Verdict::start(set_aside, lines));
                return Ok(start.after(tidy).after(first_record(&survey)));
            }
            Start::Act(steps, problem) => (steps, problem),
            Start::Wait(problem) => (Vec::new(), problem),
        };
        if problem.cause == Cause::AwaitingFailover {
            self.awaiting_failover.see(survey.sentinel_epoch(), now);
        }
        // After one pass the refusal is in the launch record, where `promote` finds it.
        let refuses = problem.cause == Cause::PromotionMayLoseData;
        if mem::replace(&mut self.has_refused, refuses) && refuses {
            steps.push(Step::ClearPermit);
        }
        Ok(Decision::end(Verdict::Wait(problem)).after(steps))
    }

    fn recover(
        &mut self,
        _: &Step,
        error: Error,
        rest: &mut Decision<Step, Verdict>,
        _: Tick,
    ) -> Result<()> {
        let Then::End(Verdict::Wait(problem)) = &mut rest.then else { return Err(error) };
        problem.detail = format!("{} ({error:#})", problem.detail);
        rest.steps.clear();
        Ok(())
    }
}

pub fn decide(survey: &Survey, inputs: GateInputs) -> Start {
    let me = &survey.me;
    if let Some(primary) = followable(survey) {
        return join(survey, primary);
    }
    let mut decision = without_a_leader(survey, inputs);
    if survey.discovered && inputs.permit.is_none() {
        decision = operator::adapt(survey, decision, inputs.waited);
    }
    let (Start::Wait(problem) | Start::Act(_, problem), Some(permit)) = (&decision, inputs.permit)
    else {
        return decision;
    };
    if let Some(damage) = me.files().and_then(|files| files.damage.clone()) {
        return Start::Wait(damage);
    }
    if primaries(survey).next().is_some() {
        return Start::Wait(problem.clone());
    }
    if permit.accept_data_loss || is_first_install(survey) {
        return Start::Lead(claim(survey, permit.accept_data_loss));
    }
    match decision {
        Start::Wait(problem) => Start::Wait(may_lose_data(&problem.detail)),
        acting => acting,
    }
}

/// Under an operator whose pods cannot find each other, a member follows only a primary that the Sentinels agree on.
pub fn decide_unmanaged(survey: &Survey) -> Option<Verdict> {
    let primary = leader::leader(survey).ok()?;
    match (survey.consensus(), join(survey, primary)) {
        (SentinelConsensus::Names { .. }, Start::Follow(address, set_aside)) => {
            Some(Verdict::start(set_aside, vec![replica_of(&address)]))
        }
        _ => None,
    }
}

fn join(survey: &Survey, primary: &Node) -> Start {
    let address = survey.address_of(primary);
    match rejoin::decide(survey, primary) {
        Ok(Rejoin::Follow) => Start::Follow(address, None),
        Ok(Rejoin::SetFilesAside(why)) => Start::Follow(address, Some(why)),
        Ok(Rejoin::TakeRoleBack(steps)) => Start::TakeRoleBack(steps),
        Err(problem) => Start::Wait(problem),
    }
}

/// What a member records before it starts. A `leave` lasts for one run of the server, so that a
/// pod that is scaled in and out again on the same volume rejoins.
pub fn before_start(survey: &Survey) -> Vec<Step> {
    let rejoin =
        survey.has_left(&survey.me).then(|| membership(survey, &survey.me.endpoint, false));
    rejoin.into_iter().collect()
}

/// Records that the keys a new volume is about to get belong to this group. An AOF does not show
/// that, and the server may crash after its first sync, before the sidecar has recorded it.
fn first_record(survey: &Survey) -> Option<Step> {
    let is_new = survey.me.term().is_none() && survey.me.files().is_some_and(|it| !it.has_keys);
    Some(Step::Record(term_under(survey, followable(survey).filter(|_| is_new)?)))
}

/// The primary to follow. Without a Sentinel majority, the records decide if all members answer.
pub fn followable(survey: &Survey) -> Option<&Node> {
    let all_answer = survey.members().all(|node| !node.is_silent());
    let undisputed = |node: &&Node| {
        primaries(survey).count() == 1
            && survey.sentinels.monitors().all(|m| node.is(&m.primary) && !m.failover_in_progress)
    };
    match survey.consensus() {
        _ if survey.discovered && survey.sentinels.failover_in_progress() => None,
        SentinelConsensus::Unknown if all_answer && !survey.discovered => {
            leader::recorded_leader(survey).ok().filter(undisputed)
        }
        _ => leader::leader(survey).ok(),
    }
}

fn without_a_leader(survey: &Survey, inputs: GateInputs) -> Start {
    if survey.has_lease {
        return lease::gate::without_a_leader(survey);
    }
    if survey.consensus() == SentinelConsensus::Unknown {
        return Start::Wait(no_majority(survey));
    }
    if survey.sentinels.failover_in_progress() {
        return Start::Wait(awaiting_failover("Sentinel is failing over"));
    }
    if let (Some(_), Err(problem)) = (primaries(survey).next(), leader::leader(survey)) {
        return Start::Wait(problem);
    }
    if let Some(decision) = through_sentinel(survey).filter(|_| !inputs.sentinel_overdue) {
        return decision;
    }
    let winner = match elect(survey) {
        Ok(winner) => winner,
        Err(problem) if inputs.may_pass_over => {
            tracing::warn!("starting without every member's answer: {}", problem.detail);
            let resumed_at = DataCopy::of(&survey.me).and_then(|copy| copy.position);
            return Start::Lead(Term { resumed_at, ..claim(survey, false) });
        }
        Err(problem) => return Start::Wait(problem),
    };
    if survey.is_me(winner) {
        return Start::Lead(claim(survey, false));
    }
    let waiting = Problem::new(
        Cause::AwaitingPrimary,
        format!("{} is the best choice for primary", winner.endpoint),
        "wait for it to take over",
    );
    // Only the old primary's gate promotes. Two agents could each pick a different winner.
    // Where only ready pods are found, the others do not see this one and may be waiting for it.
    let was_primary = incumbent(survey, winner).is_some_and(|last| survey.me.is(last));
    if !(was_primary || survey.discovered) || winner.replica().is_none() {
        return Start::Wait(waiting);
    }
    if let Some(paused) = [&survey.me, winner].into_iter().find(|node| node.is_paused()) {
        let cure = format!("run `resume` on {}", paused.endpoint);
        return Start::Wait(Problem::new(Cause::Paused, waiting.detail, cure));
    }
    // If the gate dies between the two steps, the winner's agent finishes from the record.
    let promote = Step::Promote { server: winner.endpoint.clone() };
    Start::Act(vec![Step::Record(term_under(survey, winner)), promote], waiting)
}

/// Has Sentinel replace this former primary, if a running replica holds its data.
fn through_sentinel(survey: &Survey) -> Option<Start> {
    let SentinelConsensus::Names { primary, epoch } = survey.consensus() else { return None };
    let me = &survey.me;
    // Under an operator a new pod has a new address, and Sentinel still watches the old one.
    let has_moved =
        survey.discovered && survey.find(primary).is_none_or(|it| it.server().is_none());
    let follows = |node: &&Node| {
        node.follows(me) || node.server().is_some_and(|it| it.upstream.as_ref() == Some(primary))
    };
    let replicas: Vec<_> = (survey.others.iter().filter(follows))
        .filter_map(DataCopy::of)
        .filter(|copy| copy.live && copy.counts())
        .collect();
    let is_best = |copy: &&DataCopy| {
        let own = DataCopy::of(me).filter(DataCopy::counts);
        replicas.iter().all(|other| copy.covers(other, survey))
            && own.is_none_or(|own| match copy.has_keys || !own.has_keys {
                true => !own.is_ahead_of(copy, survey),
                false => copy.covers(&own, survey),
            })
    };
    let best: Vec<_> = replicas.iter().filter(is_best).map(|copy| copy.node).collect();
    let within_reach = best.iter().any(|node| {
        node.server().and_then(|server| server.priority).is_some_and(|priority| priority > 0)
            && survey.sentinels.monitors().any(|m| m.replicas.iter().any(|r| node.is(&r.endpoint)))
    });
    let is_mine = me.is(primary) || (has_moved && !survey.sentinels.monitors().any(|it| it.held));
    if !is_mine || !within_reach || DataCopy::of(me).is_some_and(|own| own.stopped_ahead()) {
        return None;
    }
    let reason = awaiting_failover("this member was the primary, and a replica now has its data");
    // Sentinel's offsets may be ten seconds old. Once it finds this member down, they are fresh.
    let sure = survey.sentinels.0.iter().find(|view| {
        view.monitor().filter(|monitor| monitor.epoch == epoch).is_some_and(|monitor| {
            let mut choices = electable(monitor).peekable();
            choices.peek().is_some() && choices.all(|r| best.iter().any(|n| n.is(&r.endpoint)))
        })
    });
    let may_ask = !survey.nodes().any(Node::is_paused) && (me.is(primary) || me.was_primary());
    Some(match sure.filter(|_| may_ask) {
        Some(view) => {
            Start::Act(vec![Step::AskFailover { sentinel: view.sentinel.clone(), epoch }], reason)
        }
        None => Start::Wait(reason),
    })
}

fn awaiting_failover(detail: &str) -> Problem {
    Problem::new(Cause::AwaitingFailover, detail, "wait for Sentinel to promote a replica")
}

pub(super) fn may_lose_data(doubt: &str) -> Problem {
    let detail = format!("`promote` may lose data here: {doubt}");
    Problem::new(Cause::PromotionMayLoseData, detail, "wait, or run `promote --accept-data-loss`")
}

fn replica_of(primary: &Endpoint) -> Directive {
    Directive::new("replicaof", [primary.host.to_string(), primary.port.to_string()])
}
