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

use self::observe::SentinelAccess;
use self::plan::Step;
use self::plan::action::{Action, POLL};
use crate::model::{Outcome, Request};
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

/// A Sentinel has nothing to hand over, but it sees a failover that it leads to its end.
pub async fn hand_over(
    pod: &impl SentinelAccess,
    deadline: Instant,
    progress: &Progress,
) -> Outcome {
    wait_until(deadline, POLL, async || {
        let answer = pod.ask_sentinel(None).await;
        let leads =
            answer.is_ok_and(|(it, _)| it.monitor().is_some_and(|own| own.failover_in_progress));
        if leads {
            progress.note("waiting for the failover that this Sentinel leads");
        }
        !leads
    })
    .await;
    Outcome::Done("a Sentinel has nothing to hand over".into())
}
