//! Notices that slots should move: a new shard, an open slot, an order from a peer.
//!
//! At rest it reads only this server's own report, and asks no peer anything.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Notify, watch};

use super::view::View;
use crate::model::action::Request;
use crate::model::cluster::{ClusterReport, NodeHealth, NodeId};
use crate::model::slot_moves::SlotMemory;
use crate::model::standing::Standing;
use crate::model::wanted::Topology;
use crate::observe::Pod;
use crate::plan::slots::{Layout, Step, lacks_memory, transfers};
use crate::store::clock;
use crate::store::run_dir::Mark;
use crate::tasks::actions::Actions;
use crate::tasks::reconcile::is_paused;
use crate::tasks::streak::Streak;

const FIRST_PERIOD: Duration = Duration::from_millis(250);
const LONGEST_PERIOD: Duration = Duration::from_secs(5);
/// Anyone may nudge, so this bounds what a flood of nudges costs.
const LEAST_GAP: Duration = Duration::from_millis(50);
/// How long a new shard waits for the other new members. With them, slots move once, and to a
/// primary that has replicas.
const GATHERING: Duration = Duration::from_secs(30);
/// An open slot that no order explains may be in the hands of a person.
const OPEN_SLOT_GRACE: Duration = Duration::from_secs(2);

pub async fn keep_balanced(
    pods: watch::Receiver<Pod>,
    mut standings: watch::Receiver<Arc<Standing>>,
    actions: Arc<Actions>,
    nudges: Arc<Notify>,
) {
    if pods.borrow().wanted.topology != Topology::Cluster {
        return;
    }
    let mut watcher = Watcher::default();
    let (mut period, mut nudged) = (FIRST_PERIOD, false);
    loop {
        let pod = pods.borrow().clone();
        let report = standings.borrow_and_update().cluster.clone().unwrap_or_default();
        let is_free = || {
            pod.run_dir.managed()
                && !actions.running()
                && !pod.run_dir.has(Mark::Draining)
                && !is_paused(&pod)
        };
        let due =
            nudged || pod.state.peek().is_ok_and(|state| has_reason(&pod, &report, &state.slots));
        if !due {
            watcher = Watcher::default();
        } else if is_free() {
            nudged = watcher.check(&pod, &actions).await.unwrap_or_else(|error| {
                tracing::debug!("cannot check the slots: {error:#}");
                false
            });
            tokio::time::sleep(LEAST_GAP).await;
        }
        period = if due { LONGEST_PERIOD.min(period.mul_f32(1.2)) } else { FIRST_PERIOD };
        tokio::select! {
            () = tokio::time::sleep(if due { period } else { LONGEST_PERIOD }) => {}
            Ok(()) = standings.changed(), if !due => {}
            () = nudges.notified() => (period, nudged) = (FIRST_PERIOD, true),
        }
    }
}

fn has_reason(pod: &Pod, report: &ClusterReport, memory: &SlotMemory) -> bool {
    let primaries = || report.shards.iter().filter_map(|shard| Some((shard, shard.nodes.first()?)));
    let is_primary = primaries().any(|(_, node)| node.id.is_some() && node.id == report.node);
    let newcomer = primaries().any(|(shard, node)| {
        shard.slots.is_empty()
            && node.health == NodeHealth::Ok
            && node.id.is_some_and(|id| !memory.order.newcomers.contains(&id))
    });
    let unasked = pod.wanted.group.auto_join
        && is_primary
        && (!report.open_slots.is_empty() || (report.ok && newcomer));
    memory.order_open() || unasked
}

#[derive(Default)]
struct Watcher {
    newcomers_since: Option<Instant>,
    due: Streak<Step>,
    reported: Option<String>,
}

impl Watcher {
    /// True if it should look again even with no reason of its own.
    async fn check(&mut self, pod: &Pod, actions: &Actions) -> Result<bool> {
        let mut view = View::take(pod).await?;
        if pod.wanted.group.auto_join {
            self.welcome(pod, &mut view).await?;
        }
        match view.next() {
            Step::Done => view.record(pod, SlotMemory::close_order).await?,
            Step::Others(nodes) => view.nudge(pod, &nodes).await,
            Step::Wait(problem) => self.report(format!("slots wait to move: {problem}")),
            step @ (Step::Move { .. } | Step::Close { .. }) => {
                let abandoned = self.due.see(step) >= OPEN_SLOT_GRACE && pod.wanted.group.auto_join;
                if view.memory.order_open() || abandoned {
                    actions.submit_unasked(Request::MoveSlots {});
                }
                return Ok(pod.wanted.group.auto_join);
            }
        }
        Ok(false)
    }

    /// Gives the order that a new shard's share needs.
    async fn welcome(&mut self, pod: &Pod, view: &mut View) -> Result<()> {
        let Ok(layout) = view.layout.clone() else { return Ok(()) };
        let wanted = |id: &NodeId| {
            layout
                .holder(*id)
                .and_then(|holder| holder.shard.as_deref())
                .is_some_and(|shard| !view.memory.is_leaving(shard))
        };
        if !layout.newcomers().difference(&view.memory.order.newcomers).any(wanted) {
            return Ok(());
        }
        if !gathered(view, &layout)
            && self.newcomers_since.get_or_insert_with(Instant::now).elapsed() < GATHERING
        {
            return Ok(());
        }
        let mut ordered = view.memory.clone();
        ordered.open_order(layout.newcomers(), BTreeSet::new(), clock::now());
        match lacks_memory(&layout, &transfers(&layout, &ordered)) {
            Some(problem) => self.report(format!("a new shard gets no slots: {problem}")),
            None => view.record(pod, |memory| *memory = ordered).await?,
        }
        Ok(())
    }

    fn report(&mut self, line: String) {
        if self.reported.as_ref() != Some(&line) {
            tracing::warn!("{line}");
            self.reported = Some(line);
        }
    }
}

/// Whether each member of a shard without slots, in anyone's list, is its primary or a replica in step.
fn gathered(view: &View, layout: &Layout) -> bool {
    let is_new =
        |shard: &str| view.survey.owner_of(shard).is_none() && !view.memory.is_leaving(shard);
    let mut members = view.survey.peers.iter().filter(|peer| peer.shard().is_some_and(is_new));
    members.all(|peer| {
        peer.server
            .as_ref()
            .is_ok_and(|server| server.link_up || layout.holder(server.id()).is_some())
    })
}
