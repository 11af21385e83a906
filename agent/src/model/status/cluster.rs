//! The cluster as one member sees it, for `status` and the metrics.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::Role;
use crate::model::cluster::{Direction, Node, NodeId, Nodes, OpenSlot, SLOT_COUNT, SlotSet};
use crate::model::state::cluster::Roster;

/// With more slot ranges than this, the text shows only their count. `--json` lists them all.
const RANGES_SHOWN: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ClusterReport {
    /// `cluster_state` is `ok`.
    pub ok: bool,
    pub node: Option<NodeId>,
    pub shards: Vec<ShardReport>,
    pub unassigned: SlotSet,
    /// This node's own; a server does not know those of the others.
    pub open_slots: Vec<OpenSlot>,
}

/// A primary and its replicas.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ShardReport {
    /// The shard of its primary in `peers`.
    pub name: Option<String>,
    pub slots: SlotSet,
    /// The primary comes first.
    pub nodes: Vec<NodeReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct NodeReport {
    pub id: Option<NodeId>,
    /// As `peers` writes it, else as the node announces itself.
    pub member: String,
    pub role: Option<Role>,
    pub health: NodeHealth,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum NodeHealth {
    Ok,
    Disconnected,
    Suspected,
    Failed,
    NoAddress,
    #[default]
    #[serde(other)]
    Unknown,
}

impl ClusterReport {
    pub fn new(nodes: &Nodes, ok: bool, roster: &Roster) -> Self {
        let leader = |node: &Node| {
            let primary = node.primary.and_then(|id| nodes.get(id));
            primary.filter(|primary| primary.flags.primary).map_or(node.id, |primary| primary.id)
        };
        let mut followers = BTreeMap::<_, Vec<_>>::new();
        for node in nodes.iter().filter(|it| leader(it) != it.id) {
            followers.entry(leader(node)).or_default().push(NodeReport::new(node, roster));
        }
        let shard = |head: &Node| {
            let mut members = followers.remove(&head.id).unwrap_or_default();
            members.sort_by(|a, b| a.member.cmp(&b.member));
            members.insert(0, NodeReport::new(head, roster));
            let name = roster.get(&head.id).and_then(|member| member.shard.clone());
            ShardReport { name, slots: head.slots.clone(), nodes: members }
        };
        let mut shards: Vec<_> = nodes.iter().filter(|n| leader(n) == n.id).map(shard).collect();
        shards.sort_by_cached_key(|shard| {
            let length = shard.name.as_ref().map_or(usize::MAX, String::len);
            (length, shard.name.clone(), shard.slots.is_empty(), shard.slots.iter().next())
        });
        Self {
            ok,
            node: Some(nodes.me().id),
            shards,
            unassigned: nodes.assigned().complement(),
            open_slots: nodes.me().open_slots.clone(),
        }
    }
}

impl ShardReport {
    /// Its name, else the start of its primary's node ID.
    pub fn label(&self) -> String {
        let id = self.nodes.first().and_then(|node| node.id.as_ref()).map_or("?", NodeId::short);
        self.name.as_deref().unwrap_or(id).to_owned()
    }
}

impl NodeReport {
    fn new(node: &Node, roster: &Roster) -> Self {
        let announced = node.address.hostname.as_ref().or(node.address.host.as_ref());
        let member = roster.get(&node.id).map(|member| member.endpoint.to_string());
        Self {
            id: Some(node.id),
            member: member.or(announced.map(ToString::to_string)).unwrap_or_else(|| "?".into()),
            role: Some(if node.flags.replica { Role::Replica } else { Role::Primary }),
            health: NodeHealth::of(node),
        }
    }
}

impl NodeHealth {
    pub fn of(node: &Node) -> Self {
        match node.flags {
            flags if flags.no_address => Self::NoAddress,
            flags if flags.failed => Self::Failed,
            flags if flags.suspected => Self::Suspected,
            _ if !node.connected => Self::Disconnected,
            _ => Self::Ok,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Disconnected => "disconnected",
            Self::Suspected => "suspected",
            Self::Failed => "failed",
            Self::NoAddress => "without an address",
            Self::Unknown => "unknown",
        }
    }
}

fn summary(slots: &SlotSet) -> String {
    match slots.ranges().count() {
        0 => "no slots".into(),
        ranges if ranges > RANGES_SHOWN => format!("{} slots in {ranges} ranges", slots.len()),
        _ => format!("{} slots: {slots}", slots.len()),
    }
}

impl fmt::Display for ClusterReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.ok { "ok" } else { "down" };
        let assigned = SLOT_COUNT - self.unassigned.len();
        writeln!(f, "cluster {state}, {assigned} of {SLOT_COUNT} slots assigned")?;
        for shard in &self.shards {
            writeln!(f, "  shard {}, {}", shard.label(), summary(&shard.slots))?;
        }
        for (direction, verb) in
            [(Direction::Migrating, "migrating"), (Direction::Importing, "importing")]
        {
            let open = self.open_slots.iter().filter(|open| open.direction == direction);
            let slots: SlotSet = open.map(|open| open.slot).collect();
            if !slots.is_empty() {
                writeln!(f, "  this pod is {verb} {}", summary(&slots))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Member;

    #[test]
    fn shows_shards_in_order_with_what_is_wrong() {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|digit| digit.repeat(40));
        let view = format!(
            "{c} 127.0.0.3:6379@16379 master,fail - 0 0 2 disconnected 8192-16000\n\
             {b} 127.0.0.2:6379@16379 slave {a} 0 0 1 connected\n\
             {a} 127.0.0.1:6379@16379 myself,master - 0 0 1 connected 0-8191 [7->-{c}] [8->-{c}]\n\
             {d} :0@0 slave,noaddr {c} 0 0 2 disconnected\n"
        );
        let member = |id: &str, shard: &str, endpoint: &str| {
            let endpoint = endpoint.parse().unwrap();
            (id.parse().unwrap(), Member { shard: Some(shard.into()), endpoint, http_port: 9121 })
        };
        let roster =
            Roster::from([member(&a, "s2", "a.pods:6379"), member(&c, "s10", "c.pods:6379")]);
        let report = ClusterReport::new(&view.parse().unwrap(), false, &roster);
        let nodes = report.shards.iter().flat_map(|shard| &shard.nodes);
        assert_eq!(
            nodes.map(|it| (it.member.as_str(), it.health)).collect::<Vec<_>>(),
            [
                ("a.pods:6379", NodeHealth::Ok),
                ("127.0.0.2", NodeHealth::Ok),
                ("c.pods:6379", NodeHealth::Failed),
                ("?", NodeHealth::NoAddress),
            ]
        );
        assert_eq!(
            report.to_string(),
            "\
cluster down, 16001 of 16384 slots assigned
  shard s2, 8192 slots: 0-8191
  shard s10, 7809 slots: 8192-16000
  this pod is migrating 2 slots: 7-8
"
        );
    }
}
