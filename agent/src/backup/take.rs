//! Takes one backup of the whole group.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::future::join_all;

use super::instant::{self, Saved};
use super::plan::layout;
use super::worker::{self, Job};
use super::{Backups, learn, remember, status_of, survey, users};
use crate::model::backup::{FORMAT, Manifest, SnapshotEntry, StoreUrl};
use crate::model::password::hex;
use crate::model::state::backup::{BackupState, LastBackup};
use crate::model::status::Status;
use crate::model::status::backup::{Failure, Order, SnapshotOrder};
use crate::model::text::mebibytes;
use crate::model::{Cause, Member, Outcome, Problem, Timestamp};
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::store::clock;

/// For the servers to be ready to save. A rewrite of the AOF or a move of slots ends by then.
const SAVE_WITHIN: Duration = Duration::from_secs(600);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);
/// A `Problem` names its own fix, so the backup fails with it after this long.
const PROBLEM_LASTS: Duration = Duration::from_secs(15);
/// How long a member may be silent about its upload.
const SILENCE: Duration = Duration::from_secs(15);
/// How long a member may report an upload that does not run.
const NO_PROGRESS: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

struct Backup<'a> {
    pod: &'a PodContext,
    backups: &'a Backups,
    progress: &'a Progress,
    url: &'a StoreUrl,
    scheduled_for: Option<Timestamp>,
}

pub async fn take(
    pod: &PodContext,
    backups: &Backups,
    scheduled_for: Option<Timestamp>,
    progress: &Progress,
) -> Outcome {
    let Some(url) = &pod.settings.backup.url else {
        let cure = "set it, or write this server's snapshot to a file with `backup --stdout`";
        return Outcome::Refused(Problem::new(Cause::BadRequest, "`backup_url` is not set", cure));
    };
    let _turn = backups.turn.lock().await;
    backups.report.send_modify(|report| report.running = true);
    let taken = Backup { pod, backups, progress, url, scheduled_for }.run().await;
    let cure = "take it again; a schedule does so by itself";
    let taken = taken.map_err(|error| Problem::from_error(&error, Cause::BackupFailed, cure));
    let failure = taken.clone().err().map(|problem| Failure { at: clock::now(), problem });
    backups.report.send_modify(|report| {
        (report.running, report.order, report.failure) = (false, None, failure)
    });
    backups.notify(pod, pod.settings.group.other_peers()).await;
    taken.map_or_else(Outcome::Failed, Outcome::Done)
}

