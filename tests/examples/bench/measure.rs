//! Clocks and gauges, read from /proc.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Longer than the 100 ms for which the agent reuses an observation.
pub const SPACING: Duration = Duration::from_millis(110);
const LIMIT: Duration = Duration::from_secs(300);
const MILLIS_PER_TICK: f64 = 10.0;

pub fn machine() -> String {
    let cpus = proc("cpuinfo");
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let load = proc("loadavg");
    let load = load.split(' ').next().unwrap_or_default();
    format!("{cores} cores of {}, load {load}", model.map_or("an unknown CPU", |(_, name)| name))
}

/// Time on a CPU so far, of all live threads of these processes.
pub fn cpu_millis(pids: &[u32]) -> f64 {
    let threads = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap());
    let nanos = |thread: fs::DirEntry| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        text.split(' ').next()?.parse::<f64>().ok()
    };
    threads.flatten().filter_map(nanos).sum::<f64>() / 1e6
}

/// CPU time of this process's children that have ended, in steps of 10 ms.
pub fn children_cpu_millis() -> f64 {
    let stat = proc("self/stat");
    let fields = stat.rsplit(") ").next().unwrap().split(' ').skip(13).take(2);
    fields.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() * MILLIS_PER_TICK
}

/// The share of a core, from 0 to 1, that the processes use over `span`.
pub fn cpu_share(pids: &[u32], span: Duration) -> f64 {
    let (before, start) = (cpu_millis(pids), Instant::now());
    sleep(span);
    (cpu_millis(pids) - before) / millis_since(start)
}

pub fn resident_mib(pid: u32) -> f64 {
    status_mib(pid, "VmRSS:").unwrap()
}

/// `None` once the process has ended.
pub fn peak_mib(pid: u32) -> Option<f64> {
    status_mib(pid, "VmHWM:")
}

/// The part that no other process can share, and that the kernel cannot drop.
pub fn anonymous_mib(pid: u32) -> f64 {
    status_mib(pid, "RssAnon:").unwrap()
}

fn status_mib(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0)
}

pub fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Polls at a fixed interval, where the harness's own waits back off and would blur the time.
pub fn poll<T>(interval_millis: u64, mut check: impl FnMut() -> Result<T>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(error) => assert!(start.elapsed() < LIMIT, "after {LIMIT:?}: {error:#}"),
        }
        sleep(Duration::from_millis(interval_millis));
    }
}

fn proc(path: &str) -> String {
    fs::read_to_string(format!("/proc/{path}")).unwrap()
}
