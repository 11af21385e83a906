//! A client that keeps writing, and remembers every write that was acknowledged.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::{Router, locked, wait_for};

const PACE: Duration = Duration::from_millis(5);
const AFTER_ERROR: Duration = Duration::from_millis(20);

const PIPELINE: usize = 250;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Plain,
    Confirming,
    Pipelined,
}

/// Each write is a new key that holds its own name, so a loss cannot be papered over.
pub struct Writer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    router: Router,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    acks: Mutex<Vec<Ack>>,
    errors: Mutex<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Ack {
    pub key: String,
    pub at: Instant,
    /// The `host:port` that acknowledged it.
    pub by: Arc<str>,
    /// Whether `WAIT` said that a replica has it. Only a confirming writer asks.
    pub confirmed: bool,
}

pub struct Written {
    pub acks: Vec<Ack>,
    /// One for each write that failed. A dropped connection is one; a redirect is not.
    pub errors: Vec<String>,
    router: Router,
}

impl Writer {
    /// Starts writing, and waits for the first acknowledgements.
    #[track_caller]
    pub fn start(router: Router) -> Self {
        Self::start_paced(router, PACE)
    }

    /// `pace` is the rest between two writes.
    #[track_caller]
    pub fn start_paced(router: Router, pace: Duration) -> Self {
        Self::spawn(router, pace, Mode::Plain)
    }

    /// Follows each write with `WAIT 1`.
    #[track_caller]
    pub fn start_confirming(router: Router, pace: Duration) -> Self {
        Self::spawn(router, pace, Mode::Confirming)
    }

    /// Sends [`PIPELINE`] writes at a time. The keys of each pipeline share a slot.
    #[track_caller]
    pub fn start_pipelined(router: Router, pace: Duration) -> Self {
        Self::spawn(router, pace, Mode::Pipelined)
    }

    #[track_caller]
    fn spawn(mut router: Router, pace: Duration, mode: Mode) -> Self {
        static WRITERS: AtomicU32 = AtomicU32::new(0);
        let id = WRITERS.fetch_add(1, Ordering::Relaxed);
        let mut writer = Self { shared: Arc::default(), thread: None, router: router.fresh() };
        let shared = writer.shared.clone();
        writer.thread = Some(thread::spawn(move || {
            for number in (0_u64..).take_while(|_| !shared.stop.load(Ordering::Relaxed)) {
                let key = format!("writer{id}:{number}");
                match write(&mut router, key, mode) {
                    Ok(acks) => locked(&shared.acks).extend(acks),
                    Err(error) => {
                        locked(&shared.errors).push(format!("{error:#}"));
                        thread::sleep(AFTER_ERROR.min(pace * 4));
                    }
                }
                thread::sleep(pace);
            }
        }));
        writer.wait_for_more(10);
        writer
    }

    pub fn acknowledged(&self) -> usize {
        locked(&self.shared.acks).len()
    }

    /// Shows that writes flow: waits for `count` acknowledgements from now.
    #[track_caller]
    pub fn wait_for_more(&self, count: usize) {
        let goal = self.acknowledged() + count;
        wait_for(&format!("{count} more acknowledged writes"), || {
            let last_error = locked(&self.shared.errors).last().cloned();
            ensure!(self.acknowledged() >= goal, "the last error was {last_error:?}");
            Ok(())
        });
    }

    pub fn stop(mut self) -> Written {
        self.join();
        Written {
            acks: std::mem::take(&mut locked(&self.shared.acks)),
            errors: std::mem::take(&mut locked(&self.shared.errors)),
            router: self.router.fresh(),
        }
    }

    /// Waits for more writes, stops, and checks that every acknowledged one is there.
    #[track_caller]
    pub fn finish(self) -> Written {
        self.wait_for_more(20);
        let written = self.stop();
        written.assert_none_lost();
        written
    }

    fn join(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.join();
    }
}

impl Written {
    /// Reads every key back from today's primaries.
    #[track_caller]
    pub fn lost(&self) -> Vec<Ack> {
        self.lost_through(self.router.fresh())
    }

    /// As `lost`, where the pods that the writer knew are gone.
    #[track_caller]
    pub fn lost_through(&self, mut router: Router) -> Vec<Ack> {
        let missing = router.missing(self.acks.iter().map(|ack| ack.key.clone()));
        let missing = BTreeSet::from_iter(missing);
        self.acks.iter().filter(|ack| missing.contains(&ack.key)).cloned().collect()
    }

    #[track_caller]
    pub fn assert_none_lost(&self) {
        let lost = self.lost();
        if let (Some(first), Some(last)) = (lost.first(), lost.last()) {
            let when = |ack: &Ack| format!("{} by {}, {:?} ago", ack.key, ack.by, ack.at.elapsed());
            let (count, total) = (lost.len(), self.acks.len());
            panic!(
                "{count} of {total} acknowledged writes are lost: {} to {}",
                when(first),
                when(last)
            );
        }
    }

    /// The longest time between two acknowledgements.
    pub fn longest_pause(&self) -> Duration {
        self.acks.windows(2).map(|pair| pair[1].at - pair[0].at).max().unwrap_or_default()
    }
}

fn write(router: &mut Router, key: String, mode: Mode) -> anyhow::Result<Vec<Ack>> {
    if mode != Mode::Pipelined {
        let (_, by) = router.send(&["SET", &key, &key])?;
        let (at, confirmed) =
            (Instant::now(), mode == Mode::Confirming && is_replicated(router, &by));
        return Ok(vec![Ack { key, at, by, confirmed }]);
    }
    let keys: Vec<_> = (0..PIPELINE).map(|number| format!("{{{key}}}{number}")).collect();
    let (succeeded, by) =
        router.send_once(&Vec::from_iter(keys.iter().map(|key| ["SET", key, key])))?;
    let acknowledged = keys.into_iter().zip(succeeded).filter(|(_, succeeded)| *succeeded);
    Ok(acknowledged
        .map(|(key, _)| Ack { key, at: Instant::now(), by: by.clone(), confirmed: false })
        .collect())
}

/// `WAIT` covers the writes of its own connection, which `send` has just left open.
fn is_replicated(router: &mut Router, by: &Arc<str>) -> bool {
    let replicas = router.connection(by).and_then(|redis| redis.query(&["WAIT", "1", "100"]));
    replicas.is_ok_and(|count: u32| count > 0)
}
