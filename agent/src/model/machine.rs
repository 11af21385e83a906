//! The state machine interface that every gate, reconciler and action implements.
//!
//! A machine gets an observation and the time, and answers with steps and what follows them.
//! `pod::drive` makes the observations, takes the steps and sleeps.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};

pub trait Machine {
    type Seen: Debug;
    type Step: Debug;
    type Verdict;

    /// How long the next observation may wait for members that do not answer.
    fn haste(&self, _now: Instant) -> Haste {
        Haste::None
    }

    /// An error ends the run.
    fn decide(
        &mut self,
        seen: Result<Self::Seen>,
        tick: Tick,
    ) -> Result<Decision<Self::Step, Self::Verdict>>;

    /// Called when a step fails, with the rest of its decision. The machine may edit that and
    /// continue, or end the run with an error.
    fn recover(
        &mut self,
        _step: &Self::Step,
        error: Error,
        _rest: &mut Decision<Self::Step, Self::Verdict>,
        _tick: Tick,
    ) -> Result<()> {
        Err(error)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub now: Instant,
    /// The action was cancelled, or a drain waits for it. It stops where that is safe.
    pub should_stop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Haste {
    /// Use the full timeout for every member.
    None,
    /// Use a short timeout for members that just failed to answer, and the full one periodically.
    Some,
    /// Keep the short timeout for those members, because clients have no primary to write to.
    Urgent,
    /// Use the short timeout for every member, because this one may have just become the primary.
    Immediate,
}

#[derive(Debug)]
pub struct Decision<S, V> {
    /// They are taken in order.
    pub steps: Vec<S>,
    /// What to show as the action's progress.
    pub note: Option<String>,
    pub then: Then<V>,
}

#[derive(Debug, PartialEq)]
pub enum Then<V> {
    /// Observe and decide again after this pause.
    Again(Duration),
    End(V),
}

impl<S, V> Decision<S, V> {
    pub fn end(verdict: V) -> Self {
        Self { steps: Vec::new(), note: None, then: Then::End(verdict) }
    }

    pub fn again(pause: Duration) -> Self {
        Self { steps: Vec::new(), note: None, then: Then::Again(pause) }
    }

    pub fn at_once() -> Self {
        Self::again(Duration::ZERO)
    }

    /// Puts these steps before all others.
    pub fn after(mut self, steps: impl IntoIterator<Item = S>) -> Self {
        self.steps.splice(..0, steps);
        self
    }

    pub fn noting(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// For a machine that runs inside another, which decides what follows its verdict.
    pub fn and_then(self, next: impl FnOnce(V) -> Self) -> Self {
        match self.then {
            Then::End(verdict) => next(verdict).after(self.steps),
            Then::Again(_) => self,
        }
    }
}
