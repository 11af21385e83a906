//! Demotes a primary that no client has written to.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::{FromRedisValue, Value, cmd};

use super::{reach, replica_of};
use crate::client::Link;
use crate::data::backlog;
use crate::model::{Endpoint, Info, Role};
use crate::pod::PodContext;

/// The server ends the pause by itself if this agent dies.
const WRITE_PAUSE: Duration = Duration::from_secs(4);

/// Writes are paused from the check until the demotion, so that none slips in between.
pub async fn run(
    pod: &PodContext,
    from: &Endpoint,
    to: &Endpoint,
    since: Option<u64>,
) -> Result<()> {
    let link = reach(pod, from).await?;
    let paused_at = Instant::now();
    link.pause_writes(WRITE_PAUSE).await?;
    let demoted = async {
        let info = link.info("default").await?;
        let unwritten = match since {
            Some(offset) => backlog::unwritten_since(pod, from, &info, offset).await?,
            None => info.keys() == 0,
        };
        ensure!(unwritten, "a client has written to {from} meanwhile");
        ensure!(info.role() == Some(Role::Primary), "{from} is no longer a primary");
        ensure!(paused_at.elapsed() < WRITE_PAUSE / 2, "{from} answers too slowly");
        demote_first(&link, to).await
    };
    let demoted = demoted.await;
    if let Err(fault) = link.run(cmd("CLIENT").arg("UNPAUSE")).await {
        tracing::warn!("writes to {from} stay paused for up to {WRITE_PAUSE:?}: {fault}");
    }
    demoted
}

/// Fails if the server was already demoted, so only one of two racing members takes over.
async fn demote_first(link: &Link, to: &Endpoint) -> Result<()> {
    let mut commands = redis::pipe();
    commands.cmd("MULTI").cmd("CONFIG").arg("SET").arg("replica-read-only").arg("yes");
    commands.cmd("INFO").arg("replication").add_command(replica_of(to)).cmd("EXEC");
    let replies: Result<Vec<Value>, _> = link.pipeline(&commands).await?.into_iter().collect();
    let (_, before, _) =
        <(String, String, String)>::from_redis_value(replies?.pop().unwrap_or(Value::Nil))?;
    ensure!(Info::parse(before).role() == Some(Role::Primary), "another member was quicker");
    Ok(())
}
