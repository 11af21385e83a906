//! One pass of the sidecar: confirms this member's role, keeps its records, and repairs its place
//! in the group.
//!
//! Invariant: a primary's epoch is on its volume before the agent says `primary`, because the steps
//! of a pass come before its verdict.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use super::readonly_clients::ReadonlyClients;
use super::switchover::{self, Next};
use super::{assessment, failover, fence, repair};
use crate::model::placement::on_one_node;
use crate::model::state::lease::LeaseState;
use crate::model::state::replication::SwitchoverRecord;
use crate::model::{
    Authority, Cause, Decision, Endpoint, Group, Haste, Info, Machine, Problem, ReconcileResult,
    Role, RoleAssessment, Settings, StableFor, Then, Tick,
};
use crate::replication::model::{Node, SentinelConsensus, Server, Step, Survey};

const PERIOD: Duration = Duration::from_secs(1);
/// A settled replica can be checked less often, as a change of role or link starts a pass at once.
const PERIOD_AS_SETTLED_REPLICA: Duration = Duration::from_secs(3);
const PERIOD_IN_CHANGE: Duration = Duration::from_millis(200);
/// A change of role or upstream is followed closely for this long.
const CHANGE_LASTS: Duration = Duration::from_secs(10);
/// The Service is empty until a new primary is confirmed, so that does not wait for the silent.
const HURRY_FOR: Duration = Duration::from_secs(2);
const SURVEY_WHEN_SETTLED: Duration = Duration::from_secs(30);
const SURVEY_WHEN_TROUBLED: Duration = Duration::from_secs(3);
/// A survey is not atomic, so a repair runs only if surveys this far apart both call for it.
const REPAIR_AFTER: Duration = Duration::from_millis(500);
/// The wait before finishing another agent's switchover or asking for a failover. That agent may be
/// a `drain` that no status shows, and the Sentinels need a moment to fail over by themselves.
const ADOPT_AFTER: Duration = Duration::from_secs(4);

/// A resumed switchover that still waits after this long is reported.
const STUCK_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Reconciler {
    latest: Option<Latest>,
    changed_at: Option<Instant>,
    /// When the pass that last confirmed this primary began.
    confirmed_at: Option<Instant>,
    /// When the latest pass began that followed one as a replica.
    replica_at: Option<Instant>,
    priority_zero_since: Option<Instant>,
    repair: StableFor<Vec<String>>,
    readonly_clients: ReadonlyClients,
    /// The latest survey called for a change, so the next one is made under the action lock.
    wants_lock: bool,
}

/// The latest survey's result. It is reused until it expires or its `Shape` changes.
struct Latest {
    at: Instant,
    shape: Shape,
    assessment: RoleAssessment,
    /// How long it holds. Zero while anything is left to do or to wait for.
    holds_for: Duration,
    /// For a primary: its address, and a majority of Sentinels that name it.
    witnesses: Option<(Endpoint, Vec<Endpoint>)>,
}

#[derive(Clone, PartialEq)]
struct Shape {
    /// The fields that change with every write are cleared.
    server: Server,
    replicas_in_step: usize,
    group: Group,
    authority: Authority,
    draining: bool,
    lease: Option<LeaseState>,
}

/// What the pod knows without asking other pods.
pub struct Local<'a> {
    pub info: &'a Info,
    pub settings: &'a Settings,
    pub authority: Authority,
    pub draining: bool,
    pub lease: Option<LeaseState>,
}

pub struct Pass<'a> {
    state: &'a mut Reconciler,
    settings: &'a Settings,
    shape: Shape,
    began: Instant,
    /// Whether the action lock was taken before the survey.
    pub has_lock: bool,
    /// How many of the last planned steps are changes, as opposed to records.
    changes: usize,
}

impl Reconciler {
    /// Also gives the steps that need no survey.
    pub fn begin<'a>(&'a mut self, local: Local<'a>, now: Instant) -> (Pass<'a>, Vec<Step>) {
        let Local { info, settings, authority, draining, lease } = local;
        let server = Server::new(info);
        let mut steps = Vec::new();
        if authority.may_act() && self.readonly_clients.must_drop(info, now) {
            steps.push(Step::DropWriters);
        }
        let replicas_in_step = server.replicas_in_step().count();
        // Record the offset now, as a crash could come while the survey waits for that replica.
        let earlier = self.latest.as_ref().map_or(0, |latest| latest.shape.replicas_in_step);
        if authority.keeps_records() && server.is_primary() && replicas_in_step < earlier {
            steps.push(Step::record_written(&server));
        }
        if self.latest.as_ref().is_some_and(|latest| !latest.shape.server.is_primary()) {
            self.replica_at = Some(now);
        }
        let is_zero = server.priority == Some(0) && server.synced;
        self.priority_zero_since = is_zero.then(|| self.priority_zero_since.unwrap_or(now));
        let (server, group) = (server.without_counters(), settings.group.clone());
        let shape = Shape { server, replicas_in_step, group, authority, draining, lease };
        if self.latest.as_ref().is_none_or(|latest| latest.shape != shape) {
            self.changed_at = Some(now);
        }
        (Pass { state: self, settings, shape, began: now, has_lock: false, changes: 0 }, steps)
    }
}

