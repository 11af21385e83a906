//! Timers that take the current time as an argument, so that planning code stays pure.

use std::time::{Duration, Instant};

/// Cluster DNS caches a name for 30 s. Until then, a pod that is back on a new address looks silent.
pub const NAMES_SETTLE: Duration = Duration::from_secs(35);

/// Measures how long an observation has stayed the same.
pub struct StableFor<T>(Option<(T, Instant)>);

impl<T> Default for StableFor<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PartialEq> StableFor<T> {
    /// The time since `value` was first seen, with no other in between.
    pub fn see(&mut self, value: T, now: Instant) -> Duration {
        let length = self.of(&value, now);
        if length.is_none() {
            self.0 = Some((value, now));
        }
        length.unwrap_or_default()
    }

    /// As `see`, without counting as an observation. `None` unless `value` was the latest.
    pub fn of(&self, value: &T, now: Instant) -> Option<Duration> {
        self.0.as_ref().filter(|(latest, _)| latest == value).map(|(_, since)| now - *since)
    }

    pub fn end(&mut self) {
        self.0 = None;
    }
}

/// Waits that grow by a factor each time, up to a limit.
#[derive(Clone, Copy)]
pub struct Schedule {
    first: Duration,
    factor: f32,
    longest: Duration,
}

impl Schedule {
    pub const fn millis(first: u64, factor: f32, longest: u64) -> Self {
        Self {
            first: Duration::from_millis(first),
            factor,
            longest: Duration::from_millis(longest),
        }
    }
}

/// How far a `Schedule` has got. A new one is due at once.
#[derive(Default)]
pub struct Backoff {
    wait: Duration,
    due: Option<Instant>,
}

impl Backoff {
    pub fn next(&mut self, schedule: Schedule) -> Duration {
        self.wait = self.wait.mul_f32(schedule.factor).clamp(schedule.first, schedule.longest);
        self.wait
    }

    /// Makes it due again after the next wait.
    pub fn delay(&mut self, schedule: Schedule, now: Instant) {
        self.due = Some(now + self.next(schedule));
    }

    pub fn remaining(&self, now: Instant) -> Duration {
        self.due.map_or(Duration::ZERO, |due| due.saturating_duration_since(now))
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.remaining(now).is_zero()
    }
}
