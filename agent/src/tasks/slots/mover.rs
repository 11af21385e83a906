//! Carries out this server's part of the open order, and waits for the others' if asked.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::view::View;
use crate::act::Progress;
use crate::act::slots::atomic::{self, Method};
use crate::act::slots::{End, by_key};
use crate::model::cluster::{NodeId, SlotSet};
use crate::model::problem::Problem;
use crate::model::slot_moves::SlotMemory;
use crate::observe::cluster::migration_running;
use crate::observe::{self, Pod};
use crate::plan::cluster::switchover::slots_moving;
use crate::plan::slots::{Holder, Step};

/// With no slot moved for this long, the caller is told why. The order stays open.
const STALL_LIMIT: Duration = Duration::from_secs(300);
const FIRST_POLL: Duration = Duration::from_millis(20);
const LONGEST_POLL: Duration = Duration::from_secs(1);
const NUDGE_EVERY: Duration = Duration::from_secs(2);
/// How long one plan is followed before the cluster is asked again.
const PLAN_LIFE: Duration = Duration::from_secs(2);
/// One atomic migration carries about this much, so that progress shows and a retry is cheap.
const ATOMIC_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    OwnPartDone,
    AllDone,
}

pub struct Mover<'a> {
    pod: &'a Pod,
    progress: &'a Progress,
    /// With connections of its own: MIGRATE blocks them, and SELECT changes them.
    private: Pod,
    atomic_works: bool,
    total: usize,
}

impl<'a> Mover<'a> {
    pub fn new(pod: &'a Pod, progress: &'a Progress) -> Self {
        Self {
            pod,
            progress,
            private: Pod { dialer: pod.dialer.fresh(), ..pod.clone() },
            atomic_works: true,
            total: 0,
        }
    }

    /// Gives the last view.
    pub async fn run(&mut self, mut view: View, until: Until) -> Result<View> {
        let (mut remaining, mut advanced, mut nudged) =
            (usize::MAX, Instant::now(), Instant::now());
        let began = Instant::now();
        loop {
            if let Some(now) = view.remaining().filter(|now| *now != remaining) {
                (remaining, advanced) = (now, Instant::now());
                self.show(remaining);
            }
            let waits_for = match view.next() {
                Step::Done => {
                    view.record(self.pod, SlotMemory::close_order).await?;
                    return Ok(view);
                }
                _ if self.progress.should_stop() => return Err(stopped().into()),
                Step::Move { slots, to, by_key } => {
                    failure(self.move_slots(&view, &slots, to, by_key, remaining).await)
                }
                Step::Close { slots, owner } => failure(
                    async { by_key::close(&self.pod.local().await?, &slots, owner).await }.await,
                ),
                Step::Wait(_) | Step::Others(_) if until == Until::OwnPartDone => return Ok(view),
                Step::Wait(problem) => Some(problem),
                Step::Others(nodes) => {
                    if nudged.elapsed() >= NUDGE_EVERY || !view.memory.order_open() {
                        view.nudge(self.pod, &nodes).await;
                        nudged = Instant::now();
                    }
                    Some(waiting_for_others(&view, &nodes))
                }
            };
            if let Some(problem) = waits_for {
                if until == Until::OwnPartDone || advanced.elapsed() > STALL_LIMIT {
                    return Err(problem.into());
                }
                self.progress.note(problem.detail);
                tokio::time::sleep((began.elapsed() / 10).clamp(FIRST_POLL, LONGEST_POLL)).await;
            }
            view = View::take(self.pod).await?;
        }
    }

    fn show(&mut self, remaining: usize) {
        self.total = self.total.max(remaining);
        self.progress.advance((self.total - remaining) as u64, self.total as u64);
    }

