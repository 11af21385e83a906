//! What a cluster member cannot observe again. Peers read it too, in its agent's status.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::UnknownFields;
use crate::model::cluster::{Node, NodeId, Place};
use crate::model::{Endpoint, Member, Timestamp};

/// The oldest are dropped, so that the state file stays small.
const MAX_DEPARTURES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterState {
    /// The ID that this volume last ran under.
    pub node: Option<NodeId>,
    /// Set by the gate, so that peers can correct their nodes.conf before this server listens.
    pub starting_at: Option<Place>,
    /// It has been part of a working cluster, and so never creates a new one.
    pub formed: bool,
    /// This agent formed a large cluster, and found every member serving and the primaries spread.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub founded: bool,
    /// The server had keys when it was last seen, so a volume without any has lost them.
    pub held_keys: bool,
    /// Its config saves no snapshot and keeps no AOF, so a restart is meant to lose the keys.
    pub keeps_nothing: bool,
    /// Another member of its shard was last seen with a config that keeps data.
    pub shard_keeps_data: bool,
    /// The `run_id` of the server once it was found fit to serve. Peer failures do not undo that.
    pub admitted_run: String,
    #[serde(rename = "borrowed")]
    pub overrides: ConfigOverrides,
    pub term: Option<Term>,
    /// The latest time at which the primaries may have voted in a failover to or from this node.
    pub voted_on_at: Timestamp,
    pub roster: Roster,
    pub departures: Departures,
    /// The replicas that were lagging when their primary shut down on purpose. They must not be
    /// elected until they have caught up.
    pub left_behind: Departures,
    /// The replicas that were running when their primary last answered this agent. This node itself
    /// is among them only if it was linked, and has not been drained.
    pub followers: BTreeSet<NodeId>,
    pub taking_back: Option<TakingBack>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The server settings that the agent has overridden for now, and will restore.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigOverrides {
    /// `cluster-replica-no-failover`, until the node holds a complete copy.
    pub election_barred: bool,
    /// Full syncs from this node are delayed until no other node's replica points at its address.
    pub syncs_held: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// One uninterrupted period in which this node is a primary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Term {
    pub epoch: u64,
    pub replication_id: String,
    /// No replica of this node has started a failover election later than this.
    pub quiet_since: Timestamp,
    /// The replicas that were keeping up. After a crash, any other is behind this node's AOF.
    pub in_step: Vec<Endpoint>,
    /// Its replication offset while a replica was lagging. The AOF does not record offsets.
    pub written: u64,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The gate has raised the epoch in nodes.conf, and paused writes on the primary that it replaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TakingBack {
    pub from: NodeId,
    pub old_epoch: u64,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The member at which each node ID was last seen, to identify nodes that no longer answer.
pub type Roster = BTreeMap<NodeId, Member>;

/// The nodes that have left the cluster, or were lagging at a shutdown. Agents merge each other's
/// records, and the latest timestamp wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Departures(BTreeMap<NodeId, Departure>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Departure {
    left_at: Timestamp,
    back_at: Timestamp,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl ClusterState {
    pub fn has_left(&self) -> bool {
        self.node.is_some_and(|id| self.departures.has_left(id))
    }

    /// A node that has left stays out under a new ID too.
    pub fn run_as(&mut self, id: NodeId) {
        if self.node != Some(id) {
            if self.has_left() {
                // Dated long ago, because no server has banned the new ID.
                self.departures.record_leave(id, Timestamp(0));
            }
            self.admitted_run.clear();
            self.node = Some(id);
        }
    }

    /// Notes what the gate and a switchover will need to know about the running node.
    pub fn note(
        &mut self,
        me: &Node,
        history: &str,
        keys: u64,
        in_step: Vec<Endpoint>,
        now: Timestamp,
    ) {
        self.run_as(me.id);
        self.held_keys = keys > 0;
        self.note_role(me.serves_slots().then_some((me.epoch, history)), now);
        if let Some(term) = &mut self.term {
            term.in_step = in_step;
        }
    }

    /// Records the node's role. A slot move changes only the epoch, and a first replica only the
    /// replication ID. If both changed, the node was demoted and re-elected between observations.
    pub fn note_role(&mut self, primary_in: Option<(u64, &str)>, now: Timestamp) {
        let old = self.term.take();
        let lasting = old.clone().filter(|term| {
            primary_in.is_some_and(|(epoch, id)| term.epoch == epoch || term.replication_id == id)
        });
        if old.is_some() && lasting.is_none() {
            self.voted_on_at = now;
        }
        self.term = primary_in.map(|(epoch, id)| Term {
            epoch,
            replication_id: id.to_owned(),
            written: old.filter(|old| old.replication_id == id).map_or(0, |old| old.written),
            ..lasting.unwrap_or(Term { quiet_since: now, ..Term::default() })
        });
    }

    /// Records that a failover election may start at any time until `latest`, even if it fails.
    pub fn note_election(&mut self, latest: Timestamp) {
        self.voted_on_at = latest;
        if let Some(term) = &mut self.term {
            term.quiet_since = latest;
        }
    }
}

impl Departures {
    pub fn has_left(&self, id: NodeId) -> bool {
        self.0.get(&id).is_some_and(|departure| departure.left_at > departure.back_at)
    }

    /// When it last left, whether or not it has been asked back.
    pub fn left_at(&self, id: NodeId) -> Option<Timestamp> {
        self.0.get(&id).map(|departure| departure.left_at)
    }

    /// Supersedes any earlier record, even one from a clock that runs ahead.
    pub fn record_leave(&mut self, id: NodeId, now: Timestamp) {
        if !self.has_left(id) {
            let departure = self.0.entry(id).or_default();
            departure.left_at = now.max(Timestamp(departure.back_at.0.saturating_add(1)));
        }
    }

    pub fn record_return(&mut self, id: NodeId) {
        if let Some(departure) = self.0.get_mut(&id) {
            departure.back_at = departure.back_at.max(departure.left_at);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (id, theirs) in &other.0 {
            let ours = self.0.entry(*id).or_insert_with(|| theirs.clone());
            ours.left_at = ours.left_at.max(theirs.left_at);
            ours.back_at = ours.back_at.max(theirs.back_at);
        }
    }

    /// Drops the oldest beyond the limit, but never the entry of `own`.
    pub fn trim(&mut self, own: Option<NodeId>) {
        let others = self.0.iter().filter(|(id, _)| Some(**id) != own);
        let mut by_age: Vec<_> = others.map(|(id, departure)| (departure.left_at, *id)).collect();
        by_age.sort_unstable();
        for (_, id) in by_age.iter().rev().skip(MAX_DEPARTURES) {
            self.0.remove(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: usize) -> NodeId {
        format!("{number:040}").parse().unwrap()
    }

    #[test]
    fn the_latest_word_counts_whatever_the_clocks_say() {
        let mut here = Departures::default();
        here.record_leave(id(1), Timestamp(9_000));
        let mut there = here.clone();
        there.record_return(id(1));
        here.merge(&there);
        assert!(!here.has_left(id(1)));
        here.record_leave(id(1), Timestamp(5));
        there.merge(&here);
        assert!(there.has_left(id(1)));
    }

    #[test]
    fn a_node_stays_out_under_a_new_id_and_through_trimming() {
        let mut persisted = ClusterState::default();
        persisted.run_as(id(0));
        (0..200).for_each(|n| persisted.departures.record_leave(id(n), Timestamp(100 + n as u64)));
        persisted.run_as(id(500));
        persisted.departures.trim(persisted.node);
        assert!(persisted.has_left() && persisted.departures.has_left(id(199)));
        assert_eq!(persisted.departures.0.len(), MAX_DEPARTURES + 1);
    }

    #[test]
    fn only_an_election_ends_a_term() {
        let mut persisted = ClusterState::default();
        for (now, role, quiet_since, voted_on_at) in [
            (1, Some((1, "a")), Some(1), 0),
            (2, Some((1, "b")), Some(1), 0),
            (3, Some((7, "b")), Some(1), 0),
            (4, Some((9, "c")), Some(4), 4),
            (5, None, None, 5),
            (6, None, None, 5),
            (7, Some((11, "d")), Some(7), 5),
        ] {
            persisted.note_role(role, Timestamp(now));
            let found = (persisted.term.as_ref().map(|t| t.quiet_since.0), persisted.voted_on_at.0);
            assert_eq!(found, (quiet_since, voted_on_at), "at {now}");
        }
    }
}
