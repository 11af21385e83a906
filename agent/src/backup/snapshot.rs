//! Takes a snapshot of a server, and reads that of this pod's own.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::net::Shutdown;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use redis::cmd;

use super::diskless;
use super::meter::{self, Meter};
use super::plan::choice::{self, Method, Persistence};
use crate::client::Link;
use crate::data::files::rdb::{self, Checked};
use crate::model::status::backup::Save;
use crate::model::{Amount, Cause, Fault, Info, Password, Problem};
use crate::pod::PodContext;
use crate::server::start_record;
use crate::store::files::{self, naming};
use crate::store::run_dir::Mark;

/// A fork of a large server takes seconds.
const FORK_DEADLINE: Duration = Duration::from_secs(30);
/// Far more than any data set that fits in memory takes to save.
const SAVE_DEADLINE: Duration = Duration::from_secs(3 * 3600);
const POLL: Duration = Duration::from_millis(20);
/// A stream holds the server's only fork, so it is given up if it stalls or falls below this rate.
const STALL: Duration = Duration::from_secs(10);
const SLOWEST_BYTES_A_SECOND: u64 = 2 << 20;

/// The snapshot, whose last read fails unless it was whole.
pub type Rdb<'a> = Checked<Box<dyn Read + 'a>>;

pub async fn persistence(link: &Link) -> Result<Persistence, Fault> {
    let is =
        async |name, value| Ok::<_, Fault>(link.config_get(name).await?.as_deref() == Some(value));
    let keeps_nothing = is("appendonly", "no").await? && is("save", "").await?;
    Ok(Persistence { keeps_nothing, can_stream: is("repl-diskless-sync", "yes").await? })
}

/// Sends `BGSAVE` together with `INFO`, so that no write comes between the two.
pub async fn start_save(link: &Link, exact: bool) -> Result<Save> {
    let mut commands = redis::pipe();
    commands.cmd("INFO").arg("default").cmd("BGSAVE");
    let replies = link.with_deadline(FORK_DEADLINE).pipeline::<redis::Value>(&commands).await?;
    let replies = replies.into_iter().collect::<Result<Vec<_>, _>>()?;
    let info = replies.into_iter().next().context("INFO has no reply")?;
    let info: Vec<u8> = redis::from_redis_value(info)?;
    Ok(choice::save(&Info::parse(String::from_utf8_lossy(&info)), exact))
}

/// Has this pod's server save, unless its snapshot is to be streamed.
pub async fn start_own(pod: &PodContext) -> Result<Option<Save>> {
    let (link, began) = (pod.local().await?, Instant::now());
    loop {
        let info = link.info("default").await?;
        ensure!(
            info.holds_whole_copy(false) && !info.loading(),
            "this server has no whole copy of the data yet"
        );
        let free_bytes = files::free_bytes(&pod.settings.data_dir);
        match choice::method(&info, persistence(&link).await?, free_bytes, false)? {
            Method::Stream => return Ok(None),
            Method::Save if !choice::is_forking(&info) => {
                return start_save(&link, false).await.map(Some);
            }
            Method::Save => {
                ensure!(
                    began.elapsed() < SAVE_DEADLINE,
                    "the server has been saving for {SAVE_DEADLINE:?}"
                )
            }
        }
        tokio::time::sleep(10 * POLL).await;
    }
}

/// Gives the file of `save`, or without one a stream, to `consume` on another thread, with an upper
/// bound of its size. It gives up when `check` fails, and as soon as it could harm the server.
pub async fn read<T: Send + 'static>(
    pod: &PodContext,
    save: Option<&Save>,
    consume: impl FnOnce(&mut Rdb, u64) -> Result<T> + Send + 'static,
    mut check: impl AsyncFnMut(Amount) -> Result<()>,
) -> Result<T> {
    let mut check = async |amount| {
        if pod.run_dir.has(Mark::Draining) {
            bail!(Problem::new(Cause::Draining, "the pod is draining", "take the backup again"));
        }
        check(amount).await
    };
    let Some(save) = save else { return stream(pod, consume, check).await };
    let file =
        Arc::new(open_saved(pod, save, async || check(Amount { done: 0, total: 0 }).await).await?);
    let (shared, bytes) = (file.clone(), file.metadata()?.len());
    let work = move |meter: &Meter| {
        consume(&mut Checked::new(Box::new(meter.watch(shared, bytes))), bytes)
    };
    let check = async |amount| {
        // A file that a later save has replaced takes up room for as long as it is open.
        let free = files::free_bytes(&pod.settings.data_dir).unwrap_or(u64::MAX);
        if file.metadata()?.nlink() == 0 && free < bytes {
            let detail = "the upload took so long that the server needs the snapshot's room";
            bail!(Problem::new(
                Cause::NoRoom,
                detail,
                "enlarge the volume, or check the store's speed"
            ));
        }
        check(amount).await
    };
    meter::run(work, check).await
}

