//! Runs blocking work on another thread, while this one shows its progress and can stop it.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;

use crate::model::Amount;

const PERIOD: Duration = Duration::from_millis(200);
/// Time for stopped work to abort its upload.
const ABORT_WITHIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Meter {
    done: AtomicU64,
    total: AtomicU64,
    stopped: AtomicBool,
}

struct Watched<'a, R>(R, &'a Meter);

impl Meter {
    /// Counts what is read from `input`, and fails a read once the work is stopped.
    pub fn watch(&self, input: impl Read, total: u64) -> impl Read {
        self.total.store(total, Relaxed);
        Watched(input, self)
    }
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.stopped.load(Relaxed) {
            return Err(io::Error::other("stopped"));
        }
        self.0.read(buffer).inspect(|length| _ = self.1.done.fetch_add(*length as u64, Relaxed))
    }
}

/// `check` is called now and then with the bytes so far. An error of it stops the work.
pub async fn run<T: Send + 'static>(
    work: impl FnOnce(&Meter) -> Result<T> + Send + 'static,
    mut check: impl AsyncFnMut(Amount) -> Result<()>,
) -> Result<T> {
    let meter = Arc::new(Meter::default());
    let shared = meter.clone();
    let mut work = tokio::task::spawn_blocking(move || work(&shared));
    loop {
        if let Ok(result) = tokio::time::timeout(PERIOD, &mut work).await {
            return result?;
        }
        let amount = Amount { done: meter.done.load(Relaxed), total: meter.total.load(Relaxed) };
        if let Err(error) = check(amount).await {
            meter.stopped.store(true, Relaxed);
            tokio::time::timeout(ABORT_WITHIN, work).await.ok();
            return Err(error);
        }
    }
}
