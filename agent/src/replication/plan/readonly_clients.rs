//! Drops the clients of a demoted primary, again and again while writes keep reaching it.
//!
//! A Service takes a moment to follow the role. A client that reconnects within that moment lands
//! on the old primary, and most would stay there for good, getting `READONLY`.

use std::time::{Duration, Instant};

use crate::model::{Info, Role};

const WATCH_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ReadonlyClients {
    /// The run of the server that was last seen as a primary.
    was_primary: Option<String>,
    /// When it was first seen demoted, and its count of `READONLY` errors at the latest check.
    demoted: Option<(Instant, u64)>,
}

impl ReadonlyClients {
    pub fn is_watching(&self, now: Instant) -> bool {
        self.demoted.is_some_and(|(since, _)| now - since < WATCH_FOR)
    }

    pub fn must_drop(&mut self, info: &Info, now: Instant) -> bool {
        if info.role() == Some(Role::Primary) {
            *self = Self { was_primary: Some(info.run_id().to_owned()), demoted: None };
        } else if self.was_primary.as_deref() == Some(info.run_id()) {
            let refused = info.errors("READONLY");
            let (since, before) = self.demoted.unwrap_or((now, refused));
            self.demoted = Some((since, refused));
            return refused > before && self.is_watching(now);
        }
        false
    }
}
