//! Keeps this node in its place in a Redis Cluster.

pub mod act;
mod borrowed;
mod gate;
mod join;
mod leave;
mod left_behind;
pub mod model;
pub mod observe;
pub mod plan;
mod promote;
mod reconciler;
pub mod slots;
mod switchover;
mod take_back;

use std::time::Duration;

use anyhow::Result;

use self::model::{Peer, Server, Survey};
use self::plan::Step;
use crate::model::action::{Outcome, Request};
use crate::model::address::Endpoint;
use crate::model::cause::Cause;
use crate::model::info::Info;
use crate::model::problem::Problem;
use crate::model::state::cluster::ClusterState;
use crate::pod::PodContext;
use crate::pod::progress::Progress;
pub use gate::Gate;
pub use leave::dismiss;
pub use left_behind::hand_over;
pub use reconciler::{Reconciler, while_loading};

/// Between the surveys of an action. The servers talk to each other ten times a second.
const POLL: Duration = Duration::from_millis(100);
/// A replica that has acknowledged nothing for longer is not keeping up.
const IN_STEP_SECONDS: u64 = 5;

pub async fn perform(pod: &PodContext, request: &Request, progress: &Progress) -> Result<Outcome> {
    match request {
        Request::Join { member, peers } => {
            join::run(pod, member.as_deref(), peers.is_some(), progress).await
        }
        Request::Leave { member, shard: None, .. } => {
            leave::run(pod, member.as_deref(), progress).await
        }
        Request::Switchover { to, expect_primary, .. } => {
            switchover::run(pod, to.as_deref(), expect_primary.as_deref(), progress).await
        }
        Request::Promote { accept_data_loss } => {
            promote::run(pod, *accept_data_loss, progress).await
        }
        _ => Ok(Outcome::not_for(request, "cluster")),
    }
}

/// Changes the memory and returns it. The lock and the disk are touched only for a real change.
fn persist(pod: &PodContext, change: impl Fn(&mut ClusterState)) -> Result<ClusterState, Problem> {
    let before = pod.state.peek()?;
    let mut after = before.cluster.clone();
    change(&mut after);
    if after == before.cluster {
        return Ok(after);
    }
    pod.state.update(|state| {
        change(&mut state.cluster);
        state.cluster.clone()
    })
}

/// The replicas that keep up with this primary.
fn in_step(info: &Info) -> Vec<Endpoint> {
    let replicas = info.replicas().into_iter();
    let in_step = replicas.filter(|it| it.online && it.lag_seconds <= IN_STEP_SECONDS);
    in_step.map(|replica| replica.endpoint).collect()
}

/// This pod's server, or why there can be no action.
fn own(survey: &Survey) -> Result<(&Peer, &Server), Problem> {
    survey.answering().find(|(peer, _)| peer.is_me).ok_or_else(|| {
        let why = survey.me().and_then(|me| me.server.as_ref().err());
        let detail = format!("the server {}", why.map_or("is absent".into(), ToString::to_string));
        Problem::new(Cause::ServerAbsent, detail, "see `status`, and try again once it answers")
    })
}

async fn take(
    pod: &PodContext,
    survey: &Survey,
    peer: &Peer,
    step: &Step,
    progress: &Progress,
) -> Result<()> {
    progress.note(act::describe(survey, peer, step));
    act::take(pod, survey, peer, step).await
}

fn stopped() -> Problem {
    Problem::new(
        Cause::Cancelled,
        "the action was cancelled, or gave way to a drain",
        "run it again to finish",
    )
}
