//! The clocks.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::model::Timestamp;

/// The wall clock. It can step either way, so a wait that is measured on it needs a cap.
pub fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Never steps, and is the same for all containers until the machine restarts.
pub fn monotonic() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The clock of all waits within one process. The simulation runs it faster than real time.
pub fn instant() -> Instant {
    tokio::time::Instant::now().into_std()
}
