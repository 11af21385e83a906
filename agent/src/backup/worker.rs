//! The child process that does the storage work of the sidecar and of `launch`.
//!
//! It reads one job from its standard input, and answers in lines of JSON. When that input is
//! closed, because its parent has given up or died, it stops.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use super::meter::{self, Meter};
use super::plan::layout::MANIFEST;
use super::plan::shares::{Snapshot, StoredFile};
use super::storage::Store;
use super::{catalog, snapshot};
use crate::model::backup::{Manifest, SnapshotEntry, StoreUrl};
use crate::model::status::backup::Save;
use crate::model::{Amount, Cause, Problem, Settings};
use crate::secrets;

/// The worker reports several times a second.
const SILENCE: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Answers with the backup's manifest, if it has one.
    Look {
        backup: StoreUrl,
    },
    /// Answers with a `SnapshotEntry`.
    Upload {
        url: StoreUrl,
        save: Option<Save>,
    },
    /// Answers as `catalog::commit` does.
    Commit {
        backup: StoreUrl,
        manifest: Manifest,
        users_name: String,
        users: String,
    },
    /// Answers with a `Found`.
    Find {
        urls: Vec<StoreUrl>,
    },
    Fetch {
        snapshot: Snapshot,
        path: PathBuf,
    },
    /// Answers with the text.
    FetchUsers {
        file: StoredFile,
    },
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Progress(Amount),
    Done(Value),
    Failed(Problem),
}

/// Runs `job` in a new worker. An error of `check`, which sees the progress, stops it.
pub async fn run<T: DeserializeOwned>(
    settings: &Settings,
    job: Job,
    mut check: impl AsyncFnMut(Amount) -> Result<()>,
) -> Result<T> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("redis-agent").arg("storage-worker").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().context("start the storage worker")?;
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.take()).context("open the storage worker's pipes")?;
    let request = serde_json::to_string(&(settings, job))? + "\n";
    let hangs = || format!("the storage worker has not answered for {SILENCE:?}");
    let mut lines = BufReader::new(output).lines();
    let replies = async {
        let sent = timeout(SILENCE, input.write_all(request.as_bytes())).await;
        sent.with_context(hangs)?.context("send the job to the storage worker")?;
        loop {
            let line = timeout(SILENCE, lines.next_line()).await.with_context(hangs)??;
            let line =
                line.context("the storage worker died; check this container's memory limit")?;
            match serde_json::from_str(&line)? {
                Reply::Progress(amount) => check(amount).await?,
                Reply::Done(value) => return Ok(serde_json::from_value(value)?),
                Reply::Failed(problem) => bail!(problem),
            }
        }
    };
    let result = replies.await;
    drop(input);
    if timeout(Duration::from_secs(5), child.wait()).await.is_err() {
        child.start_kill().ok();
    }
    result
}

/// The worker's side.
pub async fn serve() -> Result<()> {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    // Its compression must not take the CPU from the probes, or from the server.
    rustix::process::nice(10).ok();
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let (settings, job) = serde_json::from_str(&line)?;
    let parent = tokio::task::spawn_blocking(|| io::stdin().read(&mut [0]));
    let send = |reply| anyhow::Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&reply)?)?);
    let check = async |amount| {
        ensure!(!parent.is_finished(), "stopped");
        send(Reply::Progress(amount))
    };
    let done = match job {
        Job::Upload { url, save } => upload(settings, url, save, check).await,
        job => meter::run(move |meter| perform(&settings, job, meter), check).await,
    };
    let failed = |error| Problem::from_error(&error, Cause::BackupFailed, "try again");
    send(done.map_err(failed).map_or_else(Reply::Failed, Reply::Done))
}

fn perform(settings: &Settings, job: Job, meter: &Meter) -> Result<Value> {
    let settings = &settings.backup;
    let for_backup = |url: &_| Store::open(url, settings.credentials_dir.as_deref(), settings);
    let for_restore =
        |url: &_| Store::open(url, settings.restore_credentials_dir.as_deref(), settings);
    let identity = settings.identity_file.as_deref();
    Ok(match job {
        Job::Look { backup } => {
            // Unlike a HEAD request, a list fails with the store's own reason, also for a missing bucket.
            let store = for_backup(&backup)?;
            let exists = store.list(&backup)?.contains(&backup.join(MANIFEST));
            to_value(exists.then(|| store.manifest(&backup)).transpose()?)
        }
        Job::Commit { backup, manifest, users_name, users } => to_value(catalog::commit(
            &for_backup(&backup)?,
            settings,
            &backup,
            manifest,
            (&users_name, &users),
        )?),
        Job::Find { urls } => to_value(catalog::find(for_restore, &urls, identity)?),
        Job::Fetch { snapshot, path } => {
            catalog::fetch(&for_restore(&snapshot.file.url)?, &snapshot, identity, &path, meter)?;
            Ok(Value::Null)
        }
        Job::FetchUsers { file } => {
            to_value(catalog::users(&for_restore(&file.url)?, &file, identity)?)
        }
        Job::Upload { .. } => bail!("an upload needs the server"),
    }?)
}

async fn upload(
    settings: Settings,
    url: StoreUrl,
    save: Option<Save>,
    check: impl AsyncFnMut(Amount) -> Result<()>,
) -> Result<Value> {
    let backup = settings.backup.clone();
    let store = Store::open(&url, backup.credentials_dir.as_deref(), &backup)?;
    let pod = secrets::open_pod(settings);
    let info = pod.local().await?.info("default").await?;
    let (keys, memory_bytes) =
        save.as_ref().map_or((info.keys(), info.data_memory()), |it| (it.keys, it.memory_bytes));
    let consume = move |rdb: &mut snapshot::Rdb, bound| {
        let object = store.upload(&url, rdb, bound, &backup.recipients)?;
        let head = rdb.head().context("the snapshot is not an RDB")?;
        let (replication_id, offset) =
            head.position.map(|it| (it.replication_id, it.offset)).unzip();
        let (server, rdb_format, rdb_bytes) = (info.version(), head.format, rdb.length());
        let (shard, slots) = (None, None);
        Ok(SnapshotEntry {
            object,
            shard,
            slots,
            server,
            rdb_format,
            rdb_bytes,
            replication_id,
            offset,
            keys,
            memory_bytes,
        })
    };
    Ok(to_value(snapshot::read(&pod, save.as_ref(), consume, check).await?)?)
}
