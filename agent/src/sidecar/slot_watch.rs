//! Notices that slots should move: a new shard, an open slot, an order from a peer.
//!
//! At rest it reads only this server's own report, and asks no peer anything.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Notify, watch};

use super::actions::Actions;
use super::reconcile::is_paused;
use crate::cluster::slots::checks;
use crate::cluster::slots::migration_users::MigrationUsers;
use crate::cluster::slots::plan::{Layout, Step};
use crate::cluster::slots::view::View;
use crate::model::action::Request;
use crate::model::assessment::RoleAssessment;
use crate::model::cause::Cause;
use crate::model::cluster::NodeId;
use crate::model::problem::Problem;
use crate::model::settings::Topology;
use crate::model::state::slot_moves::{SlotState, Stuck};
use crate::model::status::cluster::{ClusterReport, NodeHealth};
use crate::model::time::Timestamp;
use crate::pod::PodContext;
use crate::pod::streak::StableFor;
use crate::store::clock;
use crate::store::run_dir::Mark;

const FIRST_PERIOD: Duration = Duration::from_millis(250);
const LONGEST_PERIOD: Duration = Duration::from_secs(5);
/// Anyone may nudge, so this bounds what a flood of nudges costs.
const LEAST_GAP: Duration = Duration::from_millis(50);
/// How long a new shard waits for the other new members. With them, slots move once, and to a
/// primary that has replicas.
const GATHERING: Duration = Duration::from_secs(30);
/// An open slot that no order explains may be in the hands of a person.
const OPEN_SLOT_GRACE: Duration = Duration::from_secs(2);
/// A shorter wait is part of ordinary work, such as a switchover.
const WAIT_GRACE: Duration = Duration::from_secs(10);
/// After a move has been given up. A try may end in a rollback, which disturbs clients.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

pub async fn keep_balanced(
    pods: watch::Receiver<PodContext>,
    mut assessments: watch::Receiver<Arc<RoleAssessment>>,
    actions: Arc<Actions>,
    notifications: Arc<Notify>,
) {
    if pods.borrow().settings.topology != Topology::Cluster {
        return;
    }
    let mut watcher = Watcher::default();
    let (mut period, mut notified) = (FIRST_PERIOD, false);
    let (mut migration_users, mut may_have_users) = (MigrationUsers::default(), true);
    loop {
        let pod = pods.borrow().clone();
        let report = assessments.borrow_and_update().cluster.clone().unwrap_or_default();
        let is_free = || {
            pod.run_dir.managed()
                && !actions.running()
                && !pod.run_dir.has(Mark::Draining)
                && !is_paused(&pod)
        };
        let due =
            notified || pod.state.peek().is_ok_and(|state| has_reason(&pod, &report, &state.slots));
        may_have_users |= due;
        // This agent's own migration may be waiting for its turn.
        if may_have_users && pod.run_dir.managed() && !actions.running() {
            may_have_users = migration_users.sweep(&pod).await.unwrap_or(true);
        }
        if !due {
            watcher = Watcher::default();
        } else if is_free() {
            notified = watcher.check(&pod, &actions).await.unwrap_or_else(|error| {
                tracing::debug!("cannot check the slots: {error:#}");
                false
            });
            tokio::time::sleep(LEAST_GAP).await;
        }
        period = if due { LONGEST_PERIOD.min(period.mul_f32(1.2)) } else { FIRST_PERIOD };
        tokio::select! {
            () = tokio::time::sleep(if due { period } else { LONGEST_PERIOD }) => {}
            Ok(()) = assessments.changed(), if !due => {}
            () = notifications.notified() => (period, notified) = (FIRST_PERIOD, true),
        }
    }
}