async fn open_saved(
    pod: &PodContext,
    save: &Save,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<File> {
    let (link, began) = (pod.local().await?.with_deadline(FORK_DEADLINE), Instant::now());
    let info = loop {
        let info = link.info("default").await?;
        ensure!(info.run_id() == save.run_id, "the server has restarted");
        if info.is("rdb_bgsave_in_progress", "0") || choice::saves(&info) > save.saves {
            break info;
        }
        ensure!(began.elapsed() < SAVE_DEADLINE, "BGSAVE has not ended within {SAVE_DEADLINE:?}");
        check().await?;
        tokio::time::sleep(POLL).await;
    };
    ensure!(info.is("rdb_last_bgsave_status", "ok"), "BGSAVE failed; the server's log says why");
    let path = pod.settings.data_dir.join(link.config_get("dbfilename").await?.unwrap_or_default());
    let mut file = File::open(&path).map_err(naming(&path))?;
    let head = rdb::head(BufReader::new(&file)).context("the saved file is not an RDB")?;
    let saves = choice::saves(&link.info("default").await?);
    let is_ours =
        choice::is_file_of(save, head.taken_at.unwrap_or(0), head.position.as_ref(), saves);
    ensure!(is_ours, "{} is not the file that was saved for this backup", path.display());
    // Such a server would load the file at its next start, with data that is stale by then.
    if start_record::keeps_nothing(&pod.run_dir) {
        files::remove_if_present(&path)?;
    }
    file.rewind()?;
    Ok(file)
}

async fn stream<T: Send + 'static>(
    pod: &PodContext,
    consume: impl FnOnce(&mut Rdb, u64) -> Result<T> + Send + 'static,
    mut check: impl AsyncFnMut(Amount) -> Result<()>,
) -> Result<T> {
    let link = pod.local().await?;
    let (info, path) = (link.info("default").await?, pod.run_dir.server_socket());
    let (bound, version) = (info.data_memory(), info.version());
    let socket = Arc::new(UnixStream::connect(&path).map_err(naming(&path))?);
    let auth = |it: &Password| cmd("AUTH").arg(link.user()).arg(it.expose()).clone();
    let (shared, logins) =
        (socket.clone(), Vec::from_iter(pod.dialer.passwords_for(&link).iter().map(auth)));
    let work = move |meter: &Meter| {
        let stream = diskless::open(&shared, &logins, version)?;
        consume(&mut Checked::new(Box::new(meter.watch(stream, bound))), bound)
    };
    let budget = 6 * STALL + Duration::from_secs(bound / SLOWEST_BYTES_A_SECOND);
    let (began, mut advanced) = (Instant::now(), (0, Instant::now()));
    let mut check_fork = async |amount: Amount| {
        let info = link.info("default").await?;
        if amount.done != advanced.0 || amount.done == 0 || !info.is("rdb_bgsave_in_progress", "1")
        {
            advanced = (amount.done, Instant::now());
        }
        let holds_fork = amount.done > 0 && info.is("rdb_bgsave_in_progress", "1");
        let why = match info.replicas().iter().any(|replica| !replica.online) {
            true if holds_fork => "a replica waits for the server's only fork",
            _ if advanced.1.elapsed() > STALL || (holds_fork && began.elapsed() > budget) => {
                "it was read too slowly, and it holds the server's only fork"
            }
            _ => return check(amount).await,
        };
        let detail = format!("the snapshot from memory was given up, because {why}");
        let cure =
            "try again; with persistence and room on the volume, the store's speed does not matter";
        Err(Problem::new(Cause::BackupFailed, detail, cure).into())
    };
    // Closing the socket ends the fork, even while the other thread waits for the store.
    let close = |_: &_| drop::<io::Result<()>>(socket.shutdown(Shutdown::Both));
    meter::run(work, async |amount| check_fork(amount).await.inspect_err(close)).await
}