impl Pass<'_> {
    pub fn wants_lock(&self) -> bool {
        self.state.wants_lock && self.shape.authority.may_act()
    }

    /// The Sentinels that must still name this primary for `rest` to reuse the last result.
    pub fn witnesses(&self) -> Option<&(Endpoint, Vec<Endpoint>)> {
        self.holding()?.witnesses.as_ref()
    }

    /// The previous result, if it is still valid. This saves a settled group the survey.
    pub fn rest(&mut self) -> Option<ReconcileResult> {
        let assessment = self.holding()?.assessment.clone();
        self.state.confirmed_at =
            (assessment.confirmed_role == Some(Role::Primary)).then_some(self.began);
        let is_idle =
            self.shape.server.link_up && !self.state.readonly_clients.is_watching(self.began);
        let again_in = if is_idle { PERIOD_AS_SETTLED_REPLICA } else { PERIOD };
        Some(ReconcileResult { assessment, again_in })
    }

    fn holding(&self) -> Option<&Latest> {
        let holds = |it: &&Latest| self.began - it.at < it.holds_for && it.shape == self.shape;
        self.state.latest.as_ref().filter(holds)
    }

    fn period(&self, at_rest: bool, now: Instant) -> Duration {
        let in_change = self.state.changed_at.is_some_and(|at| now - at < CHANGE_LASTS);
        if in_change && !at_rest { PERIOD_IN_CHANGE } else { PERIOD }
    }

    /// Keeps the primary role for half of `down-after` without a Sentinel majority. Sentinel cannot
    /// replace the primary that soon.
    fn ride_out_silence(&mut self, survey: &Survey, assessment: &mut RoleAssessment, now: Instant) {
        let confirmed_at = &mut self.state.confirmed_at;
        if assessment.confirmed_role == Some(Role::Primary) {
            *confirmed_at = Some(self.began);
            return;
        }
        let down_after =
            survey.sentinels.latest().map_or(self.settings.sentinel.down_after, |m| m.down_after);
        let merely_silent = fence::sentinels_are_merely_silent(survey);
        *confirmed_at = confirmed_at.filter(|at| merely_silent && now - *at < down_after / 2);
        if confirmed_at.is_some() {
            assessment.confirmed_role = Some(Role::Primary);
        }
    }

    /// The changes to take now, and whether there is, or will shortly be, something to do.
    fn changes(&mut self, survey: &Survey, now: Instant) -> Result<(Vec<Step>, bool), Problem> {
        let authority = self.shape.authority;
        if let Some(record) = survey.my_switchover().filter(|_| authority.may_act()) {
            self.state.wants_lock = true;
            return Ok((
                if self.has_lock { resume(survey, record)? } else { Vec::new() },
                self.has_lock,
            ));
        }
        if !authority.may_repair() {
            let steps =
                if authority.may_override() { failover::end_bar(survey) } else { Vec::new() };
            let busy = !steps.is_empty();
            return Ok((steps, busy));
        }
        let zero_for = self.state.priority_zero_since.map(|since| now - since).unwrap_or_default();
        let mut steps = failover::unbar(survey, zero_for, self.settings.sentinel.down_after);
        steps.extend(failover::release(survey));
        let repair = repair::topology(survey);
        self.state.wants_lock = !steps.is_empty() || !repair.is_empty();
        if self.has_persisted(survey, &repair, now) {
            steps.extend(repair);
        }
        steps.retain(|_| self.has_lock);
        if !steps.is_empty() {
            self.state.repair.end();
        }
        Ok((steps, self.state.wants_lock))
    }

    fn has_persisted(&mut self, survey: &Survey, repair: &[Step], now: Instant) -> bool {
        let called_for = self.state.repair.see(repair.iter().map(Step::to_string).collect(), now);
        let named = survey.sentinels.latest().and_then(|monitor| survey.find(&monitor.primary));
        let adopting = matches!(repair, [Step::RecordSwitchover(_)])
            && named.is_some_and(|n| n.server().is_some());
        let stalled = matches!(repair, [Step::AskFailover { .. }]);
        called_for >= if adopting || stalled { ADOPT_AFTER } else { REPAIR_AFTER }
    }
}