impl Backup<'_> {
    async fn run(&self) -> Result<String> {
        let Self { pod, progress, .. } = *self;
        let settings = &pod.settings;
        let agents = self.await_turn().await?;
        learn(pod, agents.iter().map(|(_, status)| status)).await?;
        let attempt = token()?;
        let series = pod.state.peek()?.backup.as_ref().and_then(|state| state.series.clone());
        let series = series.unwrap_or_else(|| layout::name(clock::now(), Some(&attempt)));
        remember(pod, BackupState { series: Some(series.clone()), ..BackupState::default() })
            .await?;
        let id = match self.scheduled_for {
            Some(time) => layout::name(time, None),
            None => layout::name(clock::now(), Some(&attempt)),
        };
        let backup = self.url.join(layout::group_name(settings)).join(&series).join(&id);

        // This also keeps the servers from forking for a store that is down.
        progress.note(format!("backing up to {backup}"));
        if let Some(manifest) = self.work(Job::Look { backup: backup.clone() }).await? {
            return self.record(&backup, &manifest).await;
        }
        let (agents, taken_at, saved) = self.save(agents).await?;
        let encrypted = !settings.backup.recipients.is_empty();
        let snapshots = saved
            .iter()
            .map(|it| SnapshotOrder { member: it.member.endpoint.clone(), save: it.save.clone() });
        let order = Order {
            series,
            id,
            attempt: attempt.clone(),
            encrypted,
            snapshots: snapshots.collect(),
        };
        self.backups.report.send_modify(|report| report.order = Some(order));
        self.backups.notify(pod, saved.iter().map(|it| &it.member)).await;
        let users = users::collect(pod, &agents).await?;
        let snapshots = self.await_uploads(&attempt, &saved).await?;

        let manifest = Manifest {
            format: FORMAT,
            group: layout::group_name(settings).to_owned(),
            agent_version: env!("CARGO_PKG_VERSION").into(),
            scheduled_for: self.scheduled_for,
            taken_at,
            finished_at: taken_at,
            snapshots,
            users: None,
        };
        let users_name = layout::users_name(&attempt, encrypted);
        let commit = Job::Commit { backup: backup.clone(), manifest, users_name, users };
        let (manifest, not_pruned): (Manifest, Option<Problem>) = self.work(commit).await?;
        let done = self.record(&backup, &manifest).await?;
        match not_pruned {
            Some(why) => bail!(Problem {
                detail: format!("{done}, but old backups could not be deleted: {}", why.detail),
                ..why
            }),
            None => Ok(done),
        }
    }

    /// Of two agents that begin at once, the one that is listed first goes first.
    async fn await_turn(&self) -> Result<Vec<(Member, Status)>> {
        let began = Instant::now();
        loop {
            let agents = survey(self.pod).await;
            let own = agents.iter().position(|(member, _)| self.pod.settings.is_own(member));
            let is_ahead = |(at, (_, status)): &(usize, &(Member, Status))| {
                status
                    .backup
                    .as_ref()
                    .is_some_and(|it| it.order.is_some() || (it.running && Some(*at) < own))
            };
            let Some((_, (other, _))) = agents.iter().enumerate().find(is_ahead) else {
                return Ok(agents);
            };
            ensure!(began.elapsed() < SAVE_WITHIN, "{} is still taking a backup", other.endpoint);
            self.progress.note(format!("waiting for the backup that {} takes", other.endpoint));
            self.pause(BETWEEN_TRIES).await?;
        }
    }

    async fn save(
        &self,
        mut agents: Vec<(Member, Status)>,
    ) -> Result<(Vec<(Member, Status)>, Timestamp, Vec<Saved>)> {
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            let error = match Box::pin(instant::save(self.pod, &agents, tries)).await {
                Ok((at, saved)) => return Ok((agents, at, saved)),
                Err(error) => error,
            };
            let limit = match error.downcast_ref::<Problem>() {
                Some(problem) if problem.cause == Cause::NoRoom => Duration::ZERO,
                Some(_) => PROBLEM_LASTS,
                None => SAVE_WITHIN,
            };
            if began.elapsed() >= limit {
                return Err(error);
            }
            self.progress.note(format!("waiting: {error:#}"));
            tries += 1;
            self.pause(BETWEEN_TRIES * tries.min(20)).await?;
            agents = survey(self.pod).await;
        }
    }

    async fn await_uploads(&self, attempt: &str, saved: &[Saved]) -> Result<Vec<SnapshotEntry>> {
        let names: Vec<_> = saved.iter().map(|it| it.member.endpoint.to_string()).collect();
        self.progress.note(format!("uploading from {}", names.join(", ")));
        let (mut heard, mut stored) = (vec![Instant::now(); saved.len()], vec![None; saved.len()]);
        let mut amounts = vec![(0, 0); saved.len()];
        loop {
            let open: Vec<_> = (0..saved.len()).filter(|at| stored[*at].is_none()).collect();
            if open.is_empty() {
                return Ok(stored.into_iter().flatten().collect());
            }
            self.pause(POLL).await?;
            let statuses =
                join_all(open.iter().map(|at| status_of(self.pod, &saved[*at].member))).await;
            for (at, status) in open.into_iter().zip(statuses) {
                let Saved { member, slots, .. } = &saved[at];
                let upload =
                    status.and_then(|it| it.backup?.upload).filter(|it| it.attempt == attempt);
                let Some(upload) = upload else {
                    ensure!(
                        heard[at].elapsed() < SILENCE,
                        "the agent of {} has stopped uploading",
                        names[at]
                    );
                    self.backups.notify(self.pod, [member].into_iter()).await;
                    continue;
                };
                if let Some(why) = upload.problem {
                    bail!(Problem { detail: format!("on {}, {}", names[at], why.detail), ..why });
                }
                // An upload that its agent has cancelled stays in the status, with no progress.
                if upload.progress.is_some() || upload.stored.is_some() {
                    heard[at] = Instant::now();
                }
                ensure!(
                    heard[at].elapsed() < NO_PROGRESS,
                    "the agent of {} has not begun its upload, or has cancelled it because it \
                     cannot reach this agent",
                    names[at]
                );
                amounts[at] = upload.progress.map_or((0, 0), |it| (it.done, it.total));
                let (shard, slots) = (member.shard.clone(), slots.clone());
                stored[at] = upload.stored.map(|entry| SnapshotEntry { shard, slots, ..entry });
            }
            self.progress
                .advance(amounts.iter().map(|it| it.0).sum(), amounts.iter().map(|it| it.1).sum());
        }
    }

    async fn record(&self, backup: &StoreUrl, manifest: &Manifest) -> Result<String> {
        let (taken_at, finished_at, bytes) =
            (manifest.taken_at, manifest.finished_at, manifest.bytes());
        let last = LastBackup {
            url: backup.to_string(),
            taken_at,
            finished_at,
            bytes,
            ..LastBackup::default()
        };
        remember(self.pod, BackupState { last: Some(last), ..BackupState::default() }).await?;
        Ok(format!("backed up {} keys in {} to {backup}", manifest.keys(), mebibytes(bytes)))
    }

    async fn work<T: serde::de::DeserializeOwned>(&self, job: Job) -> Result<T> {
        worker::run(&self.pod.settings, job, async |_| self.pause(Duration::ZERO).await).await
    }

    async fn pause(&self, length: Duration) -> Result<()> {
        let until = Instant::now() + length;
        while !self.progress.should_stop() {
            if Instant::now() >= until {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
        let detail = "the backup was cancelled, or stopped by a drain";
        Err(Problem::new(Cause::Cancelled, detail, "take it again").into())
    }
}

fn token() -> Result<String> {
    let random = ring::rand::generate::<[u8; 4]>(&ring::rand::SystemRandom::new());
    Ok(hex(&random.map_err(|_| anyhow!("name the backup: no random numbers"))?.expose()))
}
