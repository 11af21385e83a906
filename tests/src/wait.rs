//! Polling to a deadline.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const LONGEST_INTERVAL: Duration = Duration::from_millis(250);

/// Only a failing test waits this long, so it is generous. `TEST_DEADLINE` sets it, in seconds.
pub(crate) fn deadline() -> Duration {
    let seconds = std::env::var("TEST_DEADLINE").ok().and_then(|text| text.parse().ok());
    Duration::from_secs(seconds.unwrap_or(60))
}

/// Polls until `check` succeeds. At the deadline it panics with the last error.
#[track_caller]
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Result<T>) -> T {
    match try_wait_for(what, deadline(), check) {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || {
        ensure!(check(), "it is not so");
        Ok(())
    });
}

pub fn try_wait_for<T>(
    what: &str,
    limit: Duration,
    mut check: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let outcome = check();
        if outcome.is_ok() || start.elapsed() > limit {
            return outcome.with_context(|| format!("waited {limit:?} for {what}; last seen"));
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(5), LONGEST_INTERVAL));
    }
}

/// Shows that something does not happen: `check` must succeed every time, throughout `span`.
#[track_caller]
pub fn holds_for(what: &str, span: Duration, mut check: impl FnMut() -> Result<()>) {
    let start = Instant::now();
    loop {
        let is_last = start.elapsed() > span;
        if let Err(error) = check() {
            panic!("expected {what}, but after {:?}: {error:#}", start.elapsed());
        }
        if is_last {
            return;
        }
        sleep(Duration::from_millis(100));
    }
}
