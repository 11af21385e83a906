//! Measures how long an observation has stayed the same.

use std::time::{Duration, Instant};

pub struct StableFor<T>(Option<(T, Instant)>);

impl<T> Default for StableFor<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PartialEq> StableFor<T> {
    /// The time since `value` was first seen, with no other in between.
    pub fn see(&mut self, value: T) -> Duration {
        let length = self.of(&value);
        if length.is_none() {
            self.0 = Some((value, Instant::now()));
        }
        length.unwrap_or_default()
    }

    /// As `see`, without counting as an observation. `None` unless `value` was the latest.
    pub fn of(&self, value: &T) -> Option<Duration> {
        self.0.as_ref().filter(|(latest, _)| latest == value).map(|(_, since)| since.elapsed())
    }

    pub fn end(&mut self) {
        self.0 = None;
    }
}
