//! The cluster's slots and the agents' orders, as one agent finds them.

use std::collections::BTreeSet;

use super::{Layout, Step, transfers};
use crate::cluster::model::{Peer, Survey};
use crate::model::cluster::NodeId;
use crate::model::state::slot_moves::SlotState;
use crate::model::{Cause, Problem};

#[derive(Debug)]
pub struct View {
    pub survey: Survey,
    pub layout: Result<Layout, Problem>,
    pub persisted: SlotState,
}

impl View {
    pub fn next(&self) -> Step {
        match &self.layout {
            Ok(layout) => super::next(layout, &self.persisted, self.survey.me().and_then(Peer::id)),
            Err(problem) => Step::Wait(problem.clone()),
        }
    }

    /// Whether `step` deals with slots that are open already.
    pub fn closes_slots(&self, step: &Step) -> bool {
        match step {
            Step::Move { slots, .. } => self.layout.as_ref().is_ok_and(|it| it.has_open(slots)),
            step => matches!(step, Step::Close { .. }),
        }
    }

    pub fn has_own_open_slots(&self) -> bool {
        self.survey.answering().any(|(peer, it)| peer.is_me && !it.me().open_slots.is_empty())
    }

    /// Why the agent of one of these primaries has given the latest order up.
    pub fn given_up_by(&self, nodes: &[NodeId]) -> Option<Problem> {
        let agents = nodes.iter().filter_map(|id| self.survey.node(*id)?.0.agent.as_ref());
        let mut stuck = agents.filter_map(|agent| agent.state.as_ref()?.slots.stuck.as_ref());
        stuck.find(|stuck| stuck.is_final(&self.persisted)).map(|stuck| stuck.problem.clone())
    }

    /// The slots that have yet to move under the open order.
    pub fn remaining(&self) -> Option<usize> {
        Some(
            super::transfers(self.layout.as_ref().ok()?, &self.persisted)
                .iter()
                .map(|transfer| transfer.count)
                .sum(),
        )
    }
}

/// The orders as they would be, or why they cannot be carried out.
pub type Proposal = Result<(Layout, SlotState), Problem>;

pub fn propose(view: &View, leaving: Option<&str>) -> Proposal {
    let (layout, mut persisted) = (view.layout.clone()?, view.persisted.clone());
    let shards = || layout.holders.iter().filter_map(|holder| holder.shard.as_deref());
    let mut bystanders = BTreeSet::new();
    if let Some(leaving) = leaving {
        persisted.set_leaving(leaving, true, view.survey.at);
        // A shard missing from the caller's `peers` will leave next, so give it no slots.
        let listed = view.survey.shards();
        bystanders = shards().filter(|shard| !listed.contains(shard)).map(str::to_owned).collect();
    }
    if !shards().any(|shard| !persisted.is_leaving(shard) && !bystanders.contains(shard)) {
        return Err(Problem::new(
            Cause::LastShard,
            "no shard would be left to take the slots",
            "add a shard, or `join` one that has left",
        ));
    }
    persisted.open_order(layout.newcomers(), bystanders, view.survey.at);
    let moves = transfers(&layout, &persisted);
    let ends = moves
        .iter()
        .flat_map(|transfer| [transfer.from, transfer.to])
        .filter_map(|id| layout.holder(id)?.hindrance.clone());
    // The other hindrances pass by themselves.
    let mut lasting = ends.filter(|problem| {
        problem.cause == Cause::PeerPaused || problem.cause == Cause::AgentUnreachable
    });
    match lasting.next() {
        Some(problem) => Err(problem),
        None => Ok((layout, persisted)),
    }
}
