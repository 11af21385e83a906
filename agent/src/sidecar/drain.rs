//! Drains a pod: marks it as draining, hands its role over, and stops the server if asked.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::topology;
use crate::data::aof_gap;
use crate::model::{Cause, FaultKind, Outcome, Problem, Topology};
use crate::pod::access::PodAccess;
use crate::pod::progress::Progress;
use crate::pod::{PodContext, full_server, shutdown};
use crate::replication;
use crate::store::lock::Lock;
use crate::store::run_dir::Mark;

const MAX_STOP_RESERVE: Duration = Duration::from_secs(20);
/// How long past its deadline a handover may take to wind up.
const DEADLINE_GRACE: Duration = Duration::from_secs(5);

/// Until kube-proxy has moved the primary Service, a connection to a pod that has gone would hang.
const SERVICE_MOVES: Duration = Duration::from_secs(2);

/// Time for the hook to return, and for the kubelet's own SIGTERM to do the job.
const AFTER_THE_HOOK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    No,
    Now,
    /// The caller must arrange for `stop_later` to run.
    Later,
}

/// Whether this process ends with the server, as a hook in the server's own container does.
pub fn runs_in_server_container(pod: &PodContext) -> bool {
    let of_init = std::fs::read_link("/proc/1/cwd").ok();
    pod.run_dir.launch_running()
        && !pod.run_dir.has(Mark::Supervised)
        && std::process::id() != 1
        && of_init
            .is_some_and(|dir| pod.settings.data_dir.canonicalize().is_ok_and(|data| data == dir))
}

pub async fn stop_later(pod: &PodContext) -> Result<(), Problem> {
    tokio::time::sleep(AFTER_THE_HOOK).await;
    shutdown::stop(pod, Instant::now() + pod.settings.agent.drain_timeout, &Progress::default())
        .await
}

/// Ends within `drain_timeout`. It needs no sidecar.
pub async fn drain(pod: &PodContext, stop: Stop, progress: &Progress) -> Result<Outcome> {
    let timeout = pod.settings.agent.drain_timeout;
    let deadline = Instant::now() + timeout;
    let reserve =
        (if stop == Stop::No { DEADLINE_GRACE } else { MAX_STOP_RESERVE }).min(timeout / 3);
    pod.run_dir.create()?;
    // A second drain waits for the first, and then finds little left to do.
    let _draining = await_lock(|| pod.run_dir.try_lock_drain(), deadline - reserve).await?;
    pod.run_dir.set(Mark::Draining)?;
    full_server::await_room(pod, deadline - reserve).await;
    save_users(pod).await;
    let was_in_service = is_labelled_primary(pod).await;
    let handed_over = Outcome::of(hand_over(pod, deadline - reserve, progress).await);
    if was_in_service && !is_labelled_primary(pod).await {
        tokio::time::sleep(SERVICE_MOVES.min(reserve / 2)).await;
    }
    if let Outcome::Refused(why) | Outcome::Failed(why) = &handed_over {
        tracing::warn!(cause = why.cause.as_str(), "nothing was handed over: {why}");
    }
    hold_failover(pod, deadline).await;
    let gap = match pod.run_dir.managed() {
        true => aof_gap::repair_by(pod, deadline - reserve, progress).await,
        false => None,
    };
    let handed_over = match (handed_over, gap) {
        (Outcome::Done(_) | Outcome::Refused(_), Some(gap)) => Outcome::Failed(gap),
        (outcome, _) => outcome,
    };
    if stop == Stop::No {
        return Ok(handed_over);
    }
    // The pod terminates either way, and a clean shutdown saves data that a kill would lose.
    let mut server = "the server is about to stop";
    if stop == Stop::Now {
        shutdown::stop(pod, deadline, progress).await?;
        server = "the server has stopped";
    }
    Ok(match handed_over {
        Outcome::Done(message) => Outcome::Done(format!("{message}; {server}")),
        Outcome::Refused(why) => {
            Outcome::Done(format!("{server} with no handover: {}", why.detail))
        }
        Outcome::Failed(why) => {
            Outcome::Failed(Problem { detail: format!("{server}, but {}", why.detail), ..why })
        }
    })
}

async fn is_labelled_primary(pod: &PodContext) -> bool {
    pod.settings.topology == Topology::Replication
        && pod.settings.agent.role_label.is_some()
        && pod.info(None, "replication").await.is_ok_and(|info| info.primary().is_none())
}

/// Blocks failover to a lagging replica, even with no handover. A cluster does so in `hand_over`.
async fn hold_failover(pod: &PodContext, deadline: Instant) {
    if pod.settings.topology == Topology::Replication {
        let hold = tokio::time::timeout_at(
            deadline.into(),
            replication::hold_failover(pod, pod.authority()),
        );
        if let Err(error) = hold.await.context("`drain_timeout` has passed").flatten() {
            tracing::warn!("cannot keep a replica that is behind from being elected: {error:#}");
        }
    }
}

/// Users created at run time exist only in memory until `ACL SAVE`.
async fn save_users(pod: &PodContext) {
    if pod.settings.auth.acl_store.is_some()
        && let Err(fault) =
            async { pod.local().await?.run(redis::cmd("ACL").arg("SAVE")).await }.await
    {
        tracing::warn!("cannot save the ACL users: {fault}");
    }
}

async fn hand_over(pod: &PodContext, deadline: Instant, progress: &Progress) -> Result<Outcome> {
    let excuse = match async { pod.local().await?.info("persistence").await }.await {
        Err(fault) if fault.kind == FaultKind::Closed => Some("no server is running"),
        Ok(info) if info.loading() => Some("a loading server has no role to hand over"),
        _ => None,
    };
    if let Some(excuse) = excuse {
        tracing::warn!("nothing was handed over: {excuse}");
        return Ok(Outcome::Done(excuse.into()));
    }
    let late = |what: &str| {
        Problem::new(
            Cause::DrainTimeout,
            format!("{what} within `drain_timeout`"),
            "raise it, and the pod's grace period with it",
        )
    };
    let Some(_lock) = await_lock(|| pod.run_dir.try_lock_action(), deadline).await? else {
        return Ok(Outcome::Failed(late("the running action did not stop")));
    };
    let handover = tokio::time::timeout_at(
        (deadline + DEADLINE_GRACE).into(),
        topology::hand_over(pod, deadline, progress),
    );
    handover.await.map_err(|_| late("the handover did not end"))?
}

/// `None` if the lock is still held at the deadline.
pub async fn await_lock(
    try_take: impl Fn() -> io::Result<Option<Lock>>,
    deadline: Instant,
) -> io::Result<Option<Lock>> {
    loop {
        match try_take()? {
            None if Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            taken => return Ok(taken),
        }
    }
}
