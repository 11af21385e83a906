//! Holds `launch` back until the server may start.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::data::{self, set_aside};
use crate::model::cause::Cause;
use crate::model::directive::Directive;
use crate::model::launch::{LaunchRecord, Phase, Verdict};
use crate::model::problem::Problem;
use crate::model::settings::Settings;
use crate::model::version::ServerVersion;
use crate::pod::PodContext;
use crate::secrets::{self, rotation};
use crate::settings::live::adopt;
use crate::settings::{self, Flags};
use crate::sidecar::topology;
use crate::store::clock;
use crate::store::run_dir::Mark;

const FIRST_PERIOD: Duration = Duration::from_millis(50);
const LONGEST_PERIOD: Duration = Duration::from_millis(500);
const PASS_DEADLINE: Duration = Duration::from_secs(60);
/// How often a waiting gate reads the peers and the secrets again.
const REFRESH: Duration = Duration::from_secs(2);

pub enum Opened {
    /// Start, with these lines last.
    Start(Vec<Directive>),
    /// The container was told to stop.
    Interrupted,
}

/// The wait has no end of its own: giving up would only start it again. Each pass has a deadline,
/// and the reason is in the record, for `status`.
pub async fn wait(
    flags: &Flags,
    settings: &Settings,
    version: ServerVersion,
    record: &mut LaunchRecord,
) -> Result<Opened> {
    // As process 1 of a container, a signal with no handler is ignored.
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        biased;
        _ = terminate.recv() => Ok(Opened::Interrupted),
        _ = interrupt.recv() => Ok(Opened::Interrupted),
        lines = until_open(flags, settings, version, record) => lines.map(Opened::Start),
    }
}

async fn until_open(
    flags: &Flags,
    settings: &Settings,
    version: ServerVersion,
    record: &mut LaunchRecord,
) -> Result<Vec<Directive>> {
    let mut pod = secrets::open_pod(settings.clone());
    let run_dir = pod.run_dir.clone();
    run_dir.clear(Mark::Draining)?;
    run_dir.clear(Mark::Restart)?;
    run_dir.clear_permit()?;
    run_dir.end_silence();
    record.began = clock::now();
    rotation::before_start(&pod).await;
    let mut gate = Gate::default();
    let (mut period, mut refreshed) = (FIRST_PERIOD, Instant::now());
    loop {
        let before = record.clone();
        let verdict =
            tokio::time::timeout(PASS_DEADLINE, gate.reconcile(&pod, version, record)).await;
        let problem = match verdict.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(Verdict::Start(lines) | Verdict::StartEmpty(_, lines)) => {
                record.problem = None;
                run_dir.write_launch_record(record)?;
                run_dir.clear_permit()?;
                return Ok(lines);
            }
            Ok(Verdict::Refuse(problem)) => return Err(problem.into()),
            Ok(Verdict::Wait(problem)) => problem,
            Err(error) => Problem::from_error(&error, Cause::GateError, "the gate keeps trying"),
        };
        if record.problem.as_ref().map(|known| &known.cause) != Some(&problem.cause) {
            tracing::warn!(cause = problem.cause.as_str(), "the server waits: {problem}");
            period = FIRST_PERIOD;
        }
        if record.phase != Phase::Gated {
            (record.phase, record.since) = (Phase::Gated, clock::now());
        }
        record.problem = Some(problem);
        if *record != before {
            run_dir.write_launch_record(record)?;
        }
        tokio::time::sleep(period).await;
        period = LONGEST_PERIOD.min(period.mul_f32(1.2));
        if refreshed.elapsed() >= REFRESH {
            (pod, refreshed) = (refresh(flags, pod), Instant::now());
        }
    }
}

/// What the gate waits for may be a member or a Secret that has yet to reach this pod.
fn refresh(flags: &Flags, pod: PodContext) -> PodContext {
    let asked = settings::load(flags).map(|loaded| adopt(&pod.settings, &loaded.settings));
    let settings = asked.unwrap_or_else(|_| (*pod.settings).clone());
    match secrets::stage_for_start(&settings, &pod.run_dir) {
        Ok(start) if start.access != *pod.dialer.access() => {
            PodContext::new(settings, start.access)
        }
        _ => PodContext { settings: settings.into(), ..pod },
    }
}

#[derive(Default)]
struct Gate {
    files: data::DataFileCheck,
    group: topology::Gate,
}

impl Gate {
    async fn reconcile(
        &mut self,
        pod: &PodContext,
        version: ServerVersion,
        record: &mut LaunchRecord,
    ) -> Result<Verdict> {
        if let Some(aside) = pod.state.replace_if_damaged()? {
            let aside = aside.display();
            tracing::warn!(cause = "state_file", "the state file is damaged; moved it to {aside}");
        }
        let data = Some(self.files.inspect(pod, version)?);
        if record.data != data {
            // The gates of the peers wait for this, whatever this one decides.
            record.data = data;
            pod.run_dir.write_launch_record(record)?;
        }
        match self.group.reconcile(pod, record).await? {
            Verdict::Start(lines) => self.files.prepare(pod, version, lines).await,
            Verdict::StartEmpty(why, lines) => {
                set_aside::move_files(pod, &why).map_err(data::unusable)?;
                record.data = Some(self.files.inspect(pod, version)?);
                self.files.prepare(pod, version, lines).await
            }
            verdict => Ok(verdict),
        }
    }
}
