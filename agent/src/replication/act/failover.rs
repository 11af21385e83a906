//! Runs the server's `FAILOVER` command and waits for it to end.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::{Cmd, Value, cmd};
use tokio::io::AsyncWriteExt;

use super::reach;
use crate::client::Link;
use crate::client::stream::{Stream, within};
use crate::model::fault::ignore_reply;
use crate::model::{Endpoint, Fault, FaultKind};
use crate::pod::{PodContext, full_server};
use crate::replication::model::{Failover, Server};
use crate::replication::plan::switchover::abort::{Abort, LONGEST_STALL};

const POLL: Duration = Duration::from_millis(2);
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const LAST_REPLIES: Duration = Duration::from_millis(50);
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub async fn run(
    pod: &PodContext,
    from: &Endpoint,
    to: &Endpoint,
    listed_as: &Endpoint,
    down_after: Option<Duration>,
) -> Result<()> {
    // Sentinel sees a primary with paused writes as down. The pause can last twice this long, which
    // must stay under `down-after`.
    let pause = match down_after.is_none() && pod.settings.group.sentinels.is_empty() {
        true => MAX_PAUSE,
        false => {
            (down_after.unwrap_or(pod.settings.sentinel.down_after) / 3).clamp(MIN_PAUSE, MAX_PAUSE)
        }
    };
    full_server::make_room(&reach(pod, to).await?, pod.settings.group.peers.len()).await?;
    let ack_stream = open_ack_stream(pod, to).await;
    let link = reach(pod, from).await?;
    // A writable replica would acknowledge the writes that the pause has held back, and lose them.
    link.config_set("replica-read-only", "yes").await?;
    let mut command = cmd("FAILOVER");
    command.arg("TO").arg(listed_as.host.to_string()).arg(listed_as.port);
    command.arg("TIMEOUT").arg(pause.as_millis().to_string());
    drop_clients_and_run(&link, command).await?;
    let server = see_out(pod, from, pause * 2, ack_stream).await?;
    ensure!(
        !server.is_primary(),
        "{to} did not take over within {pause:?}, or refused {from}'s login"
    );
    Ok(())
}

/// A demoted server answers `UNBLOCKED` and `READONLY`, at which job workers exit, whereas they all
/// survive a closed connection. One pipeline leaves a client no time to come back in between.
async fn drop_clients_and_run(link: &Link, failover: Cmd) -> Result<(), Fault> {
    // The pause lets the replies to the last writes go out, such as a job that `BLPOP` has taken.
    link.pause_writes(LAST_REPLIES).await?;
    let mut commands = redis::pipe();
    commands.cmd("CLIENT").arg("KILL").arg("TYPE").arg("normal").add_command(failover);
    link.pipeline::<Value>(&commands).await?.into_iter().try_for_each(|reply| reply.map(drop))
}

pub async fn abort(pod: &PodContext, server: &Endpoint) -> Result<(), Fault> {
    see_out(pod, server, Duration::ZERO, None).await.map(drop)
}

/// Waits for the failover to end, and aborts it after `max_wait`: the server's own timeout covers
/// only the catching up.
async fn see_out(
    pod: &PodContext,
    from: &Endpoint,
    max_wait: Duration,
    mut ack_stream: Option<Stream>,
) -> Result<Server, Fault> {
    let began = Instant::now();
    let mut abort = Abort::after(max_wait);
    loop {
        let asked = began.elapsed();
        let (link, server) = ask_through_a_stall(pod, from).await?;
        match server.failover {
            Failover::None => return Ok(server),
            _ if abort.is_due(asked, began.elapsed()) => {
                let aborted = link.run(cmd("FAILOVER").arg("ABORT")).await;
                ignore_reply("No failover in progress", aborted)?;
                return Ok(Server::new(&link.info("replication").await?));
            }
            Failover::CatchingUp => request_ack(&mut ack_stream).await,
            Failover::Switching => {}
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The link is shared, so another task's shorter timeout may close it while the server stalls.
async fn ask_through_a_stall(pod: &PodContext, from: &Endpoint) -> Result<(Link, Server), Fault> {
    let ask = async || {
        let link = reach(pod, from).await?.with_deadline(LONGEST_STALL);
        let server = Server::new(&link.info("replication").await?);
        Ok::<_, Fault>((link, server))
    };
    let is_cut = |fault: &Fault| matches!(fault.kind, FaultKind::Dropped(_) | FaultKind::Silent(_));
    let deadline = Instant::now() + LONGEST_STALL;
    loop {
        match ask().await {
            Err(fault) if is_cut(&fault) && Instant::now() < deadline => {
                tokio::time::sleep(POLL).await
            }
            result => return result,
        }
    }
}

/// A replica reports its offset once a second, and writes are paused until it does. `REPLCONF
/// GETACK` makes it report at once, but has no reply, so it needs a connection of its own.
/// Without it the switchover is only slower.
async fn open_ack_stream(pod: &PodContext, target: &Endpoint) -> Option<Stream> {
    within(DIAL_TIMEOUT, pod.dialer.logged_in_stream(target)).await.ok()
}

async fn request_ack(ack_stream: &mut Option<Stream>) {
    let Some(stream) = ack_stream else { return };
    let send = async {
        stream.write_all(&cmd("REPLCONF").arg("GETACK").arg("*").get_packed_command()).await?;
        Ok(stream.flush().await?)
    };
    if within(MIN_PAUSE, send).await.is_err() {
        *ack_stream = None;
    }
}
