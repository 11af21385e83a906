//! The parts of the state file that an agent shows to its peers, and to anyone who asks.
//!
//! A new section of the file stays private until it is added here.

use serde::{Deserialize, Serialize};

use crate::model::data_files::DataState;
use crate::model::sentinel::SentinelState;
use crate::model::state::backup::{BackupState, RestoreState, StandbyState};
use crate::model::state::cluster::ClusterState;
use crate::model::state::replication::ReplicationState;
use crate::model::state::slot_moves::SlotState;
use crate::model::state::{Pause, State};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedState {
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
}

impl From<State> for SharedState {
    fn from(state: State) -> Self {
        let State { format, pause, data, replication, sentinel, cluster, slots, .. } = state;
        let State { backup, restore, standby, .. } = state;
        Self {
            format,
            pause,
            data,
            replication,
            sentinel,
            cluster,
            slots,
            backup,
            restore,
            standby,
        }
    }
}
