//! Drops the clients of a demoted primary, again and again while writes keep reaching it.
//!
//! A Service takes a moment to follow the role. A client that reconnects within that moment lands
//! on the old primary, and most would stay there for good, getting `READONLY`.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::act::replication::apply;
use crate::model::info::{Info, Role, part};
use crate::model::replication::Step;
use crate::observe::Pod;
use crate::observe::replication::own_endpoint;

const WATCH_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Stragglers {
    /// The run of the server that was last seen as a primary, and when.
    was_primary: Option<(String, Instant)>,
    /// The count of refused writes when the clients were last dropped.
    dropped_at: Option<u64>,
}

impl Stragglers {
    pub async fn pass(&mut self, pod: &Pod, info: &Info) -> Result<()> {
        if info.role() == Some(Role::Primary) {
            *self = Self {
                was_primary: Some((info.run_id().into(), Instant::now())),
                dropped_at: None,
            };
            return Ok(());
        }
        if let Some((run_id, since)) = &mut self.was_primary
            && run_id == info.run_id()
        {
            if self.dropped_at.is_none() {
                *since = Instant::now();
            }
            let refused =
                info.get("errorstat_READONLY").and_then(|it| part(it, "count")?.parse().ok());
            let refused = Some(refused.unwrap_or(0));
            if since.elapsed() < WATCH_FOR && refused != self.dropped_at {
                apply(pod, &[Step::DropClients { server: own_endpoint(pod).clone() }]).await?;
                self.dropped_at = refused;
            }
        }
        Ok(())
    }
}
