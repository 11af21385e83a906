//! A Sentinel's part of `status`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::Endpoint;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct SentinelReport {
    pub group: Option<String>,
    /// Absent while it does not monitor the group.
    pub primary: Option<Endpoint>,
    pub primary_down: bool,
    pub epoch: u64,
    pub failover_in_progress: bool,
    pub known_replicas: usize,
    pub quorum: u16,
    /// Whether it reaches enough Sentinels to agree on a failure and to elect a leader.
    pub quorum_ok: bool,
    pub tilt: bool,
    /// The Sentinels that it counts in an election, itself included.
    pub known_peers: usize,
    /// The length of `sentinels`.
    pub expected_peers: usize,
    /// It is about to restart or reset, which Sentinels do one at a time.
    pub wants_turn: bool,
}

impl fmt::Display for SentinelReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.group.as_deref().unwrap_or("any group");
        let Some(primary) = &self.primary else {
            return write!(f, "does not monitor {group}");
        };
        write!(f, "monitors {group} at {primary} (epoch {}", self.epoch)?;
        for (holds, words) in [
            (self.primary_down, "primary down"),
            (self.failover_in_progress, "failover in progress"),
            (self.tilt, "TILT"),
        ] {
            if holds {
                write!(f, ", {words}")?;
            }
        }
        write!(f, "), {} replicas, {} Sentinels", self.known_replicas, self.known_peers)?;
        if self.expected_peers > 0 {
            write!(f, " ({} expected)", self.expected_peers)?;
        }
        let reached = if self.quorum_ok { "reachable" } else { "NOT reachable" };
        write!(f, ", quorum {} {reached}", self.quorum)
    }
}
