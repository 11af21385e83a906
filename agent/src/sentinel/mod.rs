//! Looks after a Sentinel.

pub mod act;

mod config;
pub mod model;
mod moved;
pub mod observe;
mod options;
pub mod plan;
pub mod reconciler;
mod steps;

use std::time::Instant;

use anyhow::Result;

use self::model::Answer;
use self::observe::SentinelAccess;
use self::plan::Step;
use self::plan::action::{Action, POLL};
use crate::model::timers::NAMES_SETTLE;
use crate::model::{Outcome, Request, Unreachable};
use crate::pod::drive::{Apply, drive, wait_until};
use crate::pod::progress::Progress;
use crate::store::clock;

pub use self::config::write_config;
pub use self::options::tuned;
pub use self::reconciler::Reconciler;

/// The caller holds the action lock.
pub async fn perform(
    pod: &(impl SentinelAccess + Apply<Step>),
    request: &Request,
    progress: &Progress,
) -> Result<Outcome> {
    match Action::new(request, pod.settings().network.port, clock::instant()) {
        Some(mut action) => {
            drive(pod, &mut action, progress, async |_| observe::survey(pod).await).await
        }
        None => Ok(Outcome::not_for(request, "sentinel")),
    }
}

/// A Sentinel has nothing to hand over, but it first finishes a failover that it leads. It also
/// waits for a restarted Sentinel's name, or a rolling update would leave no majority in reach.
pub async fn hand_over(
    pod: &impl SentinelAccess,
    deadline: Instant,
    progress: &Progress,
) -> Outcome {
    let names_settled_at = clock::instant() + NAMES_SETTLE;
    wait_until(deadline, POLL, async || {
        let Ok((Answer::Monitoring(own), _)) = pod.ask_sentinel(None).await else { return true };
        if own.failover_in_progress {
            progress.note("waiting for the failover that this Sentinel leads");
            return false;
        }
        // Without a primary, the whole group is stopping or there is nothing to protect.
        let may_wait = !own.watched.down && clock::instant() < names_settled_at;
        let group = &pod.settings().group;
        for other in group.sentinels.iter().filter(|it| may_wait && !group.is_me(it)) {
            match observe::view(pod, &other.endpoint).await.answer {
                Answer::Silent(why) if why != Unreachable::NotListening => {
                    progress.note(format!("waiting, as the Sentinel {} {why}", other.endpoint));
                    return false;
                }
                _ => {}
            }
        }
        true
    })
    .await;
    Outcome::Done("a Sentinel has nothing to hand over".into())
}
