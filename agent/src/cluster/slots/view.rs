//! Takes a view of the slots, and keeps the orders in the state file.

use anyhow::{Context, Result};
use futures_util::future::join_all;

use super::act::End;
use super::plan::Layout;
use super::plan::view::View;
use crate::cluster::model::Peer;
use crate::cluster::observe;
use crate::model::Problem;
use crate::model::cluster::NodeId;
use crate::model::state::slot_moves::{SlotState, Stuck};
use crate::pod::PodContext;

impl View {
    /// Also stores the peers' orders, so that an order outlives the agent that accepted it.
    pub async fn take(pod: &PodContext) -> Result<Self> {
        let survey = observe::survey(pod).await;
        let mut orders = SlotState::default();
        let shared = survey.peers.iter().filter_map(|peer| peer.agent.as_ref()?.state.as_ref());
        shared.for_each(|theirs| orders.merge(&theirs.slots));
        let persisted = merge(pod, orders).await?;
        Ok(Self { layout: Layout::of(&survey), survey, persisted })
    }

    pub async fn note_stuck(&self, pod: &PodContext, stuck: Option<Stuck>) -> Result<(), Problem> {
        if pod.state.peek()?.slots.stuck != stuck {
            stuck.iter().for_each(|stuck| tracing::warn!("{}", stuck.trouble()));
            pod.state.change(move |state| state.slots.stuck.clone_from(&stuck)).await?;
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
            self.persisted = merge(pod, changed).await?;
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

    /// Failures are ignored, because an agent that is still waiting notifies again.
    pub async fn notify_peers(&self, pod: &PodContext, nodes: &[NodeId]) {
        let peers = nodes
            .iter()
            .filter_map(|id| self.survey.node(*id))
            .filter(|(peer, _)| !peer.is_me && peer.agent.is_some());
        join_all(peers.map(|(peer, _)| pod.dialer.notify_peer(&peer.member))).await;
    }
}

async fn merge(pod: &PodContext, orders: SlotState) -> Result<SlotState, Problem> {
    pod.state.change(move |state| state.slots.merge(&orders)).await?;
    Ok(pod.state.peek()?.slots.clone())
}
