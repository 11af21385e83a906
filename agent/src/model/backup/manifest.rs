//! `manifest.json`, whose presence makes a backup exist. docs/backup-format.md describes it.

use serde::{Deserialize, Serialize};

use crate::model::cluster::SlotSet;
use crate::model::data_files::RdbFormat;
use crate::model::{ServerVersion, Timestamp};

/// Rises only with a change that an older release would misread.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub group: String,
    pub agent_version: String,
    pub scheduled_for: Option<Timestamp>,
    pub taken_at: Timestamp,
    pub finished_at: Timestamp,
    /// One, or in a cluster one for each shard.
    pub snapshots: Vec<SnapshotEntry>,
    /// Absent if no user was made at run time.
    pub users: Option<Object>,
}

/// An object beside the manifest, as it is stored: compressed, and perhaps encrypted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Object {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SnapshotEntry {
    pub object: Object,
    pub shard: Option<String>,
    pub slots: Option<SlotSet>,
    pub server: Option<ServerVersion>,
    pub rdb_format: RdbFormat,
    pub rdb_bytes: u64,
    /// With `offset`, where in the replication stream the snapshot was taken.
    pub replication_id: Option<String>,
    pub offset: Option<u64>,
    pub keys: u64,
    /// The memory that the data took, without the server's buffers.
    pub memory_bytes: u64,
}

impl Manifest {
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.snapshots.iter().map(|snapshot| &snapshot.object).chain(&self.users)
    }

    pub fn bytes(&self) -> u64 {
        self.objects().map(|object| object.bytes).fold(0, u64::saturating_add)
    }

    pub fn keys(&self) -> u64 {
        self.snapshots.iter().map(|snapshot| snapshot.keys).fold(0, u64::saturating_add)
    }
}
