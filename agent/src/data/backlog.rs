//! Reads a primary's replication backlog, to learn whether a client has written to it.
//!
//! Offsets cannot tell: they also count pings and the Sentinels' messages.

use std::time::Duration;

use redis::cmd;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::plan::lost_writes::changes_no_data;
use crate::client::stream::within;
use crate::model::{Endpoint, Fault, FaultKind, Info};
use crate::pod::PodContext;

/// The default size of the backlog. Three Sentinels fill it in about an hour.
const MAX_BYTES: u64 = 1 << 20;
const DEADLINE: Duration = Duration::from_millis(1500);

/// Whether it is certain that no client has written to `server` between its promotion and `info`,
/// which is its `INFO default`.
pub async fn unwritten_since_promotion(
    pod: &PodContext,
    server: &Endpoint,
    info: &Info,
) -> Result<bool, Fault> {
    match info.fork() {
        Some(fork) if fork.exact => unwritten_since(pod, server, info, fork.offset).await,
        // It was promoted without a backlog, so only an empty keyspace proves that nobody wrote.
        Some(_) => Ok(info.keys() == 0),
        None => Ok(false),
    }
}

/// As `unwritten_since_promotion`, from an offset in the server's own stream.
pub async fn unwritten_since(
    pod: &PodContext,
    server: &Endpoint,
    info: &Info,
    offset: u64,
) -> Result<bool, Fault> {
    let Some(length) = info.offset().checked_sub(offset) else { return Ok(false) };
    if length == 0 {
        return Ok(true);
    }
    // Asking for more than the backlog holds would start a full sync.
    let first = info.number::<u64>("repl_backlog_first_byte_offset").unwrap_or(u64::MAX);
    if length > MAX_BYTES || !info.is("repl_backlog_active", "1") || first > offset + 1 {
        return Ok(false);
    }
    let read = async {
        let mut stream = pod.dialer.logged_in_stream(server).await?;
        let mut psync = cmd("PSYNC");
        psync.arg(info.get("master_replid").unwrap_or_default()).arg(offset + 1);
        stream.write_all(&psync.get_packed_command()).await?;
        stream.flush().await?;
        let (mut reader, mut reply) = (BufReader::new(stream), String::new());
        (&mut reader).take(256).read_line(&mut reply).await?;
        if !reply.starts_with("+CONTINUE") {
            return Ok::<_, FaultKind>(false);
        }
        let mut commands = vec![0; length as usize];
        reader.read_exact(&mut commands).await?;
        Ok(changes_no_data(&commands))
    };
    within(DEADLINE, read).await.map_err(|kind| Fault::new(server, kind))
}
