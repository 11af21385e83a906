//! Keeps this node in its place in a Redis Cluster.
//!
//! `plan` decides, `observe` asks and `act` changes. The other files connect the three.

mod act;
mod drain;
pub mod gate;
pub mod model;
pub mod observe;
pub mod plan;
mod reconciler;
pub mod slots;

pub use self::drain::hand_over;
pub use self::reconciler::{Reconciler, while_loading};

use anyhow::Result;

use self::model::Survey;
use self::observe::{ClusterAccess, survey};
use self::plan::dismiss::Dismiss;
use self::plan::effect::Effect;
use self::plan::join::Join;
use self::plan::leave::leavers;
use self::plan::promote::Promote;
use self::plan::switchover::Switchover;
use crate::model::status::peers_digest;
use crate::model::{Machine, Outcome, Problem, Request};
use crate::pod::drive::drive;
use crate::pod::progress::Progress;
use crate::store::clock;

/// The caller holds the action lock.
pub async fn perform(
    pod: &impl ClusterAccess,
    request: &Request,
    progress: &Progress,
) -> Result<Outcome> {
    let now = clock::instant();
    match request {
        Request::Join { member, peers } => {
            // Other agents need not share a list that the caller gave.
            let digest = peers.is_none().then(|| peers_digest(&pod.settings().group.peers));
            run(pod, Join::new(member.as_deref(), digest, now), progress).await
        }
        Request::Leave { member, shard: None, .. } => leave(pod, member.as_deref(), progress).await,
        Request::Switchover { to, expect_primary, .. } => {
            run(pod, Switchover::asked(to.as_deref(), expect_primary.as_deref(), now), progress)
                .await
        }
        Request::Promote { accept_data_loss } => {
            run(pod, Promote::new(*accept_data_loss, now), progress).await
        }
        _ => Ok(Outcome::not_for(request, "cluster")),
    }
}

/// Takes one member out of the cluster, alive or dead. A primary hands its role over first.
async fn leave(
    pod: &impl ClusterAccess,
    member: Option<&str>,
    progress: &Progress,
) -> Result<Outcome> {
    let survey = survey(pod).await;
    let ids = match (leavers(&survey, member), member) {
        (Err(problem), _) => return Ok(Outcome::Refused(problem)),
        (Ok(ids), Some(name)) if ids.is_empty() => {
            return Ok(Outcome::Done(format!("nothing to do: the cluster has no member {name:?}")));
        }
        (Ok(ids), _) => ids,
    };
    let mut has_handed_over = false;
    for (peer, server) in
        survey.present().filter(|(_, it)| ids.contains(&it.id()) && it.me().serves_slots())
    {
        // That member's agent reports no switchover, so announce it to keep slot moves away.
        let _notice = pod.announce_switchover(peer, server).await;
        let now = clock::instant();
        let deadline = now + pod.settings().agent.drain_timeout;
        match run(pod, Switchover::patient(Some(server.id()), deadline, now), progress).await? {
            Outcome::Done(news) => progress.note(news),
            Outcome::Refused(problem) => {
                let cure =
                    format!("{}, or remove the whole shard with `leave --shard`", problem.cure);
                return Ok(Outcome::Refused(Problem { cure, ..problem }));
            }
            failed => return Ok(failed),
        }
        has_handed_over = true;
    }
    let outcome = run(pod, Dismiss::new(&ids), progress).await?;
    Ok(if has_handed_over { outcome.after_a_change() } else { outcome })
}

async fn run(
    pod: &impl ClusterAccess,
    mut machine: impl Machine<Seen = Survey, Step = Effect, Verdict = Outcome>,
    progress: &Progress,
) -> Result<Outcome> {
    drive(pod, &mut machine, progress, async |_| Ok(survey(pod).await)).await
}
