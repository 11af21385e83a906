//! Confirms this member's role, keeps its records, and mends its place in the group.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::act::apply;
use super::model::{SentinelConsensus, Server, Step, Survey};
use super::observe::{Surveyor, still_named};
use super::plan::{assessment, failover, repair};
use super::readonly_clients::ReadonlyClients;
use super::{records, switchover};
use crate::model::address::Endpoint;
use crate::model::assessment::RoleAssessment;
use crate::model::cause::Cause;
use crate::model::info::{Info, Role};
use crate::model::pass::ReconcileResult;
use crate::model::problem::Problem;
use crate::model::settings::Group;
use crate::model::snapshot::Snapshot;
use crate::pod::PodContext;
use crate::pod::streak::StableFor;
use crate::store::run_dir::Mark;

const PERIOD: Duration = Duration::from_secs(1);
/// Nothing waits on a settled replica, and a change of its role or link starts a pass at once.
const PERIOD_AS_SETTLED_REPLICA: Duration = Duration::from_secs(3);
const PERIOD_IN_CHANGE: Duration = Duration::from_millis(200);
/// A change of role or upstream is followed closely for this long.
const CHANGE_LASTS: Duration = Duration::from_secs(10);
const SURVEY_WHEN_SETTLED: Duration = Duration::from_secs(30);
const SURVEY_WHEN_TROUBLED: Duration = Duration::from_secs(3);
/// A survey is not one instant, so a repair must be called for twice, this far apart.
const REPAIR_AFTER: Duration = Duration::from_millis(500);
/// The agent that began a switchover may be a `drain` that no status shows, and the Sentinels need
/// a moment to start a failover by themselves.
const ADOPT_AFTER: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Reconciler {
    latest: Option<Latest>,
    changed_at: Option<Instant>,
    /// When the look that last confirmed this primary began.
    confirmed_at: Option<Instant>,
    priority_zero_since: Option<Instant>,
    repair: StableFor<Vec<String>>,
    readonly_clients: ReadonlyClients,
    surveyor: Surveyor,
}

/// The latest survey's verdict. It holds for as long as nothing that it rests on changes.
struct Latest {
    at: Instant,
    shape: Shape,
    assessment: RoleAssessment,
    /// How long it holds. Zero while anything is left to do or to wait for.
    holds_for: Duration,
    /// For a primary: its name, and a majority of the Sentinels that gave it.
    witnesses: Option<(Endpoint, Vec<Endpoint>)>,
}

#[derive(PartialEq)]
struct Shape {
    /// Without what changes at every write.
    server: Server,
    replicas_in_step: usize,
    group: Group,
    may_act: bool,
    draining: bool,
}

