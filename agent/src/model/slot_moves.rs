//! Slots on their way between shards.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlotMemory {
    #[serde(flatten)]
    pub unknown: crate::model::state::UnknownFields,
}
