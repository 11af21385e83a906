//! Holds `launch` back until the server may start.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

use super::origin::Origin;
use crate::backup::restore::Target;
use crate::data::{self, set_aside};
use crate::model::{
    Backoff, Cause, Directive, LaunchRecord, Phase, Problem, Schedule, ServerVersion, Settings,
    Verdict,
};
use crate::pod::PodContext;
use crate::secrets::{self, rotation};
use crate::settings::live::adopt;
use crate::settings::{self, Flags};
use crate::sidecar::topology;
use crate::store::clock;
use crate::store::run_dir::Mark;

pub const BETWEEN_PASSES: Schedule = Schedule::millis(50, 1.2, 500);
const PASS_DEADLINE: Duration = Duration::from_secs(60);
/// How often a waiting gate reads the peers and the secrets again.
const REFRESH: Duration = Duration::from_secs(2);

pub enum Opened {
    /// Start the server, with these lines appended to its config.
    Start(Vec<Directive>),
    /// The container was told to stop.
    Interrupted,
}

/// Waits with no overall timeout, because a restarted container would only wait again. Each pass
/// has a timeout, and the reason for waiting goes into the record for `status`.
pub async fn wait(
    flags: &Flags,
    settings: &Settings,
    target: Target<'_>,
    record: &mut LaunchRecord,
) -> Result<Opened> {
    // PID 1 of a container ignores any signal for which it has no handler.
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        biased;
        _ = terminate.recv() => Ok(Opened::Interrupted),
        _ = interrupt.recv() => Ok(Opened::Interrupted),
        lines = until_open(flags, settings, target, record) => lines.map(Opened::Start),
    }
}

async fn until_open(
    flags: &Flags,
    settings: &Settings,
    target: Target<'_>,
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
    let group = topology::Gate::new(settings.topology);
    let mut gate = Gate { origin: Origin::default(), files: Default::default(), group };
    let (mut backoff, mut refreshed) = (Backoff::default(), Instant::now());
    loop {
        let before = record.clone();
        let problem = match gate.pass(&pod, target, record).await {
            Ok(Verdict::Start(lines) | Verdict::StartEmpty(_, lines)) => {
                record.problem = None;
                run_dir.write_launch_record(record)?;
                run_dir.clear_permit()?;
                return Ok(lines);
            }
            Ok(Verdict::Refuse(problem)) => return Err(problem.into()),
            Ok(Verdict::Wait(problem)) => problem,
            Err(error) => Problem::from_error(&error, Cause::GateError, "the agent keeps trying"),
        };
        if record.problem.as_ref().map(|known| &known.cause) != Some(&problem.cause) {
            tracing::warn!(cause = problem.cause.as_str(), "the server waits to start: {problem}");
            backoff = Backoff::default();
        }
        record.problem = Some(problem);
        if *record != before || record.phase != Phase::Gated {
            publish_wait(&pod, record)?;
        }
        tokio::time::sleep(backoff.next(BETWEEN_PASSES)).await;
        if refreshed.elapsed() >= REFRESH {
            (pod, refreshed) = (refresh(flags, pod), Instant::now());
        }
    }
}

pub(super) fn publish_wait(pod: &PodContext, record: &mut LaunchRecord) -> std::io::Result<()> {
    if record.phase != Phase::Gated {
        (record.phase, record.since) = (Phase::Gated, clock::now());
    }
    pod.run_dir.write_launch_record(record)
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

struct Gate {
    origin: Origin,
    files: data::DataFileCheck,
    group: topology::Gate,
}

impl Gate {
    async fn pass(
        &mut self,
        pod: &PodContext,
        target: Target<'_>,
        record: &mut LaunchRecord,
    ) -> Result<Verdict> {
        if let Some(aside) = pod.state.replace_if_damaged()? {
            let aside = aside.display();
            tracing::warn!(cause = "state_file", "the state file is damaged; moved it to {aside}");
        }
        // A restore may take hours, and has deadlines of its own.
        if let Some(problem) =
            Box::pin(self.origin.pass(pod, &mut self.files, target, record)).await?
        {
            return Ok(Verdict::Wait(problem));
        }
        let reconcile = self.reconcile(pod, target.binary.version, record);
        let verdict = tokio::time::timeout(PASS_DEADLINE, reconcile).await;
        let verdict = verdict.map_err(|_| {
            anyhow!("checking the data files and the other members took over {PASS_DEADLINE:?}")
        })??;
        if matches!(verdict, Verdict::Start(_) | Verdict::StartEmpty(..)) {
            Origin::close(pod, record)?;
        }
        Ok(verdict)
    }

    async fn reconcile(
        &mut self,
        pod: &PodContext,
        version: ServerVersion,
        record: &mut LaunchRecord,
    ) -> Result<Verdict> {
        let data = Some(self.files.inspect(pod, version)?);
        if record.data != data {
            // Publish this at once, as the peers' gates wait for it whatever this one decides.
            record.data = data;
            pod.run_dir.write_launch_record(record)?;
        }
        match self.group.reconcile(pod, record).await? {
            Verdict::Start(lines) => self.files.prepare(pod, version, lines).await,
            Verdict::StartEmpty(why, lines) => {
                set_aside::move_files(pod, &why).await.map_err(data::unusable)?;
                record.data = Some(self.files.inspect(pod, version)?);
                self.files.prepare(pod, version, lines).await
            }
            verdict => Ok(verdict),
        }
    }
}
