//! Liveness without the sidecar.

use std::time::Duration;

use super::Pod;
use super::local::event_loop_runs;
use crate::client::FaultKind;
use crate::client::stream::within;
use crate::model::problem::Problem;
use crate::plan::health::dead_after;
use crate::store::clock;

/// The kubelet counts a probe that outlasts its own timeout as failed.
const PATIENCE: Duration = Duration::from_secs(3);

/// One call waits only briefly, so silence adds up over calls, in `run_dir`. Any reply in
/// between, to this or to the sidecar, starts the count again.
pub async fn check(pod: &Pod) -> Result<String, Problem> {
    let (run_dir, limit) = (&pod.run_dir, pod.wanted.agent.live_timeout);
    let began = clock::now();
    let result = within(PATIENCE.min(limit), event_loop_runs(pod)).await;
    let Err(FaultKind::Silent(_)) = result else {
        run_dir.end_silence();
        return Ok(result.map_or_else(
            |fault| format!("not proven dead: the server {fault}"),
            |()| "live".into(),
        ));
    };
    let since = run_dir.silent_since().unwrap_or(began).min(began);
    let silence = clock::now().since(since);
    if let Err(error) = run_dir.create().and_then(|()| run_dir.begin_silence(since)) {
        tracing::warn!("cannot record the silence: {error}");
    }
    dead_after(silence, limit).map_or_else(
        || {
            Ok(format!(
                "not proven dead: silent for {} s of {} s",
                silence.as_secs(),
                limit.as_secs()
            ))
        },
        Err,
    )
}
