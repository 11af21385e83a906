//! The cluster's slots and the agents' orders, as one agent finds them.

use anyhow::{Context, Result};
use futures_util::future::join_all;

use super::act::End;
use super::plan::{self, Layout, Step};
use crate::cluster::model::{Peer, Survey};
use crate::cluster::observe;
use crate::model::cluster::NodeId;
use crate::model::problem::Problem;
use crate::model::state::slot_moves::{SlotState, Stuck};
use crate::pod::PodContext;

pub struct View {
    pub survey: Survey,
    pub layout: Result<Layout, Problem>,
    pub persisted: SlotState,
}

impl View {
    /// Also keeps what the peers know, so that an order outlives the agent that took it.
    pub async fn take(pod: &PodContext) -> Result<Self> {
        let survey = observe::survey(pod).await;
        let persisted = pod.state.update(|state| {
            let of_peers =
                survey.peers.iter().filter_map(|peer| peer.agent.as_ref()?.state.as_ref());
            of_peers.for_each(|theirs| state.slots.merge(&theirs.slots));
            state.slots.clone()
        })?;
        Ok(Self { layout: Layout::of(&survey), survey, persisted })
    }

    pub fn next(&self) -> Step {
        match &self.layout {
            Ok(layout) => plan::next(layout, &self.persisted, self.survey.me().and_then(Peer::id)),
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

    pub fn note_stuck(&self, pod: &PodContext, stuck: Option<Stuck>) -> Result<(), Problem> {
        if pod.state.peek()?.slots.stuck != stuck {
            stuck.iter().for_each(|stuck| tracing::warn!("{}", stuck.trouble()));
            pod.state.update(|state| state.slots.stuck = stuck)?;
        }
        Ok(())
    }

    pub async fn end(&self, pod: &PodContext, id: NodeId) -> Result<End<'_>> {
        let (peer, server) = self.survey.node(id).context("a primary has stopped answering")?;
        Ok(End::connect(pod, peer, server).await?)
    }

    pub async fn own_end(&self, pod: &PodContext) -> Result<End<'_>> {
        self.end(pod, self.survey.me().and_then(Peer::id).context("the server is absent")?).await
    }

    /// Changes the orders, and tells the peers to read them.
    pub async fn record(
        &mut self,
        pod: &PodContext,
        change: impl FnOnce(&mut SlotState),
    ) -> Result<()> {
        let (before, mut changed) = (self.persisted.clone(), self.persisted.clone());
        change(&mut changed);
        if changed != before {
            // Merging keeps whatever arrived since this view was taken.
            self.persisted = pod.state.update(|state| {
                state.slots.merge(&changed);
                state.slots.clone()
            })?;
            let primaries: Vec<NodeId> = self
                .layout
                .iter()
                .flat_map(|layout| &layout.holders)
                .map(|holder| holder.id)
                .collect();
            self.notify_peers(pod, &primaries).await;
        }
        Ok(())
    }

    /// A lost nudge is repeated by whoever still waits.
    pub async fn notify_peers(&self, pod: &PodContext, nodes: &[NodeId]) {
        let peers = nodes
            .iter()
            .filter_map(|id| self.survey.node(*id))
            .filter(|(peer, _)| !peer.is_me && peer.agent.is_some());
        join_all(peers.map(|(peer, _)| pod.dialer.notify_peer(&peer.member))).await;
    }

    /// The slots that have yet to move under the open order.
    pub fn remaining(&self) -> Option<usize> {
        Some(
            plan::transfers(self.layout.as_ref().ok()?, &self.persisted)
                .iter()
                .map(|transfer| transfer.count)
                .sum(),
        )
    }
}
