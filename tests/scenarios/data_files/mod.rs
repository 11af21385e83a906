//! What is on the volume is loaded, or named, and never lost.

mod config_change;
mod conversion;
mod damage;
mod full_volume;
mod persistence;
mod restore;
mod upgrades;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use redis_agent_tests::*;

const KEYS: usize = 100;

fn fill(lab: &Lab, pod: &Pod, prefix: &str) {
    lab.router(Route::Writable(vec![pod.clone()])).fill(prefix, KEYS);
}

/// Reads from this very pod, which may be a replica.
#[track_caller]
fn assert_holds(pod: &Pod, prefixes: &[&str]) {
    let mut connection = pod.redis();
    let mut keys: Vec<String> = connection.query(&["KEYS", "*"]).unwrap();
    let named = |prefix| (0..KEYS).map(move |index| format!("{prefix}:{index}"));
    let mut expected: Vec<_> = prefixes.iter().flat_map(named).collect();
    keys.sort();
    expected.sort();
    assert!(keys == expected, "{pod:?} holds {} keys, and not those of {prefixes:?}", keys.len());
}

/// The bytes of an RDB of `KEYS` keys, saved by the pod's server without any agent.
fn backup_by(lab: &Lab, pod: &Pod, prefix: &str) -> Vec<u8> {
    pod.start_bare_tls_server(&[]);
    fill(lab, pod, prefix);
    pod.redis().run(&["SAVE"]);
    fs::read(pod.crash().data_dir().join("dump.rdb")).unwrap()
}

#[track_caller]
fn wait_aof_whole(pod: &Pod) {
    wait_for("the AOF to be on and rewritten", || {
        let info = pod.info()?;
        info.expect("aof_enabled", "1")?.expect("aof_rewrite_scheduled", "0")?;
        info.expect("aof_rewrite_in_progress", "0").map(drop)
    });
}

/// The AOF file that the server appends to.
fn open_aof(pod: &Pod) -> PathBuf {
    let parts = fs::read_dir(pod.data_dir().join("appendonlydir")).into_iter().flatten();
    let parts = parts.map(|entry| entry.unwrap().path());
    let increment = parts.filter(|path| path.to_string_lossy().ends_with(".incr.aof")).max();
    increment.unwrap_or(pod.data_dir().join("appendonly.aof"))
}

/// The content of every file that the agent has moved out of the server's way.
fn set_aside(pod: &Pod) -> Vec<Vec<u8>> {
    fn contents(path: PathBuf) -> Vec<Vec<u8>> {
        match fs::read_dir(&path) {
            Ok(entries) => entries.flat_map(|entry| contents(entry.unwrap().path())).collect(),
            Err(_) => fs::read(path).into_iter().collect(),
        }
    }
    contents(pod.data_dir().join("set-aside"))
}

pub fn copy_volume(from: &Pod, to: &Pod) {
    let mut copy = Command::new("cp");
    assert!(copy.arg("-aT").arg(from.data_dir()).arg(to.data_dir()).status().unwrap().success());
}
