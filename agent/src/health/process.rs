//! Looks at the server's process, where this container can see it.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::silence::Cpu;
use crate::store::run_dir::RunDir;

const RECORD: &str = "process.json";

#[derive(Serialize, Deserialize)]
struct Process {
    id: u32,
    /// The PID namespace. In any other one, the same ID means a different process.
    namespace: PathBuf,
}

fn own_namespace() -> Option<PathBuf> {
    fs::read_link("/proc/self/ns/pid").ok()
}

/// Records the PID of `launch`, which becomes the server. Without it, CPU use is unknown.
pub fn record_own(run_dir: &RunDir) {
    let process = own_namespace().map(|namespace| Process { id: std::process::id(), namespace });
    if let Err(error) = run_dir.write_json(RECORD, &process) {
        tracing::warn!("liveness cannot tell a busy server from a hung one: {error}");
    }
}

pub fn cpu(run_dir: &RunDir) -> Option<Cpu> {
    let Process { id, namespace } = run_dir.read_json(RECORD)?;
    own_namespace().filter(|own| *own == namespace)?;
    parse(&fs::read_to_string(format!("/proc/{id}/task/{id}/stat")).ok()?)
}

/// The fields of proc_pid_stat(5) follow the program's name, which may hold anything.
fn parse(stat: &str) -> Option<Cpu> {
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let runnable = fields.next()? == "R";
    let (user, system) = (fields.nth(10)?.parse::<u64>().ok()?, fields.next()?.parse().ok()?);
    Some(Cpu { runnable, ticks: user.saturating_add(system) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_and_the_ticks_are_found_after_any_name() {
        let stat = "7 (a) R (b) S 1 7 7 0 -1 4194560 900 0 2 0 31 11 5 5 20 0";
        assert_eq!(parse(stat), Some(Cpu { runnable: false, ticks: 42 }));
        assert_eq!(parse("7 (redis-server) R 1"), None);
    }
}
