//! What cannot be observed again, as the state file on the volume holds it.

pub mod backup;
pub mod cluster;
pub mod lease;
pub mod replication;
pub mod slot_moves;

use serde::{Deserialize, Serialize};

use self::backup::{BackupState, RestoreState, StandbyState};
use self::cluster::ClusterState;
use self::replication::ReplicationState;
use self::slot_moves::SlotState;
use super::data_files::DataState;
use super::sentinel::SentinelState;
use super::time::Timestamp;

/// Rises only with a change that an older release would misread.
pub const FORMAT: u32 = 1;

/// Fields of a newer release. Each stored struct keeps them, so that a rollback loses nothing.
pub type UnknownFields = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub format: u32,
    pub pause: Option<Pause>,
    pub data: DataState,
    pub replication: ReplicationState,
    pub sentinel: SentinelState,
    pub cluster: ClusterState,
    pub slots: SlotState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standby: Option<StandbyState>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Pause {
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl State {
    /// Whether this member follows a source, and has seen no `cutover`.
    pub fn is_standby(&self) -> bool {
        self.standby.as_ref().is_some_and(|standby| !standby.ended)
    }

    /// The pause that is in force.
    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.until.is_none_or(|until| now < until))
    }
}
