//! Runs the topology's reconciler, and publishes its assessment of this server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tokio::sync::{Notify, watch};

use super::actions::Actions;
use super::plan::clock_step;
use super::plan::verdict::{RETRY_AFTER, Verdicts};
use super::topology;
use crate::data::{self, aof_gap};
use crate::health::monitor::{HealthMonitor, set_if_changed};
use crate::model::{
    Authority, Cause, Info, Problem, ReconcileResult, RoleAssessment, Snapshot, Topology,
};
use crate::pod::PodContext;
use crate::store::clock;
use crate::{backup, cluster};

const PASS_DEADLINE: Duration = Duration::from_secs(60);
/// An observation this recent is the one that woke the loop, so it is reused.
const SAME_LOOK: Duration = Duration::from_millis(5);

pub async fn run(
    mut pods: watch::Receiver<PodContext>,
    monitor: &HealthMonitor,
    actions: &Actions,
    lease_changes: &Notify,
    nudges: &Notify,
    assessments: watch::Sender<Arc<RoleAssessment>>,
) {
    let group = topology::Reconciler::new(pods.borrow().settings.topology);
    let (files, aof, users_restored_in) = Default::default();
    let mut reconciler = Reconciler { files, aof, group, users_restored_in };
    let mut shapes = monitor.shapes();
    let mut ledger = actions.changes();
    let mut verdicts = Verdicts::new(Instant::now());
    loop {
        shapes.mark_unchanged();
        ledger.mark_unchanged();
        let pod = pods.borrow_and_update().clone();
        redate_state(&pod).await;
        // Anyone may nudge, so a nudge waits for the next pass.
        if nudges.notified().now_or_never().is_some() {
            reconciler.group.nudge(&pod);
        }
        let observation = monitor.for_task(SAME_LOOK).await;
        monitor.note_reconciler(false);
        let mut again_in = Duration::from_secs(10);
        if let Some(info) = observation.snapshot.info().filter(|info| !info.loading()) {
            let earlier = assessments.borrow().clone();
            let pass = reconciler.reconcile(&pod, &observation.snapshot, actions).await;
            let assessment;
            ReconcileResult { assessment, again_in } =
                verdicts.after(pass, &earlier, info.run_id(), Instant::now());
            for trouble in &assessment.troubles {
                if !earlier.troubles.iter().any(|known| known.cause == trouble.cause) {
                    tracing::warn!(cause = trouble.cause.as_str(), "{trouble}");
                }
            }
            let verdict = |s: &RoleAssessment| {
                (s.run_id.clone(), s.confirmed_role, s.unfit.clone(), s.awaits_operator)
            };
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
            if let Err(error) = Box::pin(cluster::while_loading(&pod, info, pod.authority())).await
            {
                tracing::debug!("{error:#}");
            }
        }
        pod.dialer.sweep();
        tokio::select! {
            () = tokio::time::sleep(again_in) => {}
            Ok(()) = shapes.changed() => {}
            Ok(()) = pods.changed() => {}
            Ok(()) = ledger.changed() => {}
            () = lease_changes.notified() => {}
        }
    }
}

struct Reconciler {
    files: data::AofRetirement,
    aof: aof_gap::AofRepair,
    group: topology::Reconciler,
    /// The run of the server that has been given the users of a restored backup.
    users_restored_in: String,
}

impl Reconciler {
    async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        actions: &Actions,
    ) -> Result<ReconcileResult> {
        let _turn = actions.unasked_turn().await;
        let authority = Authority { action_running: actions.running(), ..pod.authority() };
        let run_id = snapshot.info().map_or("", Info::run_id);
        let both = async {
            let files = self.files.reconcile(pod, snapshot, authority).await;
            if self.users_restored_in != run_id && authority.may_override() {
                Box::pin(backup::users::apply_restored(pod)).await?;
                self.users_restored_in = run_id.to_owned();
            }
            let mut pass = self.group.reconcile(pod, snapshot, authority).await?;
            let trouble = files.err().map(|error| {
                Problem::from_error(&error, Cause::DataFiles, "the agent keeps trying")
            });
            pass.assessment.troubles.extend(trouble);
            if let Some(info) = snapshot.info() {
                pass.assessment
                    .troubles
                    .extend(self.aof.reconcile(pod, info, authority.may_act()).await);
            }
            Ok(pass)
        };
        let pass = tokio::time::timeout(PASS_DEADLINE, both);
        pass.await.with_context(|| format!("checking the group took over {PASS_DEADLINE:?}"))?
    }
}

/// Corrects the state file's times if the clock was set back. The pass reports an unusable file.
async fn redate_state(pod: &PodContext) {
    if pod.state.peek().is_ok_and(|state| clock_step::is_ahead(&state, clock::now()))
        && pod.state.change(|state| clock_step::redate(state, clock::now())).await.is_ok()
    {
        tracing::warn!("the clock is behind the times in the state file; their waits begin again");
    }
}
