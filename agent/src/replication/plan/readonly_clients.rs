//! Which clients a replica disconnects: those whose writes it refuses.
//!
//! A Service takes a moment to follow the role, or longer while the API server is away. A client
//! that connects meanwhile lands on a replica, and most would stay there for good.

use std::mem;
use std::time::{Duration, Instant};

use crate::model::info::{client_field, part};
use crate::model::{Info, Role};

/// A client that was dropped may land here again, so the checks stay frequent for this long.
const WATCH_FOR: Duration = Duration::from_secs(60);
/// The commands that run other commands, which may be writes.
const BATCHES: [&str; 4] = ["eval", "evalsha", "exec", "fcall"];

#[derive(Default)]
pub struct ReadonlyClients {
    /// The server's count of `READONLY` errors at the latest check.
    refused: u64,
    alerted_at: Option<Instant>,
}

impl ReadonlyClients {
    pub fn is_watching(&self, now: Instant) -> bool {
        self.alerted_at.is_some_and(|at| now - at < WATCH_FOR)
    }

    /// Whether the server has refused a write since the latest check.
    pub fn must_drop(&mut self, info: &Info, now: Instant) -> bool {
        let (refused, is_primary) = (info.errors("READONLY"), info.role() == Some(Role::Primary));
        // A restart or `CONFIG RESETSTAT` lowers the count.
        let has_refused = mem::replace(&mut self.refused, refused) != refused && refused > 0;
        if has_refused || is_primary {
            self.alerted_at = Some(now);
        }
        has_refused && !is_primary
    }
}

/// The ids in `CLIENT LIST` of the clients whose latest command is one of `commands`.
pub fn last_ran(clients: &str, commands: &[String]) -> Vec<u64> {
    let id = |line: &str| {
        let command = client_field(line, "cmd")?;
        client_field(line, "id")?.parse().ok().filter(|_| commands.iter().any(|it| it == command))
    };
    clients.lines().filter_map(id).collect()
}

/// The script and transaction commands that have failed, by `INFO commandstats`.
pub fn refused_batches(stats: &Info) -> Vec<String> {
    let has_failed = |name: &&str| {
        let line = stats.get(&format!("cmdstat_{name}")).unwrap_or_default();
        ["rejected_calls", "failed_calls"].iter().any(|it| part(line, it).is_some_and(|n| n != "0"))
    };
    BATCHES.into_iter().filter(has_failed).map(String::from).collect()
}
