//! One part of a slot move, from this pod's server to one other primary.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::act::atomic::{self, Method};
use super::act::keys::Lister;
use super::act::notice::Notice;
use super::act::{End, by_key, functions, roll_back};
use super::checks;
use super::plan::view::View;
use super::plan::{Holder, Layout, room};
use crate::cluster::observe::migration_running;
use crate::cluster::plan::switchover::candidate::slots_moving;
use crate::model::cluster::{NodeId, Slot, SlotSet};
use crate::model::{Cause, Problem};
use crate::pod::PodContext;
use crate::pod::progress::Progress;

/// How long one plan is followed before the cluster is asked again.
const PLAN_LIFE: Duration = Duration::from_secs(2);
/// One atomic migration carries about this much, so that progress shows and a retry is cheap.
const ATOMIC_BYTES: u64 = 256 << 20;

pub struct Transfer<'a> {
    pod: &'a PodContext,
    progress: &'a Progress,
    view: &'a View,
    layout: &'a Layout,
    source: End<'a>,
    destination: End<'a>,
}

impl<'a> Transfer<'a> {
    pub async fn new(
        pod: &'a PodContext,
        progress: &'a Progress,
        view: &'a View,
        to: NodeId,
    ) -> Result<Self> {
        let layout = view.layout.as_ref().map_err(Clone::clone)?;
        let (source, destination) = (view.own_end(pod).await?, view.end(pod, to).await?);
        Ok(Self { pod, progress, view, layout, source, destination })
    }

    /// Moves some or all of `slots`, or gives the reason to wait. It clears `atomic_works` when an
    /// atomic migration fails, and tells `advance` how many slots have moved.
    pub async fn run(
        &self,
        slots: &SlotSet,
        only_by_key: bool,
        atomic_works: &mut bool,
        advance: impl FnMut(usize),
    ) -> Result<Option<Problem>> {
        let Self { source, destination, layout, .. } = self;
        let (from, to) = (source.server.id(), destination.server.id());
        let resumed = layout.has_open(slots);
        if !resumed && let Some(problem) = self.hindrance().await? {
            return Ok(Some(problem));
        }
        for library in checks::compare(self.pod, self.view, from, to).await? {
            functions::copy(&source.link, &destination.link, &library).await?;
            tracing::info!("copied the function library {library:?} to {}", layout.name_of(to));
        }
        self.progress.note(format!(
            "moving slots from {} to {}",
            layout.name_of(from),
            layout.name_of(to)
        ));
        let descending: Vec<Slot> = slots.iter().rev().collect();
        let method = Method::between(source.server.version, destination.server.version);
        // A migration keeps running if its agent dies, or if the command to cancel it is lost.
        if method.is_some() && migration_running(&source.link, source.server.version).await? {
            return Ok(Some(slots_moving("an atomic migration is still running")));
        }
        if let Some(method) = method.filter(|_| *atomic_works && !only_by_key) {
            let part = self.atomic_part(&descending).await?;
            match atomic::migrate(self.pod, method, source, destination, &part, self.progress).await
            {
                // The receiver is full, and would be so for a move by key too.
                Err(error) if error.is::<Problem>() => return Err(error),
                Err(error) => {
                    tracing::warn!("{error:#}; moving key by key instead");
                    *atomic_works = false;
                }
                Ok(()) => {}
            }
            return Ok(None);
        }
        self.by_key(&descending, resumed, advance).await
    }

    pub async fn roll_back(&self, slots: &SlotSet) -> Result<()> {
        self.progress.note(format!("rolling the move of slots {slots} back"));
        roll_back::roll_back(&self.source, &self.destination, slots).await
    }

    async fn by_key(
        &self,
        slots: &[Slot],
        resumed: bool,
        mut advance: impl FnMut(usize),
    ) -> Result<Option<Problem>> {
        let Self { source, destination, .. } = self;
        let (mut lister, planned, mut moved) = (Lister::new(source), Instant::now(), 0);
        while moved < slots.len() {
            let batch = lister.next_batch(&slots[moved..]).await?;
            destination.check_room(batch.bytes).await?;
            by_key::open_destination(source, destination, &batch.slots).await?;
            // A switchover announces itself and then checks for open slots. This opens the slots
            // and then checks for a switchover, so at least one of the two sees the other.
            if !resumed && let Some(problem) = self.hindrance().await? {
                by_key::abandon(destination, &batch.slots).await?;
                return Ok(Some(problem));
            }
            moved += batch.slots.len();
            by_key::complete(source, destination, &mut lister, batch).await?;
            advance(moved);
            if !resumed && (self.progress.should_stop() || planned.elapsed() > PLAN_LIFE) {
                break;
            }
        }
        Ok(None)
    }

    /// The first of `slots` for one atomic migration. The destination ignores its `maxmemory`
    /// during one, so the keys are sized first unless all of the source's data would fit.
    async fn atomic_part(&self, slots: &[Slot]) -> Result<SlotSet> {
        let room = room(&self.destination.link.info("memory").await?);
        let used = self.source.server.used_memory;
        let (mut length, mut bytes) = (0, 0);
        if room.is_none_or(|room| room > used) {
            let giver = self.layout.holder(self.source.server.id());
            let parts = giver.map_or(0, |it| it.bytes_in(slots.len())).div_ceil(ATOMIC_BYTES);
            length = slots.len().div_ceil(parts.max(1) as usize);
        } else {
            let mut lister = Lister::new(&self.source);
            while length < slots.len() && bytes < ATOMIC_BYTES {
                let batch = lister.next_batch(&slots[length..]).await?;
                (length, bytes) = (length + batch.slots.len(), bytes + batch.bytes);
            }
            self.destination.check_room(bytes).await?;
        }
        Ok(slots[..length].iter().copied().collect())
    }

    /// Why no new slot may be opened, if something has changed since the view was taken.
    async fn hindrance(&self) -> Result<Option<Problem>> {
        for end in [&self.source, &self.destination] {
            if Notice::Handover.count(end).await? > 0 {
                return Ok(Some(Holder::handing_over(self.layout.name_of(end.server.id()))));
            }
        }
        let (peer, name) =
            (self.destination.peer, self.layout.name_of(self.destination.server.id()));
        let status = self.pod.dialer.agent_status(&peer.member).await.ok();
        let mut persisted = self.view.persisted.clone();
        status
            .iter()
            .flat_map(|status| &status.state)
            .for_each(|state| persisted.merge(&state.slots));
        if peer.shard().is_some_and(|shard| persisted.is_leaving(shard)) {
            return Ok(Some(Problem::new(
                Cause::ShardLeaving,
                format!("{name} has begun to leave"),
                "wait",
            )));
        }
        Ok(Holder::agent_hindrance(name, status.as_ref()))
    }
}
