//! Carries out one admitted action.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

use super::Actions;
use super::ledger::{Running, busy};
use crate::backup::{self, Backups};
use crate::cluster::slots;
use crate::health::monitor::HealthMonitor;
use crate::model::state::Pause;
use crate::model::{
    ActionState, Cause, LaunchRecord, Outcome, Permit, Phase, Problem, Request, Topology,
};
use crate::pod::PodContext;
use crate::pod::drive::wait_until;
use crate::pod::progress::Progress;
use crate::settings;
use crate::sidecar::drain::{self, Stop};
use crate::sidecar::reload::Reloads;
use crate::sidecar::topology;
use crate::store::clock;
use crate::store::run_dir::Mark;

/// Long enough for a step of the reconciler.
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const GATE_TIMEOUT: Duration = Duration::from_secs(30);
const UNREADY_TIMEOUT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Performer {
    pub pod: watch::Receiver<PodContext>,
    pub monitor: Arc<HealthMonitor>,
    pub reloads: Arc<Reloads>,
    pub backups: Arc<Backups>,
    pub bad_settings: Option<Problem>,
}

impl Performer {
    pub(super) async fn perform(&self, actions: &Actions, action: &Running) -> Result<Outcome> {
        let Running { request, progress, .. } = action;
        if let Some(problem) = &self.bad_settings {
            return Ok(Outcome::Refused(problem.clone()));
        }
        let mut pod = self.pod.borrow().clone();
        if let Some(peers) = request.peers() {
            match settings::with_peers(&pod.settings, peers) {
                Ok(settings) => pod.settings = Arc::new(settings),
                Err(mistakes) => {
                    return Ok(Outcome::Refused(Problem::new(
                        Cause::BadRequest,
                        mistakes.to_string(),
                        "correct the list of peers",
                    )));
                }
            }
        }
        let group = &pod.settings.group;
        let is_sentinel = pod.settings.topology == Topology::Sentinel;
        if let Err(problem) =
            request.check_names(if is_sentinel { &group.sentinels } else { &group.peers })
        {
            return Ok(Outcome::Refused(problem));
        }
        match request {
            Request::Reload {} => Ok(self.reloads.force().await),
            Request::Cancel {} => cancel(&pod, actions).await,
            Request::Pause { seconds } => pause(&pod, actions, *seconds).await,
            Request::Resume {} => resume(&pod).await,
            Request::Backup { scheduled_for } => {
                Ok(Box::pin(backup::take(&pod, &self.backups, *scheduled_for, progress)).await)
            }
            Request::Drain { stop } => {
                drain::drain(&pod, if *stop { Stop::Now } else { Stop::No }, progress).await
            }
            Request::Promote { accept_data_loss } if at_gate(&pod) => {
                open_gate(&pod, Permit { accept_data_loss: *accept_data_loss }, progress).await
            }
            _ if !request.changes_topology() => topology::perform(&pod, request, progress).await,
            _ => {
                let outcome = change_topology(&pod, request, progress).await?;
                let is_own_leave =
                    matches!(request, Request::Leave { member: None, shard: None, .. });
                if is_own_leave && matches!(outcome, Outcome::Done(_)) {
                    self.await_unready(&pod).await;
                }
                Ok(outcome)
            }
        }
    }

    /// Waits for the pod to turn unready, since the caller may probe right after `leave`.
    async fn await_unready(&self, pod: &PodContext) {
        let deadline = Instant::now() + UNREADY_TIMEOUT;
        let is_unready = async || self.monitor.for_probe().await.health.not_ready.is_some();
        if pod.settings.topology != Topology::Sentinel {
            wait_until(deadline, POLL, is_unready).await;
        }
    }
}

async fn change_topology(
    pod: &PodContext,
    request: &Request,
    progress: &Progress,
) -> Result<Outcome> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    match drain::await_lock(|| pod.run_dir.try_lock_action(), deadline).await? {
        Some(_lock) => topology::perform(pod, request, progress).await,
        None => Ok(Outcome::Refused(busy("a drain or a repair"))),
    }
}

