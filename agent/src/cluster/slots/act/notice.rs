//! Tells the agents of other pods that a server is in use, for as long as a connection to it lasts.
//!
//! A notice is a subscription, so it cannot outlive the agent that gave it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::End;
use super::wire::Wire;
use crate::model::{Fault, FaultKind};

/// Longer than a few rollbacks in a row.
const TIMEOUT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Notice {
    /// The server is about to switch over, so no slot may be opened there.
    Handover,
    /// Writes are paused there, so a MIGRATE to it would block its source.
    Rollback,
}

/// Withdraws its notice when it is dropped.
pub struct Given {
    _subscriber: Wire,
}

impl Notice {
    fn channel(self) -> &'static str {
        match self {
            Self::Handover => "redis-agent:handover",
            Self::Rollback => "redis-agent:rollback",
        }
    }

    pub async fn give(self, at: &End<'_>) -> Result<Given, Fault> {
        let mut wire = at.wire().await?;
        wire.send(redis::cmd("SUBSCRIBE").arg(self.channel())).await?;
        wire.line().await?;
        Ok(Given { _subscriber: wire })
    }

    /// Waits until no other agent gives this notice there.
    pub async fn give_alone(self, at: &End<'_>) -> Result<Given> {
        let began = Instant::now();
        loop {
            self.await_none(at).await?;
            let given = self.give(at).await?;
            if self.count(at).await? <= 1 {
                return Ok(given);
            }
            drop(given);
            ensure!(began.elapsed() < TIMEOUT, "other agents keep {} busy", at.peer.name());
            // Wait a random time, so that two agents that collided do not collide again.
            tokio::time::sleep(POLL * (began.elapsed().subsec_micros() % 8)).await;
        }
    }

    pub async fn await_none(self, at: &End<'_>) -> Result<()> {
        let began = Instant::now();
        while self.count(at).await? > 0 {
            ensure!(began.elapsed() < TIMEOUT, "other agents keep {} busy", at.peer.name());
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// A server that hides the command shows no notice.
    pub async fn count(self, at: &End<'_>) -> Result<u64, Fault> {
        let mut count = redis::cmd("PUBSUB");
        match at.link.call::<(String, u64)>(count.arg("NUMSUB").arg(self.channel())).await {
            Err(Fault { kind: FaultKind::Reply { code, .. }, .. }) if code != "BUSY" => Ok(0),
            result => result.map(|(_, count)| count),
        }
    }
}
