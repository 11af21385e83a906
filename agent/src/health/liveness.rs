//! Tells a busy server from a hung one while it does not answer, with or without the sidecar.

use std::time::Duration;

use super::local::event_loop_runs;
use super::process;
use crate::client::stream::within;
use crate::model::silence::{ActivitySigns, LastAnswer};
use crate::model::{FaultKind, Problem, ServerState};
use crate::pod::PodContext;
use crate::store::clock;

/// The kubelet counts a probe that outlasts its own timeout as failed.
const TIMEOUT: Duration = Duration::from_secs(3);

/// What the sidecar remembers from one observation to the next.
#[derive(Default)]
pub struct Watch {
    signs: ActivitySigns,
    silent: bool,
}

impl Watch {
    pub fn see(&mut self, pod: &PodContext, server: &ServerState) -> ActivitySigns {
        let was_silent = std::mem::take(&mut self.silent);
        match server {
            ServerState::Silent(length) => {
                self.silent = true;
                self.signs.note(*length, process::cpu(&pod.run_dir));
                if !was_silent {
                    // If this write fails, `probe live` still judges by the process's CPU use.
                    pod.run_dir.write_last_answer(&self.signs.last_answer).ok();
                }
            }
            ServerState::Answering(info) => {
                self.signs = ActivitySigns::after(LastAnswer::new(info))
            }
            ServerState::Down => self.signs = ActivitySigns::default(),
            _ => self.signs = ActivitySigns::after(self.signs.last_answer),
        }
        self.signs
    }
}

/// Each call waits only briefly, so the time without a reply is added up across calls in `run_dir`.
/// Any reply in between, to this probe or to the sidecar, resets it.
pub async fn check(pod: &PodContext) -> Result<String, Problem> {
    let (run_dir, limit) = (&pod.run_dir, pod.settings.agent.live_timeout);
    let began = clock::monotonic();
    let mut first = ActivitySigns::default();
    first.note(Duration::ZERO, process::cpu(run_dir));
    let result = within(TIMEOUT.min(limit), event_loop_runs(pod)).await;
    let Err(FaultKind::Silent(_)) = result else {
        run_dir.end_silence();
        return Ok(result.map_or_else(
            |fault| format!("the probe passes, as only a hung server fails it: the server {fault}"),
            |()| "live".into(),
        ));
    };
    let (since, mut signs) =
        run_dir.silence().filter(|(since, _)| *since <= began).unwrap_or((began, first));
    let silence = clock::monotonic().saturating_sub(since);
    signs.last_answer = run_dir.last_answer().unwrap_or_default();
    signs.note(silence, process::cpu(run_dir));
    if let Err(error) = run_dir.create().and_then(|()| run_dir.write_silence(since, signs)) {
        tracing::warn!("cannot record the silence: {error}");
    }
    let seconds = silence.as_secs();
    match signs.dead_after(silence, limit) {
        Some(problem) => Err(problem),
        None if silence >= limit => Ok(format!(
            "the probe passes: the server has not answered for {seconds} s, but it is busy working"
        )),
        None => Ok(format!(
            "the probe passes: the server has not answered for {seconds} s, and the timeout is {} s",
            limit.as_secs()
        )),
    }
}