impl Machine for Pass<'_> {
    type Seen = Survey;
    type Step = Step;
    type Verdict = ReconcileResult;

    fn haste(&self, now: Instant) -> Haste {
        let is_new = self.state.replica_at.is_some_and(|at| now - at < HURRY_FOR);
        let awaits_role = self.shape.server.is_primary() && self.state.confirmed_at.is_none();
        if is_new && awaits_role { Haste::Immediate } else { Haste::Some }
    }

    fn decide(
        &mut self,
        seen: Result<Survey>,
        Tick { now, .. }: Tick,
    ) -> Result<Decision<Step, ReconcileResult>> {
        self.state.latest = None;
        let (survey, authority) = (&seen?, self.shape.authority);
        let mut assessment = assessment::judge(survey, authority.auto_join);
        self.ride_out_silence(survey, &mut assessment, now);

        let mut steps =
            if authority.keeps_records() { repair::records(survey) } else { Vec::new() };
        let wanted_lock = mem::take(&mut self.state.wants_lock);
        let (changes, busy) = self.changes(survey, now).unwrap_or_else(|stuck| {
            assessment.troubles.push(stuck);
            (Vec::new(), false)
        });
        let witnesses = witnesses(survey).filter(|_| !survey.discovered);
        let needs_witnesses =
            survey.me.is_primary() && !survey.sentinels.0.is_empty() && !survey.discovered;
        let report = assessment.replication.as_ref();
        let at_rest = steps.is_empty()
            && !busy
            && report.is_some_and(|it| it.primary.is_some() && it.handover_to.is_none())
            && (witnesses.is_some() || !needs_witnesses);
        let ahead = survey.me.server().filter(|_| lacks_a_replica(survey));
        steps.extend(ahead.filter(|_| authority.keeps_records()).map(Step::record_written));
        self.changes = changes.len();
        steps.extend(changes);

        let troubled = !assessment.troubles.is_empty()
            || ahead.is_some()
            || survey.sentinels.monitors().any(|monitor| monitor.held)
            || (self.shape.server.priority == Some(0) && survey.me.wanted_priority() > 0);
        let places = survey.members().map(Node::placement);
        assessment.troubles.extend(on_one_node(places).filter(|_| survey.me.is_primary()));
        let holds_for = match (at_rest, troubled) {
            (false, _) => Duration::ZERO,
            (true, true) => SURVEY_WHEN_TROUBLED,
            (true, false) => SURVEY_WHEN_SETTLED,
        };
        let again_in = match (self.state.wants_lock && !wanted_lock, busy) {
            (true, _) => Duration::ZERO,
            (false, true) => PERIOD_IN_CHANGE,
            (false, false) => self.period(at_rest, now),
        };
        let (at, shape) = (self.began, self.shape.clone());
        self.state.latest =
            Some(Latest { at, shape, assessment: assessment.clone(), holds_for, witnesses });
        Ok(Decision::end(ReconcileResult { assessment, again_in }).after(steps))
    }

    /// A volume that cannot be written does not keep a second primary from stepping down.
    fn recover(
        &mut self,
        _: &Step,
        error: Error,
        rest: &mut Decision<Step, ReconcileResult>,
        tick: Tick,
    ) -> Result<()> {
        // A failed record skips the remaining records, and a failed change the remaining changes.
        rest.steps.drain(..rest.steps.len().checked_sub(self.changes).unwrap_or(rest.steps.len()));
        self.state.latest.iter_mut().for_each(|latest| latest.holds_for = Duration::ZERO);
        if let Then::End(result) = &mut rest.then {
            let trouble =
                Problem::from_error(&error, Cause::RepairFailed, "the agent keeps trying");
            result.assessment.troubles.retain(|known| known.cause != trouble.cause);
            result.assessment.troubles.push(trouble);
            result.again_in = self.period(false, tick.now);
        }
        Ok(())
    }
}

/// The next step of an interrupted switchover. No caller waits for it any more, so it is finished
/// if the primary has already moved, and otherwise rolled back.
fn resume(survey: &Survey, record: &SwitchoverRecord) -> Result<Vec<Step>, Problem> {
    let interrupted =
        Problem::new(Cause::Cancelled, "the switchover was interrupted", "ask for it again");
    match switchover::next(survey, record, Some(&interrupted)) {
        Next::Do(steps) | Next::Finish(steps) => Ok(steps),
        Next::Unwind(steps, problem) => {
            tracing::warn!(cause = problem.cause.as_str(), "{problem}");
            Ok(steps)
        }
        Next::Wait(problem) if record.age(survey.at) > STUCK_AFTER => Err(problem),
        Next::Wait(_) => Ok(Vec::new()),
    }
}

/// Whether this member is a primary that some member is not in step with.
fn lacks_a_replica(survey: &Survey) -> bool {
    let Some(server) = survey.me.server().filter(|server| server.is_primary()) else {
        return false;
    };
    let mut others = survey.members().filter(|node| !survey.is_me(node));
    others.any(|node| !server.replicas_in_step().any(|replica| node.is(&replica.endpoint)))
}

fn witnesses(survey: &Survey) -> Option<(Endpoint, Vec<Endpoint>)> {
    let SentinelConsensus::Names { primary, .. } = survey.consensus() else { return None };
    let views = &survey.sentinels;
    let naming =
        views.0.iter().filter(|view| view.monitor().is_some_and(|m| m.primary == *primary));
    let majority: Vec<_> =
        naming.take(views.majority()).map(|view| view.sentinel.clone()).collect();
    let is_mine = survey.me.is_primary() && survey.me.is(primary);
    (is_mine && majority.len() == views.majority()).then(|| (primary.clone(), majority))
}
