//! When the sidecar moves slots without being asked.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::view::View;
use super::{Layout, Step};
use crate::model::cluster::NodeId;
use crate::model::state::slot_moves::SlotState;
use crate::model::status::cluster::{ClusterReport, NodeHealth};
use crate::model::{Backoff, Problem, Schedule, StableFor, Timestamp};

/// How long a new shard waits for the other new members. With them, slots move once, and to a
/// primary that has replicas.
const GATHERING: Duration = Duration::from_secs(30);

/// An open slot that no order explains may be a manual migration, so wait before closing it.
const OPEN_SLOT_GRACE: Duration = Duration::from_secs(2);

/// A shorter wait is part of ordinary work, such as a switchover.
const WAIT_GRACE: Duration = Duration::from_secs(10);

/// The backoff for a move that was given up. A retry may end in a rollback, which disturbs clients.
const RETRIES: Schedule = Schedule::millis(10_000, 2.0, 300_000);

#[derive(Default)]
pub struct Watch {
    newcomers_since: Option<Instant>,
    due: StableFor<Step>,
    /// The revision of the order that was given up.
    given_up: Option<Timestamp>,
    retry: Backoff,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    CloseOrder,
    Notify(Vec<NodeId>),
    /// Record that the move is stuck, or that it is not.
    Report(Option<Problem>),
    Move,
    /// This server has slots to move, but not yet.
    MoveLater,
    Nothing,
}

impl Watch {
    pub fn next(&mut self, view: &View, now: Instant) -> Due {
        let step = view.next();
        let lasted = self.due.see(step.clone(), now);
        match step {
            Step::Done => Due::CloseOrder,
            Step::Others(nodes) => Due::Notify(nodes),
            Step::Wait(_) if !view.persisted.order_open() && !view.has_own_open_slots() => {
                Due::Report(None)
            }
            Step::Wait(_) if lasted < WAIT_GRACE => Due::Nothing,
            Step::Wait(problem) => Due::Report(Some(problem)),
            Step::Move { .. } | Step::Close { .. } => {
                let abandoned = lasted >= OPEN_SLOT_GRACE && view.survey.own.auto_join;
                let is_ours = view.persisted.order_open() || view.persisted.stuck.is_some();
                if (is_ours || abandoned) && self.has_rested(&view.persisted, now) {
                    Due::Move
                } else {
                    Due::MoveLater
                }
            }
        }
    }

    /// Whether the retry backoff has passed. A new order or a `cancel` ends it at once.
    fn has_rested(&mut self, persisted: &SlotState, now: Instant) -> bool {
        if !persisted.stuck.as_ref().is_some_and(|stuck| stuck.is_final(persisted)) {
            self.retry = Backoff::default();
        } else if self.given_up.replace(persisted.revision()) != self.given_up {
            self.retry.delay(RETRIES, now);
        }
        let has_rested = self.retry.is_due(now);
        self.given_up.take_if(|_| has_rested);
        has_rested
    }

    /// The order that gives a new shard its share of the slots, once it is due.
    pub fn welcome(&mut self, view: &View, now: Instant) -> Option<SlotState> {
        let layout = view.layout.as_ref().ok().filter(|_| view.survey.own.auto_join)?;
        let stays = |id: &NodeId| {
            let shard = layout.holder(*id).and_then(|holder| holder.shard.as_deref());
            shard.is_some_and(|shard| !view.persisted.is_leaving(shard))
        };
        if !layout.newcomers().difference(&view.persisted.order.newcomers).any(stays)
            || (!gathered(view, layout)
                && now - *self.newcomers_since.get_or_insert(now) < GATHERING)
        {
            return None;
        }
        let mut ordered = view.persisted.clone();
        ordered.open_order(layout.newcomers(), BTreeSet::new(), view.survey.at);
        Some(ordered)
    }
}

/// Whether this server's own report calls for a survey of the others.
pub fn has_reason(auto_join: bool, report: &ClusterReport, persisted: &SlotState) -> bool {
    let primaries = || report.shards.iter().filter_map(|shard| Some((shard, shard.nodes.first()?)));
    let is_primary = primaries().any(|(_, node)| node.id.is_some() && node.id == report.node);
    let newcomer = primaries().any(|(shard, node)| {
        shard.slots.is_empty()
            && node.health == NodeHealth::Ok
            && node.id.is_some_and(|id| !persisted.order.newcomers.contains(&id))
    });
    let unasked =
        auto_join && is_primary && (!report.open_slots.is_empty() || (report.ok && newcomer));
    persisted.order_open() || persisted.stuck.is_some() || unasked
}

/// Whether every known member of each shard without slots is its primary or a linked replica.
fn gathered(view: &View, layout: &Layout) -> bool {
    let is_new =
        |shard: &str| view.survey.owner_of(shard).is_none() && !view.persisted.is_leaving(shard);
    let mut members = view.survey.peers.iter().filter(|peer| peer.shard().is_some_and(is_new));
    members.all(|peer| {
        peer.server
            .as_ref()
            .is_ok_and(|server| server.link_up || layout.holder(server.id()).is_some())
    })
}
