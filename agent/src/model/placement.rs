//! Where a pod runs.

use serde::{Deserialize, Serialize};

use super::{Cause, Problem};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Placement {
    pub node: Option<String>,
    pub zone: Option<String>,
}

impl Placement {
    pub fn shares_zone(&self, other: &Self) -> bool {
        self.zone.is_some() && self.zone == other.zone
    }
}

/// Reports a shard whose copies would all go with one node. `None` stands for an unknown place.
pub fn on_one_node<'a>(copies: impl IntoIterator<Item = Option<&'a Placement>>) -> Option<Problem> {
    let nodes: Option<Vec<_>> = copies.into_iter().map(|it| it?.node.as_deref()).collect();
    let nodes = nodes.filter(|it| it.len() > 1 && it.iter().all(|node| *node == it[0]))?;
    Some(Problem::new(
        Cause::CopiesShareNode,
        format!("all {} copies of this data are on the node {}", nodes.len(), nodes[0]),
        "move a replica to another node, and make the pods' anti-affinity required",
    ))
}
