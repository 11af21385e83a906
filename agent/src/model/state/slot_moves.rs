//! What agents tell each other about moving slots.
//!
//! No agent leads. Each keeps this in its state file, merges those of its peers, and moves only
//! the slots of its own server.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::UnknownFields;
use crate::model::cluster::NodeId;
use crate::model::{Cause, Info, Problem, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlotState {
    /// The latest request to even the slots out.
    pub order: Order,
    /// Orders up to this one are fulfilled or cancelled.
    pub closed: Timestamp,
    /// The latest decision on each shard that was ever told to leave.
    pub shards: BTreeMap<String, ShardWord>,
    /// Why this agent's own slot moves are stuck. It is never merged from peers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Stuck>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Order {
    pub at: Timestamp,
    /// The primaries that had no slots then. If this is cancelled, they trigger no new rebalance.
    pub newcomers: BTreeSet<NodeId>,
    /// Shards that neither give nor receive, as they are about to leave too.
    pub bystanders: BTreeSet<String>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShardWord {
    pub at: Timestamp,
    pub leaving: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Why slots that should move do not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stuck {
    pub problem: Problem,
    /// The revision of the orders under which a move failed. `None` while it only waits.
    #[serde(default)]
    pub given_up_at: Option<Timestamp>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl Stuck {
    pub fn waiting(problem: Problem) -> Self {
        Self { problem, given_up_at: None, unknown: UnknownFields::new() }
    }

    pub fn given_up(problem: Problem, orders: &SlotState) -> Self {
        Self { given_up_at: Some(orders.revision()), ..Self::waiting(problem) }
    }

    /// Whether a move has failed, and nobody has given an order or cancelled one since.
    pub fn is_final(&self, orders: &SlotState) -> bool {
        self.given_up_at == Some(orders.revision())
    }

    /// As `status` and `doctor` show it.
    pub fn trouble(&self) -> Problem {
        let Problem { detail, cure, .. } = &self.problem;
        Problem::new(Cause::MoveStuck, format!("slots cannot move: {detail}"), cure)
    }
}

impl SlotState {
    /// Rises with each order and each `cancel`.
    pub fn revision(&self) -> Timestamp {
        self.order.at.max(self.closed)
    }

    pub fn cancel(&mut self) {
        self.closed = after(self.revision(), Timestamp::default());
    }

    pub fn order_open(&self) -> bool {
        self.order.at > self.closed
    }

    pub fn is_leaving(&self, shard: &str) -> bool {
        self.shards.get(shard).is_some_and(|word| word.leaving)
    }

    pub fn open_order(
        &mut self,
        newcomers: BTreeSet<NodeId>,
        bystanders: BTreeSet<String>,
        now: Timestamp,
    ) {
        let at = after(self.revision(), now);
        self.order = Order { at, newcomers, bystanders, ..Order::default() };
    }

    pub fn close_order(&mut self) {
        self.closed = self.closed.max(self.order.at);
    }

    pub fn set_leaving(&mut self, shard: &str, leaving: bool, now: Timestamp) {
        if self.is_leaving(shard) != leaving {
            let word = self.shards.entry(shard.to_owned()).or_default();
            (word.at, word.leaving) = (after(word.at, now), leaving);
        }
    }

    /// Gives the same result in any order.
    pub fn merge(&mut self, other: &Self) {
        let rank = |order: &Order| (order.at, order.bystanders.clone(), order.newcomers.clone());
        if rank(&other.order) > rank(&self.order) {
            self.order = other.order.clone();
        }
        self.closed = self.closed.max(other.closed);
        for (shard, theirs) in &other.shards {
            let ours = self.shards.entry(shard.clone()).or_default();
            if (theirs.at, theirs.leaving) > (ours.at, ours.leaving) {
                *ours = theirs.clone();
            }
        }
    }
}

/// The databases that hold keys, by `INFO keyspace`.
pub fn databases_in_use(info: &Info) -> impl Iterator<Item = u32> {
    info.fields().filter_map(|(name, _)| name.strip_prefix("db")?.parse().ok())
}

/// Returns a time after `earlier`, even if that came from a clock that runs ahead.
fn after(earlier: Timestamp, now: Timestamp) -> Timestamp {
    now.max(Timestamp(earlier.0.saturating_add(1)))
}
