//! Redis Cluster as its nodes describe it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterReport {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterMemory {
    #[serde(flatten)]
    pub unknown: crate::model::state::UnknownFields,
}
