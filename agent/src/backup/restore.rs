//! The part of the start gate that restores a backup into a new group.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use super::catalog::Found;
use super::plan::restore::{self, Next};
use super::plan::shares::{self, Capacity, Share};
use super::reshard::{FILE, Scratch};
use super::users;
use super::worker::{self, Job};
use crate::conf::line::Line;
use crate::conf::values;
use crate::data::{self, new_group, unusable};
use crate::model::backup::{BackupSettings, StoreUrl};
use crate::model::state::backup::{RestoreStage, RestoreState};
use crate::model::text::mebibytes;
use crate::model::{Amount, Backoff, Cause, LaunchRecord, Problem, Schedule};
use crate::pod::PodContext;
use crate::server::binary::Binary;
use crate::server::start_record;
use crate::store::files::{self, naming};

/// A snapshot is put together here, so that it appears whole or not at all.
const STAGING_DIR: &str = "temp-redis-agent-restore";
/// Each try may download the whole backup.
const RETRIES: Schedule = Schedule::millis(2_000, 2.0, 120_000);

/// The server that is about to start.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub binary: &'a Binary,
    pub lines: &'a [Line],
}

#[derive(Default)]
pub struct Restore {
    retry: Backoff,
    /// The latest failure, and the settings under which it happened.
    failure: Option<(Problem, BackupSettings)>,
}

impl Restore {
    /// One pass, for a volume that is new or holds an unfinished restore. Gives what to wait for.
    pub async fn pass(
        &mut self,
        pod: &PodContext,
        target: Target<'_>,
        record: &mut LaunchRecord,
    ) -> Result<Option<Problem>> {
        let settings = &pod.settings;
        let is_first = settings.data_members().first().is_some_and(|first| settings.is_own(first));
        loop {
            let (own, others) =
                (pod.state.peek()?.restore.clone(), new_group::ask_others(pod).await);
            let chosen =
                match restore::next(&settings.backup.restore, own.as_ref(), is_first, &others) {
                    Next::Start => return Ok(None),
                    Next::Wait(problem) => return Ok(Some(problem)),
                    Next::Choose => None,
                    Next::Load(chosen) => Some(chosen),
                };
            match &self.failure {
                Some((_, then)) if *then != settings.backup => *self = Self::default(),
                Some((problem, _)) if !self.retry.is_due(Instant::now()) => {
                    return Ok(Some(problem.clone()));
                }
                _ => {}
            }
            if let Err(error) = Box::pin(load(pod, target, chosen, record)).await {
                let problem =
                    Problem::from_error(&error, Cause::BackupFailed, "the gate keeps trying");
                self.retry.delay(RETRIES, Instant::now());
                self.failure = Some((problem.clone(), settings.backup.clone()));
                return Ok(Some(problem));
            }
        }
    }
}

async fn load(
    pod: &PodContext,
    target: Target<'_>,
    chosen: Option<Vec<StoreUrl>>,
    record: &mut LaunchRecord,
) -> Result<()> {
    let (settings, layout) = (&pod.settings, data::layout(pod));
    let (asked, dir) = (&settings.backup.restore, &settings.data_dir);
    let find = Job::Find { urls: chosen.unwrap_or_else(|| asked.clone()) };
    let found: Found = worker::run(settings, find, async |_| Ok(())).await?;
    let note = |stage| {
        let state = RestoreState {
            asked: asked.clone(),
            chosen: found.chosen.clone(),
            stage,
            ..Default::default()
        };
        pod.state.update(|it| it.restore = Some(state))
    };
    let staging = dir.join(STAGING_DIR);
    remove(&staging)?;
    let share = shares::share(&found.snapshots, settings);
    let maxmemory =
        start_record::value(&pod.run_dir, "maxmemory").and_then(|it| values::size(it.as_bytes()));
    share.check(&Capacity {
        version: target.binary.version,
        layout: &layout,
        maxmemory: maxmemory.filter(|bytes| *bytes > 0),
        memory_limit: record.memory_limit,
        free_bytes: files::free_bytes(dir),
    })?;
    note(RestoreStage::Chosen)?;
    let names: Vec<_> = found.chosen.iter().map(ToString::to_string).collect();
    tracing::info!("restoring {}", names.join(", "));

    // These can only be files without keys, or what an earlier try at a restore has left.
    data::files::set_aside(dir, &layout, true).map_err(unusable)?;
    files::remove_if_present(&users::restored_file(settings)).map_err(unusable)?;
    match found.users {
        Some(_) if settings.auth.acl_file.is_some() => {
            tracing::warn!(
                "the backup's users are left out, as `acl_file` is the one source of users"
            )
        }
        Some(file) => {
            let text: String =
                worker::run(settings, Job::FetchUsers { file }, async |_| Ok(())).await?;
            files::write_durable(&users::restored_file(settings), text.as_bytes())
                .map_err(unusable)?;
        }
        None => {}
    }
    if !share.snapshots.is_empty() {
        files::create_private_dir(&staging).map_err(unusable)?;
        let built = build(pod, target, &share, &staging, record).await;
        let place =
            || fs::rename(staging.join(FILE), dir.join(&layout.rdb_name)).map_err(naming(&staging));
        let placed = built.and_then(|()| Ok(place().map_err(unusable)?));
        remove(&staging)?;
        placed?;
    }
    // This also makes the rename durable, as it syncs the same directory.
    Ok(note(RestoreStage::Loaded)?)
}

async fn build(
    pod: &PodContext,
    target: Target<'_>,
    share: &Share<'_>,
    staging: &Path,
    record: &mut LaunchRecord,
) -> Result<()> {
    let (path, mut scratch) = (staging.join(FILE), None::<Scratch>);
    let mut show = |detail: String| {
        record.problem = Some(Problem::new(Cause::Restoring, detail, "wait"));
        pod.run_dir.write_launch_record(record)
    };
    for snapshot in &share.snapshots {
        let (url, job) =
            (&snapshot.file.url, Job::Fetch { snapshot: (*snapshot).clone(), path: path.clone() });
        let check = async |Amount { done, .. }| {
            Ok(show(format!(
                "downloading {url}: {} of {}",
                mebibytes(done),
                mebibytes(snapshot.rdb_bytes)
            ))?)
        };
        worker::run::<()>(&pod.settings, job, check).await?;
        files::match_parent_owner(&path);
        if !share.needs_server() {
            return Ok(());
        }
        show(format!("taking this member's keys from {url}"))?;
        let scratch = match &mut scratch {
            Some(scratch) => scratch.merge().await.map(|()| scratch)?,
            none => none.insert(Scratch::start(pod, target.binary, target.lines, staging).await?),
        };
        if let Some(slots) = &share.keep {
            scratch.keep_only(slots).await?;
        }
    }
    match scratch {
        Some(scratch) => scratch.save().await,
        None => Ok(()),
    }
}

fn remove(staging: &Path) -> Result<(), Problem> {
    match staging.exists() {
        true => fs::remove_dir_all(staging).map_err(naming(staging)).map_err(unusable),
        false => Ok(()),
    }
}
