//! Decides when an unresponsive server counts as dead.
//!
//! A healthy server is unresponsive too while one operation blocks its main thread: the flush in a
//! full sync, FLUSHALL, SAVE, or the DEL of a huge key. A restart would only repeat that work.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Info, Problem};
use crate::model::Cause;

/// Caps the extra wait, as an endless loop also looks busy. It is enough to flush a billion keys.
const LONGEST_WORK: Duration = Duration::from_secs(30 * 60);
/// The assumed speed of a flush, about five times slower than a real flush of small keys.
const FLUSHED_BYTES_PER_SECOND: u64 = 16 << 20;

/// Evidence of whether an unresponsive server is busy or hung, kept until it answers again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActivitySigns {
    pub last_answer: LastAnswer,
    /// Absent if the process cannot be seen, as from another container.
    cpu_ticks: Option<u64>,
    /// How long after it stopped answering it was last seen using the CPU.
    worked_until: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastAnswer {
    syncing_or_loading: bool,
    used_memory: u64,
}

/// One sample of the CPU use of the server's main thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// It runs, or waits only for a CPU.
    pub runnable: bool,
    pub ticks: u64,
}

impl LastAnswer {
    pub fn new(info: &Info) -> Self {
        Self {
            syncing_or_loading: info.in_full_sync() || info.loading(),
            used_memory: info.count("used_memory"),
        }
    }
}

impl ActivitySigns {
    pub fn after(last_answer: LastAnswer) -> Self {
        Self { last_answer, ..Self::default() }
    }

    pub fn note(&mut self, silence: Duration, cpu: Option<Cpu>) {
        if cpu.is_some_and(|cpu| cpu.runnable || self.cpu_ticks.is_some_and(|it| it != cpu.ticks)) {
            self.worked_until = silence;
        }
        self.cpu_ticks = cpu.map(|cpu| cpu.ticks);
    }

    /// Only an unresponsive server fails liveness, because a restart fixes no other problem.
    pub fn dead_after(&self, silence: Duration, live_timeout: Duration) -> Option<Problem> {
        let extra_wait = match self.cpu_ticks {
            // A sync also blocks on the primary and on the disk, without using the CPU.
            _ if self.last_answer.syncing_or_loading => LONGEST_WORK,
            Some(_) => self.worked_until,
            None => Duration::from_secs(self.last_answer.used_memory / FLUSHED_BYTES_PER_SECOND),
        };
        (silence >= live_timeout + extra_wait.min(LONGEST_WORK)).then(|| silent(silence))
    }
}

pub fn silent(length: Duration) -> Problem {
    Problem::new(
        Cause::Silent,
        format!("the server has not answered for {:.1} s", length.as_secs_f64()),
        "look for a slow command, a stalled disk or a frozen process",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_puts_the_verdict_off_for_a_limited_time() {
        fn cpu(runnable: bool, ticks: u64) -> Option<Cpu> {
            Some(Cpu { runnable, ticks })
        }
        type Looks = fn(u64) -> Option<Cpu>;
        let large = "used_memory:1073741824";
        // Each row has the last INFO, the CPU sample at each second, and when it counts as dead.
        let table: [(&str, Looks, u64); 9] = [
            (large, |_| cpu(false, 7), 30),
            ("", |_| cpu(true, 7), 1830),
            ("", |second| cpu(false, second), 1830),
            ("", |second| cpu(false, second.min(100)), 130),
            ("", |_| None, 30),
            (large, |_| None, 94),
            ("used_memory:18446744073709551615", |_| None, 1830),
            ("master_sync_in_progress:1", |_| None, 1830),
            ("loading:1", |_| cpu(false, 7), 1830),
        ];
        for (row, (info, looks, expected)) in table.into_iter().enumerate() {
            let mut signs = ActivitySigns::after(LastAnswer::new(&Info::parse(info)));
            let death = (1..4000).find(|second| {
                let silence = Duration::from_secs(*second);
                signs.note(silence, looks(*second));
                signs.dead_after(silence, Duration::from_secs(30)).is_some()
            });
            assert_eq!(death, Some(expected), "row {row}");
        }
    }
}
