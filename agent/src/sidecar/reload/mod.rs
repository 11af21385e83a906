//! Puts changed settings, secrets and config into force.

mod settings_file;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::sync::watch;

pub use self::settings_file::SettingsFile;
use crate::health::monitor::HealthMonitor;
use crate::live_config;
use crate::model::reload::{Reload, ReloadKind, ReloadOutcome};
use crate::model::status::config::ConfigReport;
use crate::model::status::secrets::SecretsReport;
use crate::model::{Cause, Outcome, Problem};
use crate::pod::PodContext;
use crate::secrets::rotation;
use crate::store::watch::FileHints;

/// Polling finds what the file watcher misses, such as a change behind a symlink.
const PERIOD: Duration = Duration::from_secs(5);
const FORCE_TIMEOUT: Duration = Duration::from_secs(120);

/// The state of the watched files after the latest pass.
#[derive(Clone, Default)]
pub struct Inputs {
    pub secrets: SecretsReport,
    pub config: ConfigReport,
    pub bad_settings: Option<Problem>,
    pub settings_pending: Option<Problem>,
    pub counts: BTreeMap<(ReloadKind, &'static str), u64>,
    /// The latest request that a pass has served, and what that pass applied.
    forced: (u64, Vec<String>),
}

#[derive(Default)]
pub struct Reloads {
    inputs: watch::Sender<Inputs>,
    requests: watch::Sender<u64>,
}

impl Inputs {
    /// Each input that is not in force because it is bad.
    pub fn failing(&self) -> impl Iterator<Item = &Problem> {
        self.bad_settings.iter().chain(self.secrets.failing.values()).chain(&self.config.failing)
    }

    /// Adds what is still pending, as the watcher usually applies a change before `reload` runs.
    fn standing_after(&self, applied: String) -> String {
        let mut pending = self.config.pending_restart.clone();
        pending.extend(self.settings_pending.as_ref().map(|_| "the changed settings".into()));
        let news = match applied.is_empty() {
            true => "nothing has changed since the agent last read the files".into(),
            false => applied,
        };
        let news = match pending.join(", ") {
            pending if news.contains(&pending) => news,
            pending => format!("{news}; a restart is needed for {pending}"),
        };
        self.config.overruled.iter().fold(news, |news, line| format!("{news}; {line}"))
    }
}

impl Reloads {
    pub fn inputs(&self) -> Inputs {
        self.inputs.borrow().clone()
    }

    /// Runs a pass now, even while paused, and says what it did.
    pub async fn force(&self) -> Outcome {
        self.requests.send_modify(|count| *count += 1);
        let request = *self.requests.borrow();
        let mut inputs = self.inputs.subscribe();
        let served = async {
            inputs.wait_for(|inputs| inputs.forced.0 >= request).await.map(|inputs| inputs.clone())
        };
        let Ok(Ok(inputs)) = tokio::time::timeout(FORCE_TIMEOUT, served).await else {
            let detail = format!("the pass over the files did not end within {FORCE_TIMEOUT:?}");
            return Outcome::Failed(Problem::new(
                Cause::ReloadStalled,
                detail,
                "look for a mount or a volume that hangs",
            ));
        };
        let applied = inputs.forced.1.join("; ");
        let mut failing = inputs.failing().cloned();
        let Some(mut problem) = failing.next() else {
            return Outcome::Done(inputs.standing_after(applied));
        };
        for other in failing {
            problem.cure = format!("{}. Also: {other}", problem.cure);
        }
        if applied.is_empty() {
            return Outcome::Refused(problem);
        }
        Outcome::Failed(Problem { detail: format!("{applied}; but {}", problem.detail), ..problem })
    }

    /// Returns when the sidecar has to start anew, for settings that it cannot adopt live.
    pub async fn run(
        &self,
        mut settings_file: SettingsFile,
        pods: watch::Sender<PodContext>,
        monitor: &HealthMonitor,
    ) {
        let mut hints = FileHints::start();
        let mut rotator = rotation::Rotator::default();
        let mut applier = live_config::Applier::default();
        let mut requests = self.requests.subscribe();
        let mut shapes = monitor.shapes();
        loop {
            let began = Instant::now();
            let request = *requests.borrow_and_update();
            shapes.mark_unchanged();
            let mut inputs = self.inputs();
            let forced = request > inputs.forced.0;
            let mut pod = pods.borrow().clone();
            let settings = &pod.settings;
            let mut files = rotation::watched(settings);
            files.extend(live_config::watched(settings).into_iter().chain(settings_file.path()));
            hints.watch(&files, &[&settings.data_dir, &settings.run_dir]);

            let change = settings_file.check(&pod, forced);
            if change.start_anew {
                return;
            }
            let mut reloads: Vec<Reload> = change.reload.into_iter().collect();
            if let Some(settings) = change.settings {
                pod = PodContext { settings: settings.into(), ..pod };
                pods.send_replace(pod.clone());
                monitor.invalidate();
            }
            (inputs.bad_settings, inputs.settings_pending) =
                (settings_file.bad(), settings_file.pending());

            let mut again_in = PERIOD;
            if settings_file.usable() {
                let observation = monitor.for_task(PERIOD).await;
                let may_change = forced || !pod.authority().paused;
                if forced {
                    rotator.hurry();
                }
                let rotation =
                    Box::pin(rotator.reconcile(&pod, &observation.snapshot, may_change)).await;
                if let Some(access) = rotation.access {
                    pod = pod.renewed(access);
                    pods.send_replace(pod.clone());
                    monitor.handshake_again();
                } else if !rotation.reloads.is_empty() {
                    monitor.handshake_again();
                }
                let applied =
                    Box::pin(applier.reconcile(&pod, &observation.snapshot, may_change)).await;
                reloads.extend(rotation.reloads.into_iter().chain(applied.reloads));
                (inputs.secrets, inputs.config) = (rotation.report, applied.report);
                again_in = rotation.again_in.map_or(PERIOD, |soon| soon.min(PERIOD));
            }
            let applied = record(reloads, &mut inputs.counts);
            if forced {
                inputs.forced = (request, applied);
            }
            self.inputs.send_replace(inputs);
            tracing::debug!("checked the watched files in {:?}", began.elapsed());
            tokio::select! {
                () = tokio::time::sleep(again_in) => {}
                () = hints.next() => {}
                Ok(()) = requests.changed() => {}
                Ok(()) = shapes.changed() => {}
            }
        }
    }
}

/// Logs and counts each reload, and returns the messages of those that were applied.
fn record(
    reloads: Vec<Reload>,
    counts: &mut BTreeMap<(ReloadKind, &'static str), u64>,
) -> Vec<String> {
    let mut applied = Vec::new();
    for Reload { kind, outcome } in reloads {
        let (name, result) = (kind.as_str(), outcome.as_str());
        *counts.entry((kind, result)).or_default() += 1;
        match outcome {
            ReloadOutcome::Applied(what) => {
                tracing::info!("{name}: {what}");
                applied.push(format!("{name}: {what}"));
            }
            ReloadOutcome::Refused(why) | ReloadOutcome::Failed(why) => {
                tracing::error!(cause = why.cause.as_str(), "{name} {result}: {why}");
            }
        }
    }
    applied
}
