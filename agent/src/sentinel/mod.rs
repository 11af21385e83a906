//! Looks after a Sentinel.

pub mod act;
mod actions;
mod config;
pub mod model;
mod moved;
pub mod observe;
mod options;
pub mod plan;
mod reconciler;
mod steps;

use std::time::Instant;

pub use self::actions::perform;
pub use self::config::write_config;
pub use self::reconciler::Reconciler;
use crate::model::action::Outcome;
use crate::model::launch::{LaunchRecord, Verdict};
use crate::pod::PodContext;
use crate::pod::progress::Progress;

/// A Sentinel holds no data and starts from what it learned, so it need not wait for anyone.
#[derive(Default)]
pub struct Gate;

impl Gate {
    pub async fn reconcile(&mut self, _: &PodContext, _: &LaunchRecord) -> anyhow::Result<Verdict> {
        Ok(Verdict::Start(Vec::new()))
    }
}

/// A Sentinel has nothing to hand over, but it sees a failover that it leads to its end.
pub async fn hand_over(
    pod: &PodContext,
    deadline: Instant,
    progress: &Progress,
) -> anyhow::Result<Outcome> {
    while actions::own_monitor(pod).await.is_some_and(|own| own.failover_in_progress)
        && Instant::now() < deadline
    {
        progress.note("waiting for the failover that this Sentinel leads");
        tokio::time::sleep(actions::POLL).await;
    }
    Ok(Outcome::Done("a Sentinel has nothing to hand over".into()))
}
