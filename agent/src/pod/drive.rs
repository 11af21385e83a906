//! The one loop that runs a gate, a reconciler's pass or an action.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use tokio::time::sleep;

use super::progress::Progress;
use crate::model::{Haste, Machine, Then, Tick};
use crate::store::clock;

/// Takes the steps of one topology.
pub trait Apply<Step> {
    async fn apply(&self, step: &Step) -> Result<()>;
}

pub async fn drive<M: Machine>(
    pod: &impl Apply<M::Step>,
    machine: &mut M,
    progress: &Progress,
    mut observe: impl AsyncFnMut(Haste) -> Result<M::Seen>,
) -> Result<M::Verdict> {
    let tick = || Tick { now: clock::instant(), should_stop: progress.should_stop() };
    loop {
        let seen = Box::pin(observe(machine.haste(clock::instant()))).await;
        tracing::debug!(planner = std::any::type_name::<M>(), "saw {seen:?}");
        let mut decision = machine.decide(seen, tick())?;
        let pause = if let Then::Again(pause) = decision.then { Some(pause) } else { None };
        tracing::debug!(again_in = ?pause, "decided on {:?}", decision.steps);
        loop {
            decision.note.take().into_iter().for_each(|note| progress.note(note));
            if decision.steps.is_empty() {
                break;
            }
            let step = decision.steps.remove(0);
            if let Err(error) = Box::pin(pod.apply(&step)).await {
                machine.recover(&step, error, &mut decision, tick())?;
            }
        }
        match decision.then {
            Then::End(verdict) => return Ok(verdict),
            Then::Again(Duration::ZERO) => {}
            Then::Again(pause) => sleep(pause).await,
        }
    }
}

/// Takes every step, also after one has failed, and returns the failures.
pub async fn attempt<S>(pod: &impl Apply<S>, steps: Vec<S>) -> Vec<Error> {
    let mut failures = Vec::new();
    for step in steps {
        failures.extend(Box::pin(pod.apply(&step)).await.err());
    }
    failures
}

/// Polls `condition`, and returns false if it is still unmet at the deadline.
pub async fn wait_until(
    deadline: Instant,
    period: Duration,
    mut condition: impl AsyncFnMut() -> bool,
) -> bool {
    while !condition().await {
        if clock::instant() >= deadline {
            return false;
        }
        sleep(period).await;
    }
    true
}
