//! The parts of `status` about backups and about a standby's source.
//!
//! The agent that takes a backup shows its order here, and those that upload show their progress.

use serde::{Deserialize, Serialize};

use crate::model::backup::SnapshotEntry;
use crate::model::state::backup::LastBackup;
use crate::model::{Amount, Endpoint, Problem, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct BackupReport {
    pub last: Option<LastBackup>,
    /// The next scheduled time. Absent without a schedule.
    pub next: Option<Timestamp>,
    /// The first scheduled time that has passed with no backup since.
    pub overdue_since: Option<Timestamp>,
    /// This agent is taking a backup of the group.
    pub running: bool,
    /// This agent's latest attempt, if it failed and no backup has been taken since.
    pub failure: Option<Failure>,
    /// The room on the data volume.
    pub free_bytes: Option<u64>,
    pub order: Option<Order>,
    /// This member's current or latest upload.
    pub upload: Option<Upload>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Failure {
    pub at: Timestamp,
    pub problem: Problem,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Order {
    pub series: String,
    pub id: String,
    /// Tells this attempt's objects from those of any other.
    pub attempt: String,
    pub encrypted: bool,
    pub snapshots: Vec<SnapshotOrder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SnapshotOrder {
    pub member: Endpoint,
    /// The `BGSAVE` whose file to upload. Without one, the snapshot is streamed from memory.
    pub save: Option<Save>,
}

/// The server at the moment of a `BGSAVE`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Save {
    pub run_id: String,
    pub offset: u64,
    /// By the server's clock, in seconds.
    pub at: u64,
    /// How many saves the server has begun, this one included.
    pub saves: u64,
    pub keys: u64,
    pub memory_bytes: u64,
    /// No later snapshot will do, because the other shards were saved at this instant.
    pub exact: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Upload {
    pub attempt: String,
    pub progress: Option<Amount>,
    pub stored: Option<SnapshotEntry>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct StandbyReport {
    pub source: Option<Endpoint>,
    /// Where this server gets its data: the source, or the member that follows the source.
    pub upstream: Option<Endpoint>,
    pub follows_source: bool,
    pub link_up: bool,
    /// Absent while the source does not answer, or holds other data.
    pub lag_bytes: Option<u64>,
    /// When this server last held all that the source did.
    pub caught_up_at: Option<Timestamp>,
    /// Why it cannot follow.
    pub problem: Option<Problem>,
}