async fn cancel(pod: &PodContext, actions: &Actions) -> Result<Outcome> {
    // Cancel the order first, or the agents would resume the interrupted slot migration.
    let called_off = Box::pin(slots::call_off(pod)).await?;
    let running = actions.ledger.borrow().cancellable().cloned();
    Ok(match stop(actions, running).await {
        Outcome::Done(_) if called_off => Box::pin(slots::await_closed(pod)).await?,
        outcome => outcome,
    })
}

async fn stop(actions: &Actions, running: Option<Running>) -> Outcome {
    let Some(running) = running else { return Outcome::Done("no action is running".into()) };
    let name = running.request.name();
    running.progress.cancel();
    match actions.await_end(&running.id, STOP_TIMEOUT).await {
        Some(record) if record.state == ActionState::Running => Outcome::Failed(Problem::new(
            Cause::StillRunning,
            format!("`{name}` has reached no safe point to stop at within {STOP_TIMEOUT:?}"),
            "it stops at the next one; watch it in `redis-agent status`",
        )),
        _ => Outcome::Done(format!("`{name}` has ended")),
    }
}

async fn pause(pod: &PodContext, actions: &Actions, seconds: Option<u64>) -> Result<Outcome> {
    let since = clock::now();
    let until = seconds.map(|seconds| since + Duration::from_secs(seconds));
    pod.state
        .change(move |state| state.pause = Some(Pause { since, until, ..Pause::default() }))
        .await?;
    // A pass that began before the pause may still take a step.
    drop(actions.unasked_turn().await);
    let unasked = actions.ledger.borrow().unasked();
    for running in unasked {
        if let still_running @ Outcome::Failed(_) = stop(actions, Some(running)).await {
            return Ok(still_running);
        }
    }
    let end = until.map_or_else(|| "`resume`".into(), |until| until.to_string());
    Ok(Outcome::Done(format!("paused until {end}")))
}

async fn resume(pod: &PodContext) -> Result<Outcome> {
    if pod.run_dir.drain_running() {
        return Ok(Outcome::Refused(busy("a drain")));
    }
    let was_draining = pod.run_dir.has(Mark::Draining);
    pod.run_dir.clear(Mark::Draining)?;
    let was_paused = pod.state.peek()?.pause.is_some();
    pod.state.change(|state| state.pause = None).await?;
    let said = match was_paused || was_draining {
        true => "resumed",
        false => "nothing to do: not paused or draining",
    };
    Ok(Outcome::Done(said.into()))
}

fn at_gate(pod: &PodContext) -> bool {
    pod.run_dir.launch_running()
        && pod.run_dir.launch_record().is_some_and(|record| record.phase == Phase::Gated)
}

/// Lets a waiting start gate pass. An unused permit is removed, so it cannot affect a later start.
async fn open_gate(pod: &PodContext, permit: Permit, progress: &Progress) -> Result<Outcome> {
    // Only the replication gate can prove that a start loses no data, and not with damaged files.
    if let Some(LaunchRecord { problem: Some(problem), data, .. }) = pod.run_dir.launch_record()
        && !permit.accept_data_loss
        && (pod.settings.topology != Topology::Replication
            || data.is_none_or(|data| data.damage.is_some()))
    {
        return Ok(Outcome::Refused(problem));
    }
    pod.run_dir.leave_permit(permit)?;
    progress.note("allowing the waiting server to start");
    let is_over =
        async || !at_gate(pod) || pod.run_dir.permit().is_none() || progress.should_stop();
    wait_until(Instant::now() + GATE_TIMEOUT, POLL, is_over).await;
    pod.run_dir.clear_permit()?;
    Ok(match pod.run_dir.launch_record().and_then(|record| record.problem) {
        Some(problem) => Outcome::Refused(problem),
        None => Outcome::Done("the server has stopped waiting, and is starting".into()),
    })
}
