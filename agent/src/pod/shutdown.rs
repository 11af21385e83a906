//! Shuts the server down cleanly, and waits until it has stopped.

use std::time::{Duration, Instant};

use super::PodContext;
use super::progress::Progress;
use crate::client::Link;
use crate::model::{Capability, Cause, Fault, FaultKind, Phase, Problem};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Well under any `down-after`, as a paused primary looks dead to Sentinel.
const CATCH_UP: Duration = Duration::from_secs(1);

/// A server refuses to stop while it writes its first AOF, runs a script or cannot save, and it
/// does not remember the request. So this asks until the deadline. It never forces: that would
/// drop data that exists only in memory.
pub async fn stop(pod: &PodContext, deadline: Instant, progress: &Progress) -> Result<(), Problem> {
    progress.note("stopping the server");
    loop {
        let fault = match request_stop(pod, deadline).await {
            Err(fault) if fault.kind == FaultKind::Closed && !server_exists(pod) => return Ok(()),
            result => result.err(),
        };
        if fault.as_ref().is_some_and(Fault::is_full) {
            super::full_server::terminate(pod).await;
        }
        let hopeless = fault.as_ref().is_some_and(|fault| {
            fault.says("unknown command") || fault.says("NOPERM") || fault.kind == FaultKind::Auth
        });
        if hopeless || Instant::now() >= deadline {
            let why = fault.map_or_else(|| "it is still running".into(), |fault| fault.to_string());
            return Err(Problem::new(
                Cause::StopRefused,
                format!("the server did not stop: {why}"),
                "read its log for the reason",
            ));
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// The process can exist with no open socket, while it starts or exits.
fn server_exists(pod: &PodContext) -> bool {
    pod.run_dir.launch_running()
        && pod.run_dir.launch_record().is_some_and(|record| record.phase == Phase::Started)
}

async fn request_stop(pod: &PodContext, deadline: Instant) -> Result<(), Fault> {
    let server = pod.local().await?;
    let info = server.info("default").await?;
    let waits_by_itself =
        info.version().is_some_and(|version| version.has(Capability::ShutdownWaitsForReplicas));
    if !waits_by_itself && !info.replicas().is_empty() {
        let_replicas_catch_up(&server).await?;
    }
    let remaining = deadline.saturating_duration_since(Instant::now()).max(RETRY_AFTER);
    server.with_deadline(remaining).run(&redis::cmd("SHUTDOWN")).await
}

async fn let_replicas_catch_up(server: &Link) -> Result<(), Fault> {
    server.pause_writes(2 * CATCH_UP).await?;
    let deadline = Instant::now() + CATCH_UP;
    loop {
        let info = server.info("replication").await?;
        let caught_up = info
            .replicas()
            .iter()
            .all(|replica| !replica.online || replica.offset >= info.offset());
        if caught_up || Instant::now() >= deadline {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
