//! Runs the topology's reconciler, and publishes its verdict on this server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::actions::Actions;
use super::plan::clock_step;
use super::topology;
use crate::cluster;
use crate::data::{self, aof_gap};
use crate::health::monitor::{HealthMonitor, set_if_changed};
use crate::model::assessment::RoleAssessment;
use crate::model::cause::Cause;
use crate::model::pass::ReconcileResult;
use crate::model::problem::Problem;
use crate::model::settings::Topology;
use crate::model::snapshot::Snapshot;
use crate::pod::PodContext;
use crate::store::clock;

const PASS_DEADLINE: Duration = Duration::from_secs(60);
/// A look this young is the one that woke the loop.
const SAME_LOOK: Duration = Duration::from_millis(5);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long a role stays confirmed while no pass succeeds.
const TRUST_FOR: Duration = Duration::from_secs(10);

pub async fn run(
    mut pods: watch::Receiver<PodContext>,
    monitor: &HealthMonitor,
    actions: &Actions,
    assessments: watch::Sender<Arc<RoleAssessment>>,
) {
    let mut reconciler = Reconciler::default();
    let mut shapes = monitor.shapes();
    let mut ledger = actions.changes();
    let mut last_success = Instant::now();
    loop {
        shapes.mark_unchanged();
        ledger.mark_unchanged();
        let pod = pods.borrow_and_update().clone();
        redate_state(&pod);
        let observation = monitor.for_task(SAME_LOOK).await;
        monitor.note_reconciler(false);
        let mut again_in = Duration::from_secs(10);
        if let Some(info) = observation.snapshot.info().filter(|info| !info.loading()) {
            let earlier = assessments.borrow().clone();
            let assessment = match reconciler.reconcile(&pod, &observation.snapshot, actions).await
            {
                Ok(pass) => {
                    (last_success, again_in) = (Instant::now(), pass.again_in);
                    RoleAssessment { run_id: info.run_id().to_owned(), ..pass.assessment }
                }
                Err(error) => {
                    again_in = RETRY_AFTER;
                    after_failure(&earlier, info.run_id(), &error, last_success.elapsed())
                }
            };
            for trouble in &assessment.troubles {
                if !earlier.troubles.iter().any(|known| known.cause == trouble.cause) {
                    tracing::warn!(cause = trouble.cause.as_str(), "{trouble}");
                }
            }
            let verdict =
                |s: &RoleAssessment| (s.run_id.clone(), s.confirmed_role, s.unfit.clone());
            let health_changes = verdict(&assessment) != verdict(&earlier);
            set_if_changed(&assessments, Arc::new(assessment));
            monitor.note_reconciler(true);
            if health_changes {
                monitor.invalidate();
            }
        }
        if let Some(info) = observation.snapshot.info().filter(|info| info.loading())
            && pod.settings.topology == Topology::Cluster
        {
            again_in = RETRY_AFTER;
            if let Err(error) = Box::pin(cluster::while_loading(&pod, info)).await {
                tracing::debug!("{error:#}");
            }
        }
        pod.dialer.sweep();
        tokio::select! {
            () = tokio::time::sleep(again_in) => {}
            Ok(()) = shapes.changed() => {}
            Ok(()) = pods.changed() => {}
            Ok(()) = ledger.changed() => {}
        }
    }
}

#[derive(Default)]
struct Reconciler {
    files: data::AofRetirement,
    aof: aof_gap::AofRepair,
    group: topology::Reconciler,
}

impl Reconciler {
    async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        actions: &Actions,
    ) -> Result<ReconcileResult> {
        let _turn = actions.unasked_turn().await;
        let may_act = pod.run_dir.managed() && !actions.running() && !is_paused(pod);
        let both = async {
            let files = self.files.reconcile(pod, snapshot, may_act).await;
            let mut pass = self.group.reconcile(pod, snapshot, may_act).await?;
            let trouble = files.err().map(|error| {
                Problem::from_error(&error, Cause::DataFiles, "the agent keeps trying")
            });
            pass.assessment.troubles.extend(trouble);
            if let Some(info) = snapshot.info() {
                pass.assessment.troubles.extend(self.aof.reconcile(pod, info, may_act).await);
            }
            Ok(pass)
        };
        let pass = tokio::time::timeout(PASS_DEADLINE, both);
        pass.await.with_context(|| format!("checking the group took over {PASS_DEADLINE:?}"))?
    }
}

/// A pass reports a state file that cannot be used.
fn redate_state(pod: &PodContext) {
    if pod.state.peek().is_ok_and(|state| clock_step::is_ahead(&state, clock::now()))
        && pod.state.update(|state| clock_step::redate(state, clock::now())).is_ok()
    {
        tracing::warn!("the clock is behind the times in the state file; their waits begin again");
    }
}

/// A state file that cannot be read may hold a pause.
pub fn is_paused(pod: &PodContext) -> bool {
    pod.state.peek().map_or(true, |state| state.pause_at(clock::now()).is_some())
}

/// One failed pass takes no healthy server out of its Service.
fn after_failure(
    earlier: &RoleAssessment,
    run_id: &str,
    error: &anyhow::Error,
    failing_for: Duration,
) -> RoleAssessment {
    let problem = Problem::from_error(
        error,
        Cause::ReconcileFailed,
        "the agent keeps trying; if it lasts, correct what the message names",
    );
    if earlier.run_id != run_id {
        return RoleAssessment {
            run_id: run_id.to_owned(),
            unfit: Some(problem),
            ..RoleAssessment::default()
        };
    }
    let mut assessment = earlier.clone();
    assessment.confirmed_role = assessment.confirmed_role.filter(|_| failing_for < TRUST_FOR);
    assessment.troubles.retain(|trouble| trouble.cause != problem.cause);
    assessment.troubles.push(problem);
    assessment
}
