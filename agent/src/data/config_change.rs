//! Before the start gate, adapts the data files to a changed config, or finds out why they cannot
//! be loaded. Otherwise the server would ignore them and start empty, or crash-loop.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::files::Depth;
use super::plan::config_change as plan;
use super::plan::files::describe;
use super::{files as data_files, layout, set_aside, unusable};
use crate::conf::line::Line;
use crate::conf::owned;
use crate::model::data_files::{Aof, DataFiles, Layout, Source, StartedWith, Volume};
use crate::model::{Directive, Problem, Topology};
use crate::pod::PodContext;
use crate::server::binary::Binary;
use crate::server::offline::Offline;
use crate::store::files;

/// The file in `run_dir` that tells the start gate why the data cannot be loaded.
const FINDING: &str = "unloadable.json";
/// A rewrite fails for lack of room or memory, which may pass.
const REWRITE_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Finding {
    /// Identifies the data files, so that the finding no longer applies after a repair or restore.
    files: (String, u64),
    problem: Problem,
}

/// Why a test load of these files failed, if one did.
pub(super) fn finding(pod: &PodContext, data: &DataFiles) -> Option<Problem> {
    let Finding { files, problem } = pod.run_dir.read_json(FINDING)?;
    (data.source != Source::Nothing && files == identity(data)).then_some(problem)
}

fn identity(data: &DataFiles) -> (String, u64) {
    (data.fingerprint.clone(), data.written_at)
}

/// Records the config under which the server is about to write its data files.
pub fn note_start(pod: &PodContext, lines: &[Line]) -> Result<(), Problem> {
    if pod.settings.topology == Topology::Sentinel {
        return Ok(());
    }
    let now = plan::started_with(lines, &layout(pod), pod.settings.topology);
    pod.state.update(|state| state.data.started_with = Some(now))
}

/// `lines` are the whole config. Returns how soon to retry if the start gate is still waiting.
pub async fn carry_over(
    pod: &PodContext,
    binary: &Binary,
    lines: &[Line],
) -> Result<Option<Duration>> {
    files::remove_if_present(&pod.run_dir.join(FINDING))?;
    // The gate reports a state file or a data file that cannot be read, and waits for it.
    let persisted = pod.state.read().ok().filter(|_| pod.settings.topology != Topology::Sentinel);
    let Some(persisted) = persisted.map(|state| state.data) else { return Ok(None) };
    let (dir, layout) = (&pod.settings.data_dir, layout(pod));
    let now = plan::started_with(lines, &layout, pod.settings.topology);
    let unknown = || StartedWith { renamed: [].into(), keeps_nothing: false, ..now.clone() };
    let before = persisted.started_with.clone().unwrap_or_else(unknown);
    follow_names(pod, &before, &layout)?;

    let died_loading = persisted.loading_since.is_some();
    let may_not_replay = plan::may_not_replay(&before, &now, died_loading);
    let must_load = died_loading || plan::is_narrowed(&before, &now);
    let is_dispensable = before.keeps_nothing && now.keeps_nothing;
    if !may_not_replay && !must_load && !is_dispensable {
        return Ok(None);
    }
    let read = |depth| {
        let volume = data_files::read(dir, &layout, depth)?;
        std::io::Result::Ok((describe(&volume, &layout, &persisted, binary.version), volume))
    };
    let Ok((data, volume)) = read(if may_not_replay { Depth::Whole } else { Depth::Quick }) else {
        return Ok(None);
    };
    let files = Files { pod, binary, lines, layout: &layout, source: data.source, volume: &volume };
    let (mut problem, mut again_in) = (data.damage.clone(), None);
    let aof = files.aof().filter(|_| problem.is_none());
    let rewrite = aof.and_then(|aof| plan::rewrite(&aof.stored, &before, &now, lines));
    if let Some(rewrite) = &rewrite {
        tracing::info!("{}; rewriting the AOF before the start", rewrite.because);
        if let Err(why) = files.run(&rewrite.lines, Offline::rewrite_aof).await? {
            let reason = plan::failed_load(&why.log, &before, &now, lines);
            again_in = reason.is_none().then_some(REWRITE_AGAIN_AFTER);
            let reason = reason.map_or(why.error, |reason| reason.detail);
            problem = Some(plan::failed_rewrite(rewrite, &reason));
        }
    }
    let is_moving_databases = aof.is_some_and(|aof| aof.stored.highest_database >= now.databases);
    if problem.is_none() && data.source != Source::Nothing && (must_load || is_moving_databases) {
        tracing::info!("checking that the server can load the data files");
        if let Err(why) = files.run(&plan::as_configured(&now, lines), Offline::load).await? {
            problem = plan::failed_load(&why.log, &before, &now, lines);
        }
    }
    match problem {
        Some(why) if is_dispensable => {
            let cure = "this config keeps nothing on disk, so the server starts without them";
            set_aside::move_files(pod, &Problem { cure: cure.into(), ..why })
                .await
                .map_err(unusable)?;
        }
        // The gate finds damage by itself.
        Some(problem) if data.damage.is_none() => {
            let files = identity(&read(Depth::Quick).map_err(unusable)?.0);
            pod.run_dir.write_json(FINDING, &Finding { files, problem })?;
        }
        _ => {}
    }
    Ok(again_in)
}

