//! How a running action tells what it is doing, and learns that it should stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

use crate::model::Amount;
use crate::store::run_dir::RunDir;

#[derive(Clone, Default)]
pub struct Progress {
    latest: watch::Sender<(String, Option<Amount>)>,
    cancelled: Arc<AtomicBool>,
    /// `None` for a drain, which must not cancel itself.
    gives_way_to_drain: Option<RunDir>,
}

impl Progress {
    pub fn giving_way_to_drain(run_dir: &RunDir) -> Self {
        Self { gives_way_to_drain: Some(run_dir.clone()), ..Self::default() }
    }

    /// Logged once, however often it is repeated.
    pub fn note(&self, step: impl Into<String>) {
        let step = step.into();
        self.latest.send_if_modified(|(latest, _)| {
            let changed = *latest != step;
            if changed {
                tracing::info!("{step}");
                *latest = step;
            }
            changed
        });
    }

    pub fn advance(&self, done: u64, total: u64) {
        self.latest.send_modify(|(_, amount)| *amount = Some(Amount { done, total }));
    }

    /// True after `cancel`, and while a drain waits. Ask only where stopping is safe.
    pub fn should_stop(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
            || self.gives_way_to_drain.as_ref().is_some_and(RunDir::drain_running)
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn latest(&self) -> (String, Option<Amount>) {
        self.latest.borrow().clone()
    }
}