    async fn move_slots(
        &mut self,
        view: &View,
        slots: &SlotSet,
        to: NodeId,
        by_key: bool,
        remaining: usize,
    ) -> Result<()> {
        let layout = view.layout.as_ref().map_err(Clone::clone)?;
        let me = view
            .survey
            .me()
            .and_then(|me| layout.holder(me.id()?))
            .context("this server is no longer a primary")?;
        let (source, destination) = (self.end(view, me.id).await?, self.end(view, to).await?);
        self.progress.note(format!("moving slots from {} to {}", me.name, layout.name_of(to)));
        let method = Method::between(source.server.version, destination.server.version);
        if let Some(method) = method.filter(|_| self.atomic_works && !by_key) {
            if let Some(problem) = self.objection(view, &destination, layout.name_of(to)).await {
                return Err(problem.into());
            }
            let parts = me.bytes_in(slots.len()).div_ceil(ATOMIC_BYTES).max(1) as usize;
            let part = slots.iter().rev().take(slots.len().div_ceil(parts)).collect();
            if let Err(error) =
                atomic::migrate(self.pod, method, &source, &destination, &part, self.progress).await
            {
                tracing::warn!("{error:#}; moving key by key instead");
                self.atomic_works = false;
            }
            return Ok(());
        }
        // After a lost connection, a migration may have outlived the order to cancel it.
        if method.is_some() && migration_running(&source.link, source.server.version).await? {
            return Err(slots_moving("an atomic migration is still running").into());
        }
        let resumed = layout
            .holders
            .iter()
            .flat_map(|holder| &holder.open)
            .any(|open| slots.contains(open.slot));
        let descending: Vec<_> = slots.iter().rev().collect();
        let planned = Instant::now();
        let mut moved = 0;
        for batch in descending.chunks(by_key::BATCH) {
            let batch: SlotSet = batch.iter().copied().collect();
            by_key::open_destination(&source, &destination, &batch).await?;
            // A switchover shows in its agent's status before it looks for open slots, and this
            // opens them before it reads that status. So one of the two always sees the other.
            if !resumed
                && let Some(problem) = self.objection(view, &destination, layout.name_of(to)).await
            {
                by_key::abandon(&destination, &batch).await?;
                return Err(problem.into());
            }
            by_key::complete(
                &source,
                &destination,
                &batch,
                self.pod.dialer.passwords_for(&destination.link),
            )
            .await?;
            moved += batch.len();
            self.show(remaining.saturating_sub(moved));
            if !resumed && (self.progress.should_stop() || planned.elapsed() > PLAN_LIFE) {
                break;
            }
        }
        Ok(())
    }

    async fn objection(&self, view: &View, destination: &End<'_>, name: &str) -> Option<Problem> {
        let status = self.pod.dialer.agent_status(&destination.peer.member).await.ok();
        let mut memory = view.memory.clone();
        status
            .iter()
            .filter_map(|status| status.state.as_ref())
            .for_each(|state| memory.merge(&state.slots));
        if destination.peer.shard().is_some_and(|shard| memory.is_leaving(shard)) {
            return Some(Problem::new(
                "shard_leaving",
                format!("{name} has begun to leave"),
                "wait",
            ));
        }
        Holder::agent_hindrance(name, status.as_ref())
    }

    async fn end<'v>(&self, view: &'v View, id: NodeId) -> Result<End<'v>> {
        let (peer, server) = view.survey.node(id).context("a primary has stopped answering")?;
        Ok(End { peer, server, link: observe::cluster::link(&self.private, peer).await? })
    }
}

fn failure(result: Result<()>) -> Option<Problem> {
    result.err().map(|error| {
        Problem::from_error(
            &error,
            "move_failed",
            "the agent tries again; `redis-agent cancel` stops it",
        )
    })
}

fn stopped() -> Problem {
    Problem::new(
        "stopped",
        "the move was stopped between two batches",
        "run the command again to finish it",
    )
}

fn waiting_for_others(view: &View, nodes: &[NodeId]) -> Problem {
    let holders = || view.layout.iter().flat_map(|layout| &layout.holders);
    holders().find_map(|holder| holder.hindrance.clone()).unwrap_or_else(|| {
        let names: Vec<&str> = holders()
            .filter(|holder| nodes.contains(&holder.id))
            .map(|holder| holder.name.as_str())
            .collect();
        Problem::new(
            "waiting_for_peers",
            format!("waiting for the slots of {}", names.join(", ")),
            "read the logs of their agents",
        )
    })
}
