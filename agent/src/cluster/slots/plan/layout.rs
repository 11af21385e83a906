//! A survey, reduced to the primaries and what each holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::model::{Peer, Server, Survey};
use crate::cluster::plan::head_of;
use crate::model::cluster::{NodeId, OpenSlot, Slot, SlotSet};
use crate::model::status::Status;
use crate::model::{ActionState, Cause, Problem};

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Each slot is in exactly one.
    pub holders: Vec<Holder>,
    /// The shard of every node that is remembered, dead ones too.
    pub shards: BTreeMap<NodeId, String>,
}

/// A primary, which may be a new one with no slots.
#[derive(Clone, Debug)]
pub struct Holder {
    pub id: NodeId,
    pub name: String,
    /// `None` if no agent knows it. Its slots are then left alone.
    pub shard: Option<String>,
    pub slots: SlotSet,
    pub open: Vec<OpenSlot>,
    pub keys: u64,
    pub used_memory: u64,
    pub maxmemory: u64,
    /// Why no new move to or from this primary may start.
    pub hindrance: Option<Problem>,
}

impl Layout {
    /// Fails unless every slot has an owner that answers.
    pub fn of(survey: &Survey) -> Result<Self, Problem> {
        let mut owners: Vec<_> =
            survey.answering().filter(|(_, server)| server.me().serves_slots()).collect();
        // At the end of a move, two nodes briefly claim the slot. The higher epoch wins.
        owners.sort_by_key(|(_, server)| Reverse(server.me().epoch));
        let shards: BTreeSet<&str> =
            survey.present().filter_map(|(peer, _)| peer.shard()).collect();
        let all_know = |id| owners.iter().all(|(_, owner)| owner.nodes.knows(id));
        let newcomers: Vec<_> = (shards.into_iter().filter_map(|shard| head_of(survey, shard)))
            .filter(|(_, head)| head.me().slots.is_empty() && all_know(head.id()))
            .collect();
        let mut layout = Self::default();
        let mut taken = SlotSet::default();
        for (peer, server) in owners.iter().chain(&newcomers) {
            let slots = server.me().slots.difference(&taken);
            taken = taken.union(&slots);
            let knows_all = owners.iter().all(|(_, owner)| server.nodes.knows(owner.id()));
            layout.holders.push(Holder::new(peer, server, slots, knows_all));
        }
        // No node claims a slot if its destination was asked before the move and its source after.
        for node in owners.iter().flat_map(|(_, owner)| owner.nodes.owners()) {
            if let Some(holder) = layout.holders.iter_mut().find(|holder| holder.id == node.id) {
                holder.slots = holder.slots.union(&node.slots.difference(&taken));
                taken = taken.union(&holder.slots);
            }
        }
        let orphans = taken.complement();
        if !orphans.is_empty() {
            let detail = format!("{} slots have no primary that answers", orphans.len());
            return Err(Problem::new(
                Cause::ClusterIncomplete,
                detail,
                "bring the cluster back to health; `redis-agent status` shows what it lacks",
            ));
        }
        layout.shards = survey
            .roster
            .iter()
            .filter_map(|(id, member)| Some((*id, member.shard.clone()?)))
            .collect();
        Ok(layout)
    }

    pub fn holder(&self, id: NodeId) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.id == id)
    }

    pub fn owner_of(&self, slot: Slot) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.slots.contains(slot))
    }

    /// The node itself, or the one that has taken its place as its shard's primary.
    pub fn successor_of(&self, id: NodeId) -> Option<&Holder> {
        let same_shard = |holder: &&Holder| {
            holder.shard.is_some() && holder.shard.as_ref() == self.shards.get(&id)
        };
        self.holder(id).or_else(|| self.holders.iter().find(same_shard))
    }

    /// Whether any primary has a marker for one of `slots`.
    pub fn has_open(&self, slots: &SlotSet) -> bool {
        self.holders.iter().flat_map(|holder| &holder.open).any(|open| slots.contains(open.slot))
    }

    pub fn newcomers(&self) -> BTreeSet<NodeId> {
        self.holders
            .iter()
            .filter(|holder| holder.slots.is_empty())
            .map(|holder| holder.id)
            .collect()
    }

    pub fn name_of(&self, id: NodeId) -> &str {
        self.holder(id).map_or("a node", |holder| &holder.name)
    }
}

impl Holder {
    fn new(peer: &Peer, server: &Server, slots: SlotSet, knows_all: bool) -> Self {
        let name = match peer.shard() {
            Some(shard) => format!("shard {shard} ({})", peer.name()),
            None => peer.name().to_string(),
        };
        let unsettled = (!server.cluster_ok || !knows_all).then(|| {
            Problem::new(
                Cause::ClusterUnsettled,
                format!("{name} does not see a healthy cluster yet"),
                "wait",
            )
        });
        Self {
            id: server.id(),
            shard: peer.shard().map(str::to_owned),
            slots,
            open: server.me().open_slots.clone(),
            keys: server.keys,
            used_memory: server.used_memory,
            maxmemory: server.maxmemory,
            hindrance: unsettled.or_else(|| Self::agent_hindrance(&name, peer.agent.as_ref())),
            name,
        }
    }

    /// A failover at either end would lose track of an open slot.
    pub fn agent_hindrance(name: &str, agent: Option<&Status>) -> Option<Problem> {
        let Some(agent) = agent else {
            return Some(Problem::new(
                Cause::AgentUnreachable,
                format!("the agent of {name} does not answer"),
                "start its sidecar",
            ));
        };
        let running = agent.action.as_ref().filter(|action| action.state == ActionState::Running);
        if agent.paused.is_some() {
            Some(Problem::new(
                Cause::PeerPaused,
                format!("the agent of {name} is paused"),
                "run `redis-agent resume` there",
            ))
        } else if agent.state.as_ref().is_some_and(|state| state.cluster.has_left()) {
            Some(Problem::new(
                Cause::PeerChanging,
                format!("{name} is leaving the cluster"),
                "wait",
            ))
        } else if agent.draining || running.is_some_and(|action| action.action == "switchover") {
            Some(Self::handing_over(name))
        } else {
            None
        }
    }

    pub fn handing_over(name: &str) -> Problem {
        Problem::new(Cause::PeerChanging, format!("{name} is handing its role over"), "wait")
    }

    /// An estimate of the data in `count` of its slots.
    pub fn bytes_in(&self, count: usize) -> u64 {
        let data = if self.keys == 0 { 0 } else { self.used_memory };
        data.saturating_mul(count as u64) / self.slots.len().max(1) as u64
    }
}