fn has_reason(pod: &PodContext, report: &ClusterReport, persisted: &SlotState) -> bool {
    let primaries = || report.shards.iter().filter_map(|shard| Some((shard, shard.nodes.first()?)));
    let is_primary = primaries().any(|(_, node)| node.id.is_some() && node.id == report.node);
    let newcomer = primaries().any(|(shard, node)| {
        shard.slots.is_empty()
            && node.health == NodeHealth::Ok
            && node.id.is_some_and(|id| !persisted.order.newcomers.contains(&id))
    });
    let unasked = pod.settings.group.auto_join
        && is_primary
        && (!report.open_slots.is_empty() || (report.ok && newcomer));
    persisted.order_open() || persisted.stuck.is_some() || unasked
}

#[derive(Default)]
struct Watcher {
    newcomers_since: Option<Instant>,
    due: StableFor<Step>,
    /// Since when the move has stood given up, and how long it rests.
    given_up: StableFor<Timestamp>,
    rest: Duration,
}

impl Watcher {
    /// True if it should look again even with no reason of its own.
    async fn check(&mut self, pod: &PodContext, actions: &Actions) -> Result<bool> {
        let mut view = View::take(pod).await?;
        let auto_join = pod.settings.group.auto_join;
        let refusal = if auto_join { self.welcome(pod, &mut view).await? } else { None };
        let step = view.next();
        let lasted = self.due.see(step.clone());
        let stuck = match step {
            Step::Done => {
                view.record(pod, SlotState::close_order).await?;
                refusal
            }
            Step::Others(nodes) => {
                view.notify_peers(pod, &nodes).await;
                refusal
            }
            Step::Wait(_) if !view.persisted.order_open() && !view.has_own_open_slots() => None,
            Step::Wait(_) if lasted < WAIT_GRACE => return Ok(false),
            Step::Wait(problem) => Some(problem),
            Step::Move { .. } | Step::Close { .. } => {
                let abandoned = lasted >= OPEN_SLOT_GRACE && auto_join;
                let is_ours = view.persisted.order_open() || view.persisted.stuck.is_some();
                if (is_ours || abandoned) && self.has_rested(&view.persisted) {
                    actions.submit_unasked(Request::MoveSlots {});
                }
                return Ok(auto_join);
            }
        };
        view.note_stuck(pod, stuck.map(Stuck::waiting))?;
        Ok(false)
    }

    /// A new order or a `cancel` ends the rest at once.
    fn has_rested(&mut self, persisted: &SlotState) -> bool {
        if !persisted.stuck.as_ref().is_some_and(|stuck| stuck.is_final(persisted)) {
            self.rest = Duration::ZERO;
        } else if self.given_up.see(persisted.revision()) < self.rest.max(FIRST_RETRY) {
            return false;
        } else {
            self.rest = LONGEST_RETRY.min(self.rest.max(FIRST_RETRY) * 2);
        }
        self.given_up.end();
        true
    }

    /// Gives the order that a new shard's share needs, or the reason not to.
    async fn welcome(&mut self, pod: &PodContext, view: &mut View) -> Result<Option<Problem>> {
        let Ok(layout) = view.layout.clone() else { return Ok(None) };
        let settings = |id: &NodeId| {
            layout
                .holder(*id)
                .and_then(|holder| holder.shard.as_deref())
                .is_some_and(|shard| !view.persisted.is_leaving(shard))
        };
        if !layout.newcomers().difference(&view.persisted.order.newcomers).any(settings) {
            return Ok(None);
        }
        if !gathered(view, &layout)
            && self.newcomers_since.get_or_insert_with(Instant::now).elapsed() < GATHERING
        {
            return Ok(None);
        }
        let mut ordered = view.persisted.clone();
        ordered.open_order(layout.newcomers(), BTreeSet::new(), clock::now());
        let objection = checks::objection(pod, view, &ordered).await.unwrap_or_else(|error| {
            Some(Problem::from_error(&error, Cause::MoveFailed, "the agent keeps trying"))
        });
        if objection.is_none() {
            view.record(pod, |persisted| *persisted = ordered).await?;
        }
        Ok(objection)
    }
}

/// Whether each member of a shard without slots, in anyone's list, is its primary or a replica in step.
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