fn follow_names(pod: &PodContext, before: &StartedWith, layout: &Layout) -> Result<(), Problem> {
    let renamed = data_files::follow_names(&pod.settings.data_dir, before, layout);
    let renamed = renamed.map_err(unusable)?;
    if renamed.is_empty() {
        return Ok(());
    }
    tracing::info!("the config has new names for the data files; renamed {}", renamed.join(", "));
    let Layout { rdb_name, aof_name, aof_dir, .. } = layout.clone();
    let names = StartedWith { rdb_name, aof_name, aof_dir, ..before.clone() };
    pod.state.update(|state| state.data.started_with = Some(names))
}

/// The files that the start would load.
struct Files<'a> {
    pod: &'a PodContext,
    binary: &'a Binary,
    lines: &'a [Line],
    layout: &'a Layout,
    source: Source,
    volume: &'a Volume,
}

struct Failure {
    error: String,
    log: String,
}

impl Files<'_> {
    fn aof(&self) -> Option<&Aof> {
        self.volume.aof.as_ref().filter(|_| self.source == Source::Aof)
    }

    /// Starts a server on them with `more` lines, and has it do `work`.
    async fn run(
        &self,
        more: &[Directive],
        work: impl AsyncFnOnce(&mut Offline) -> Result<()>,
    ) -> Result<Result<(), Failure>> {
        let (dir, layout) = (&self.pod.settings.data_dir, self.layout);
        let mut lines = plan::for_loading(self.lines);
        lines.extend_from_slice(more);
        lines.extend([owned::path("dir", dir), Directive::set("dbfilename", &layout.rdb_name)]);
        if let Some(aof) = self.aof() {
            lines.push(Directive::set("appendonly", "yes"));
            lines.push(Directive::set("appendfilename", &aof.file_name));
            let own_dir = self.lines.iter().rfind(|line| line.name() == "appenddirname");
            lines.extend(own_dir.map(|line| line.directive.clone()));
        }
        let mut server = Offline::start(self.binary, &self.pod.run_dir.join("load"), lines)?;
        let outcome = work(&mut server).await;
        let failure = |error| Failure { error: format!("{error:#}"), log: server.log() };
        let outcome = outcome.map_err(failure);
        drop(server);
        // Start gates compare copies by modification time, and this run added no new data.
        if let Some(aof) = self.aof() {
            data_files::backdate_aof(dir, layout, aof.stored.modified).map_err(unusable)?;
        }
        Ok(outcome)
    }
}