impl Reconciler {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        may_act: bool,
    ) -> Result<ReconcileResult> {
        let began = Instant::now();
        let info = snapshot.info().context("the server does not answer")?;
        let shape = Shape::new(pod, info, may_act);
        self.track(&shape, began);
        if may_act
            && pod.settings.group.auto_join
            && let Err(error) = self.readonly_clients.reconcile(pod, info).await
        {
            tracing::warn!("{error:#}");
        }
        if let Some(assessment) = self.still_standing(pod, &shape).await {
            self.confirmed_at = (assessment.confirmed_role == Some(Role::Primary)).then_some(began);
            let is_idle = info.link_up() && !self.readonly_clients.is_watching();
            let again_in = if is_idle { PERIOD_AS_SETTLED_REPLICA } else { PERIOD };
            return Ok(ReconcileResult { assessment, again_in });
        }
        // The survey would wait for the replica that has just gone, and a crash could come first.
        let lost_a_replica = self.latest.take().is_some_and(|latest| {
            shape.server.is_primary() && shape.replicas_in_step < latest.shape.replicas_in_step
        });
        if lost_a_replica
            && records::are_kept(pod)
            && let Err(error) = records::keep_position(pod, &Server::new(info))
        {
            tracing::warn!("{error:#}");
        }

        let survey = self.surveyor.survey(pod).await?;
        let mut assessment = assessment::judge(&survey, pod.settings.group.auto_join);
        // Before the verdict is given, so a primary's epoch is on the volume before it gets traffic.
        let recorded = records::keep(pod, &survey).await;
        let acted = self.act(pod, &survey, may_act).await;
        let (idle, busy) =
            (matches!((&recorded, &acted), (Ok(false), Ok(false))), matches!(acted, Ok(true)));
        let failures = [recorded.err(), acted.err()].into_iter().flatten();
        let cure = "the agent keeps trying";
        assessment
            .troubles
            .extend(failures.map(|it| Problem::from_error(&it, Cause::RepairFailed, cure)));
        self.ride_out_silence(pod, &survey, &mut assessment, began);

        let witnesses = witnesses(&survey);
        let needs_witnesses = survey.me.is_primary() && !survey.sentinels.0.is_empty();
        let report = assessment.replication.as_ref();
        let at_rest = idle
            && report.is_some_and(|it| it.primary.is_some() && it.handover_to.is_none())
            && (witnesses.is_some() || !needs_witnesses);
        let troubled = !assessment.troubles.is_empty()
            || records::lacks_a_replica(&survey)
            || survey.sentinels.monitors().any(|monitor| monitor.held)
            || (shape.server.priority == Some(0) && survey.me.wanted_priority() > 0);
        let holds_for = match (at_rest, troubled) {
            (false, _) => Duration::ZERO,
            (true, true) => SURVEY_WHEN_TROUBLED,
            (true, false) => SURVEY_WHEN_SETTLED,
        };
        let in_change = self.changed_at.is_some_and(|at| at.elapsed() < CHANGE_LASTS);
        let again_in = if busy || (in_change && !at_rest) { PERIOD_IN_CHANGE } else { PERIOD };
        self.latest =
            Some(Latest { at: began, shape, assessment: assessment.clone(), holds_for, witnesses });
        Ok(ReconcileResult { assessment, again_in })
    }

    fn track(&mut self, shape: &Shape, now: Instant) {
        if self.latest.as_ref().is_none_or(|latest| latest.shape != *shape) {
            self.changed_at = Some(now);
        }
        let zero = shape.server.priority == Some(0) && shape.server.synced;
        self.priority_zero_since = zero.then(|| self.priority_zero_since.unwrap_or(now));
    }

    /// Spares a settled group the survey.
    async fn still_standing(&self, pod: &PodContext, shape: &Shape) -> Option<RoleAssessment> {
        let holds =
            |latest: &&Latest| latest.at.elapsed() < latest.holds_for && latest.shape == *shape;
        let latest = self.latest.as_ref().filter(holds)?;
        if let Some((name, sentinels)) = &latest.witnesses
            && !still_named(pod, sentinels, name).await
        {
            return None;
        }
        Some(latest.assessment.clone())
    }

    /// Sentinel replaces a primary only after `down-after`, so a shorter silence changes nothing.
    fn ride_out_silence(
        &mut self,
        pod: &PodContext,
        survey: &Survey,
        assessment: &mut RoleAssessment,
        began: Instant,
    ) {
        if assessment.confirmed_role == Some(Role::Primary) {
            self.confirmed_at = Some(began);
            return;
        }
        let down_after =
            survey.sentinels.latest().map_or(pod.settings.sentinel.down_after, |m| m.down_after);
        let merely_silent = survey.me.is_primary()
            && survey.consensus() == SentinelConsensus::Unknown
            && survey.sentinels.monitors().all(|monitor| survey.me.is(&monitor.primary));
        self.confirmed_at =
            self.confirmed_at.filter(|at| merely_silent && at.elapsed() < down_after / 2);
        if self.confirmed_at.is_some() {
            assessment.confirmed_role = Some(Role::Primary);
        }
    }

    /// Whether there was, or will shortly be, something to do.
    async fn act(&mut self, pod: &PodContext, survey: &Survey, may_act: bool) -> Result<bool> {
        if may_act && survey.my_switchover().is_some() {
            return switchover::resume(pod, &mut self.surveyor).await;
        }
        if !may_act || !pod.settings.group.auto_join {
            let steps = failover::end_bar(survey);
            // `status` looks without a sidecar, and changes nothing.
            if !pod.state.is_read_only() {
                apply(pod, &steps).await?;
            }
            return Ok(!steps.is_empty());
        }
        let zero_for = self.priority_zero_since.map(|since| since.elapsed()).unwrap_or_default();
        let mut steps = failover::unbar(survey, zero_for, pod.settings.sentinel.down_after);
        steps.extend(failover::release(survey));
        let repair = repair::topology(survey);
        let pending = !repair.is_empty();
        if self.has_persisted(survey, &repair) {
            steps.extend(repair);
        }
        if !steps.is_empty()
            && let Some(_lock) = pod.run_dir.try_lock_action()?
        {
            self.repair.end();
            apply(pod, &steps).await?;
        }
        Ok(pending || !steps.is_empty())
    }

    fn has_persisted(&mut self, survey: &Survey, repair: &[Step]) -> bool {
        let called_for = self.repair.see(repair.iter().map(Step::to_string).collect());
        let named = survey.sentinels.latest().and_then(|monitor| survey.find(&monitor.primary));
        let adopting = matches!(repair, [Step::RecordSwitchover(_)])
            && named.is_some_and(|n| n.server().is_some());
        let stalled = matches!(repair, [Step::AskFailover { .. }]);
        called_for >= if adopting || stalled { ADOPT_AFTER } else { REPAIR_AFTER }
    }
}

impl Shape {
    fn new(pod: &PodContext, info: &Info, may_act: bool) -> Self {
        let server = Server::new(info);
        Self {
            replicas_in_step: server.replicas_in_step().count(),
            server: Server { keys: 0, offset: 0, replicas: Vec::new(), ..server },
            group: pod.settings.group.clone(),
            may_act,
            draining: pod.run_dir.has(Mark::Draining),
        }
    }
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
