//! Carries out this server's part of the open order, and waits for the others' if asked.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::act::by_key;
use super::plan::Step;
use super::plan::view::View;
use super::transfer::Transfer;
use crate::model::cluster::NodeId;
use crate::model::state::slot_moves::{SlotState, Stuck};
use crate::model::{Backoff, Cause, Fault, FaultKind, Problem, Schedule};
use crate::pod::PodContext;
use crate::pod::progress::Progress;

/// With no slot moved for this long, the caller is told why. The order stays open.
const STALL_LIMIT: Duration = Duration::from_secs(300);
/// A step that is refused this often in a row is rolled back.
const TRIES: u32 = 3;
const BETWEEN_TRIES: Duration = Duration::from_millis(250);
/// A step that keeps failing with transient errors for this long is rolled back too.
const TIMEOUT: Duration = Duration::from_secs(30);
const POLLS: Schedule = Schedule::millis(20, 1.1, 1000);
const NOTIFY_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// It starts no new move, whatever the order says.
    OwnSlotsClosed,
    OwnPartDone,
    AllDone,
}

pub struct Mover<'a> {
    pod: &'a PodContext,
    progress: &'a Progress,
    atomic_works: bool,
    total: usize,
    /// Since when steps have failed, and how many of them were refused.
    failing: Option<(Instant, u32)>,
}

impl<'a> Mover<'a> {
    pub fn new(pod: &'a PodContext, progress: &'a Progress) -> Self {
        Self { pod, progress, atomic_works: true, total: 0, failing: None }
    }

    /// Gives the last view.
    pub async fn run(&mut self, mut view: View, until: Until) -> Result<View> {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        let (mut remaining, mut advanced, mut notified) = (usize::MAX, began, began);
        loop {
            if let Some(now) = view.remaining().filter(|now| *now != remaining) {
                (remaining, advanced, self.failing) = (now, Instant::now(), None);
                self.total = self.total.max(remaining);
                self.progress.advance((self.total - remaining) as u64, self.total as u64);
            }
            let step = view.next();
            let closes_slots = view.closes_slots(&step);
            let waits_for = match step {
                Step::Done => {
                    view.note_stuck(self.pod, None).await?;
                    view.record(self.pod, SlotState::close_order).await?;
                    return Ok(view);
                }
                _ if !closes_slots && until == Until::OwnSlotsClosed => return Ok(view),
                _ if !closes_slots && self.progress.should_stop() => return Err(stopped().into()),
                Step::Move { .. } | Step::Close { .. } => {
                    match Box::pin(self.take(&view, &step, remaining)).await {
                        Ok(waits_for) => {
                            self.failing = None;
                            view.note_stuck(self.pod, None).await?;
                            waits_for
                        }
                        Err(error) if self.is_hopeless(&error) => {
                            return Err(Box::pin(self.give_up(&view, &error)).await.into());
                        }
                        Err(error) => {
                            self.progress.note(format!("{error:#}"));
                            tokio::time::sleep(BETWEEN_TRIES).await;
                            None
                        }
                    }
                }
                Step::Wait(_) | Step::Others(_) if until != Until::AllDone => return Ok(view),
                Step::Wait(problem) => {
                    self.failing = None;
                    Some(problem)
                }
                Step::Others(nodes) => {
                    if let Some(problem) = view.given_up_by(&nodes) {
                        return Err(problem.into());
                    }
                    if notified.elapsed() >= NOTIFY_EVERY || !view.persisted.order_open() {
                        view.notify_peers(self.pod, &nodes).await;
                        notified = Instant::now();
                    }
                    Some(waiting_for_others(&view, &nodes))
                }
            };
            if let Some(problem) = waits_for {
                if until != Until::AllDone || advanced.elapsed() > STALL_LIMIT {
                    return Err(problem.into());
                }
                self.progress.note(problem.detail);
                tokio::time::sleep(backoff.next(POLLS)).await;
            }
            view = View::take(self.pod).await?;
        }
    }

    /// Gives the reason to wait, if there is one.
    async fn take(
        &mut self,
        view: &View,
        step: &Step,
        remaining: usize,
    ) -> Result<Option<Problem>> {
        let Self { pod, progress, total, .. } = *self;
        match step {
            Step::Move { slots, to, by_key } => {
                let done = total.saturating_sub(remaining);
                let advance =
                    |moved| progress.advance(total.min(done + moved) as u64, total as u64);
                let transfer = Transfer::new(pod, progress, view, *to).await?;
                transfer.run(slots, *by_key, &mut self.atomic_works, advance).await
            }
            Step::Close { slots, owner } => {
                by_key::close(&view.own_end(pod).await?, slots, *owner).await.map(|()| None)
            }
            _ => Ok(None),
        }
    }

    fn is_hopeless(&mut self, error: &anyhow::Error) -> bool {
        let (since, refusals) = self.failing.get_or_insert((Instant::now(), 0));
        *refusals += u32::from(!error.downcast_ref().is_some_and(usually_passes));
        *refusals >= TRIES || since.elapsed() > TIMEOUT || self.progress.should_stop()
    }

    /// Closes this server's open slots, and tells the other agents and `doctor` why.
    async fn give_up(&mut self, view: &View, error: &anyhow::Error) -> Problem {
        let cure =
            "remove that cause. The agents try again now and then, until `redis-agent cancel`";
        let mut problem = Problem::from_error(error, Cause::MoveFailed, cure);
        if let Err(error) = self.roll_back().await {
            let detail = format!(
                "{}. Slots stay open, as the rollback failed too: {error:#}",
                problem.detail
            );
            problem = Problem::new(
                Cause::OpenSlot,
                detail,
                "remove either cause, and the agent closes them",
            );
        }
        let stuck = Stuck::given_up(problem.clone(), &view.persisted);
        if let Err(unwritten) = view.note_stuck(self.pod, Some(stuck)).await {
            tracing::warn!("cannot record that the move is stuck: {unwritten}");
        }
        problem
    }

    async fn roll_back(&mut self) -> Result<()> {
        let mut previous = None;
        loop {
            let view = View::take(self.pod).await?;
            let step = view.next();
            anyhow::ensure!(previous.as_ref() != Some(&step), "the slots are open again");
            match &step {
                Step::Wait(problem) if view.has_own_open_slots() => {
                    return Err(problem.clone().into());
                }
                _ if !view.closes_slots(&step) => return Ok(()),
                Step::Move { slots, to, .. } => {
                    Transfer::new(self.pod, self.progress, &view, *to)
                        .await?
                        .roll_back(slots)
                        .await?
                }
                _ => drop(self.take(&view, &step, 0).await?),
            }
            previous = Some(step);
        }
    }
}

/// MIGRATE passes the receiver's error on inside its own.
fn usually_passes(fault: &Fault) -> bool {
    const PASSING: [&str; 10] = [
        "CLUSTERDOWN",
        "TRYAGAIN",
        "MOVED",
        "LOADING",
        "BUSY",
        "NOREPLICAS",
        "WRONGPASS",
        "know about node",
        "Unknown node",
        "trim job",
    ];
    !matches!(fault.kind, FaultKind::Reply { .. }) || PASSING.iter().any(|text| fault.says(text))
}

fn stopped() -> Problem {
    Problem::new(
        Cause::Stopped,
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
            Cause::WaitingForPeers,
            format!("waiting for the slots of {}", names.join(", ")),
            "read the logs of their agents",
        )
    })
}
