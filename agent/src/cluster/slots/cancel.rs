//! Ends a move early, and leaves no slot open.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::mover::{Mover, Until};
use super::plan::Step;
use super::plan::view::View;
use crate::cluster::model::Peer;
use crate::model::cluster::{NodeId, SlotSet};
use crate::model::state::slot_moves::SlotState;
use crate::model::{ActionState, Cause, Outcome, Problem, Topology};
use crate::pod::PodContext;
use crate::pod::progress::Progress;

/// Time for the other agents to finish their batch, or to roll it back.
const DEADLINE: Duration = Duration::from_secs(60);
/// The timeout when no agent is working on an open slot, or a move waits for an absent node.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

/// Withdraws the open order on all agents. True if there was one, or a slot is open.
pub async fn call_off(pod: &PodContext) -> Result<bool> {
    if pod.settings.topology != Topology::Cluster {
        return Ok(false);
    }
    let mut view = View::take(pod).await?;
    let moving = view.persisted.order_open() || !open_slots(&view).is_empty();
    if moving {
        view.record(pod, SlotState::cancel).await?;
    }
    Ok(moving)
}

/// What remains of `cancel` once the order is withdrawn and this pod's action has stopped.
pub async fn await_closed(pod: &PodContext) -> Result<Outcome> {
    let began = Instant::now();
    let mut busy_at = began;
    loop {
        let busy_here = match pod.run_dir.try_lock_action()? {
            Some(_lock) => close_own(pod, &Progress::default()).await.map(|()| false)?,
            None => true,
        };
        let view = View::take(pod).await?;
        let (open, busy) =
            (open_slots(&view), busy_here || view.survey.peers.iter().any(may_be_moving));
        if busy {
            busy_at = Instant::now();
        }
        let out_of_time = began.elapsed() > DEADLINE || busy_at.elapsed() > IDLE_TIMEOUT;
        if open.is_empty() && (!busy || out_of_time) {
            return Ok(Outcome::Done(
                "the move of slots is called off, and no slot is open".into(),
            ));
        }
        let givers: Vec<NodeId> = match view.next() {
            Step::Others(nodes) => nodes,
            Step::Wait(problem) if out_of_time => {
                let detail = format!("slots {open} stay open: {}", problem.detail);
                return Ok(Outcome::Failed(Problem::new(Cause::OpenSlot, detail, problem.cure)));
            }
            _ => Vec::new(),
        };
        if let Some(problem) = view.given_up_by(&givers).filter(|it| it.cause == Cause::OpenSlot) {
            return Ok(Outcome::Failed(problem));
        }
        if out_of_time {
            let names: Vec<String> = givers.iter().map(|id| view.survey.name_of(*id)).collect();
            let detail = format!("slots {open} are still open at {}", names.join(", "));
            let cure =
                "start the sidecar there if it is down, and run `redis-agent cancel` in that pod";
            return Ok(Outcome::Failed(Problem::new(Cause::OpenSlot, detail, cure)));
        }
        view.notify_peers(pod, &givers).await;
        tokio::time::sleep(POLL).await;
    }
}

/// Finishes this server's open slots, or rolls them back. The caller holds the action lock.
pub async fn close_own(pod: &PodContext, progress: &Progress) -> Result<()> {
    let view = View::take(pod).await?;
    match Box::pin(Mover::new(pod, progress).run(view, Until::OwnSlotsClosed)).await {
        // Any other problem says why the move was rolled back.
        Err(error)
            if error.downcast_ref().is_none_or(|it: &Problem| it.cause == Cause::OpenSlot) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}

fn open_slots(view: &View) -> SlotSet {
    let markers = view.survey.answering().flat_map(|(_, server)| &server.me().open_slots);
    markers.map(|open| open.slot).collect()
}

/// It may open one more batch before it hears that the order is withdrawn.
fn may_be_moving(peer: &Peer) -> bool {
    peer.agent.iter().flat_map(|agent| &agent.action).any(|action| {
        action.state == ActionState::Running
            && ["move_slots", "rebalance", "leave"].contains(&action.action.as_str())
    })
}
