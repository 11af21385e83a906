//! What the agent can do about a server that has reached `maxclients`.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixStream;

use super::PodContext;
use super::drive::wait_until;
use crate::client::Link;
use crate::model::Fault;

/// Clients come and go, so even a server at `maxclients` accepts a connection now and then.
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// Tries for a while to get a connection to this pod's server, which the dialer then keeps.
pub async fn await_room(pod: &PodContext, deadline: Instant) {
    let deadline = deadline.min(Instant::now() + TIMEOUT);
    wait_until(deadline, RETRY_AFTER, async || !pod.local().await.is_err_and(|it| it.is_full()))
        .await;
}

/// Sends SIGTERM, which needs no client slot. It does nothing from another container, where the
/// server's process cannot be seen.
pub async fn terminate(pod: &PodContext) {
    let socket = UnixStream::connect(pod.run_dir.server_socket()).await;
    let listener = socket.and_then(|socket| socket.peer_cred()).ok();
    if let Some(pid) = listener.and_then(|it| it.pid()).and_then(Pid::from_raw) {
        // The caller sees whether the server stops.
        let _ = kill_process(pid, Signal::TERM);
    }
}

/// Disconnects a replica's ordinary clients if `needed` more would exceed `maxclients`. In a
/// switchover, the old primary and the other replicas must all connect to the new primary.
pub async fn make_room(replica: &Link, needed: usize) -> Result<(), Fault> {
    let info = replica.info("clients").await?;
    let (open, limit) = (info.number::<usize>("connected_clients"), info.number("maxclients"));
    if open.zip(limit).is_some_and(|(open, limit)| open.saturating_add(needed) > limit) {
        tracing::warn!("the next primary has reached `maxclients`, so its clients are closed");
        replica.drop_clients().await?;
    }
    Ok(())
}
