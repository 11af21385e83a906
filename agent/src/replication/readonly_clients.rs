//! Drops the clients of a demoted primary, again and again while writes keep reaching it.
//!
//! A Service takes a moment to follow the role. A client that reconnects within that moment lands
//! on the old primary, and most would stay there for good, getting `READONLY`.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::act::apply;
use super::model::Step;
use super::observe::own_endpoint;
use crate::model::info::{Info, Role};
use crate::pod::PodContext;

const WATCH_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ReadonlyClients {
    /// The run of the server that was last seen as a primary.
    was_primary: Option<String>,
    /// When it was first seen demoted, and how many writes it had refused at the latest look.
    demoted: Option<(Instant, u64)>,
}

impl ReadonlyClients {
    pub fn is_watching(&self) -> bool {
        self.demoted.is_some_and(|(since, _)| since.elapsed() < WATCH_FOR)
    }

    pub async fn reconcile(&mut self, pod: &PodContext, info: &Info) -> Result<()> {
        if info.role() == Some(Role::Primary) {
            *self = Self { was_primary: Some(info.run_id().to_owned()), demoted: None };
        } else if self.was_primary.as_deref() == Some(info.run_id()) {
            let refused = info.errors("READONLY");
            let (since, before) = self.demoted.unwrap_or((Instant::now(), refused));
            self.demoted = Some((since, refused));
            if refused > before && since.elapsed() < WATCH_FOR {
                apply(pod, &[Step::DropClients { server: own_endpoint(pod).clone() }]).await?;
            }
        }
        Ok(())
    }
}
