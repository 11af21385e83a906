//! Notices that slots should move: a new shard, an open slot, an order from a peer.
//!
//! At rest it reads only this server's own report, and asks no peer anything.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Notify, watch};

use super::actions::Actions;
use crate::cluster::slots::checks;
use crate::cluster::slots::migration_users::MigrationUsers;
use crate::cluster::slots::plan::view::View;
use crate::cluster::slots::plan::watch::{Due, Watch, has_reason};
use crate::model::state::State;
use crate::model::state::slot_moves::{SlotState, Stuck};
use crate::model::{
    Authority, Backoff, Cause, Problem, Request, RoleAssessment, Schedule, Topology,
};
use crate::pod::PodContext;
use crate::store::run_dir::Mark;

const WHILE_DUE: Schedule = Schedule::millis(250, 1.2, 5000);
const AT_REST: Duration = Duration::from_secs(5);
/// Anyone may call `/v1/nudge`, so this limits the cost of a flood of calls.
const LEAST_GAP: Duration = Duration::from_millis(50);

pub async fn keep_balanced(
    pods: watch::Receiver<PodContext>,
    mut assessments: watch::Receiver<Arc<RoleAssessment>>,
    actions: Arc<Actions>,
    notifications: Arc<Notify>,
) {
    if pods.borrow().settings.topology != Topology::Cluster {
        return;
    }
    let mut watcher = Watch::default();
    let (mut backoff, mut notified) = (Backoff::default(), false);
    let (mut migration_users, mut may_have_users) = (MigrationUsers::default(), true);
    loop {
        let pod = pods.borrow().clone();
        let report = assessments.borrow_and_update().cluster.clone().unwrap_or_default();
        let is_free = || {
            Authority { action_running: actions.running(), ..pod.authority() }.may_act()
                && !pod.run_dir.has(Mark::Draining)
        };
        // While a cluster forms, every future replica looks like a new shard.
        let calls_for_survey = |state: Arc<State>| {
            has_reason(pod.settings.group.auto_join && state.cluster.formed, &report, &state.slots)
        };
        let due = notified || pod.state.peek().is_ok_and(calls_for_survey);
        may_have_users |= due;
        // Skip the cleanup during an action, as this agent's own migration may still need its user.
        if may_have_users && pod.run_dir.managed() && !actions.running() {
            may_have_users = migration_users.sweep(&pod).await.unwrap_or(true);
        }
        if !due {
            (watcher, backoff) = Default::default();
        } else if is_free() {
            notified = check(&mut watcher, &pod, &actions).await.unwrap_or_else(|error| {
                tracing::debug!("cannot check the slots: {error:#}");
                false
            });
            tokio::time::sleep(LEAST_GAP).await;
        }

        tokio::select! {
            () = tokio::time::sleep(if due { backoff.next(WHILE_DUE) } else { AT_REST }) => {}
            Ok(()) = assessments.changed(), if !due => {}
            () = notifications.notified() => (backoff, notified) = (Backoff::default(), true),
        }
    }
}

/// True if it should check again even though this server's own report gives no reason to.
async fn check(watch: &mut Watch, pod: &PodContext, actions: &Actions) -> Result<bool> {
    let mut view = View::take(pod).await?;
    let mut stuck = None;
    if let Some(ordered) = watch.welcome(&view, Instant::now()) {
        stuck = checks::objection(pod, &view, &ordered).await.unwrap_or_else(|error| {
            Some(Problem::from_error(&error, Cause::MoveFailed, "the agent keeps trying"))
        });
        if stuck.is_none() {
            view.record(pod, |persisted| *persisted = ordered).await?;
        }
    }
    match watch.next(&view, Instant::now()) {
        Due::CloseOrder => view.record(pod, SlotState::close_order).await?,
        Due::Notify(nodes) => view.notify_peers(pod, &nodes).await,
        Due::Report(problem) => stuck = problem,
        Due::Nothing => return Ok(false),
        due @ (Due::Move | Due::MoveLater) => {
            if due == Due::Move {
                actions.submit_unasked(Request::MoveSlots {});
            }
            return Ok(pod.settings.group.auto_join);
        }
    }
    view.note_stuck(pod, stuck.map(Stuck::waiting)).await?;
    Ok(false)
}
