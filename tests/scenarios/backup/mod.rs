//! Backups to a store, and new groups that start from them.

mod clusters;
mod format;
mod harmless;
mod restore;
mod schedule;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;
use serde_json::Value;

const KEYS: usize = 300;
const LIBRARY: &str = "#!lua name=lib\nredis.register_function('one', function() return 1 end)";

/// A directory that all pods of the lab share.
fn directory(lab: &Lab) -> String {
    format!("file://{}/backups", lab.dir().display())
}

fn path_of(url: &str) -> PathBuf {
    url.strip_prefix("file://").unwrap().into()
}

fn router(lab: &Lab, pod: &Pod) -> Router {
    lab.router(Route::Writable(vec![pod.clone()]))
}

/// A running standalone server with the keys `k:0` and so on, which backs up to `directory`.
fn filled_pod(lab: &Lab, name: &str) -> Pod {
    let pod = lab.pod(name);
    pod.set("backup_url", directory(lab)).start().wait_ready();
    router(lab, &pod).fill("k", KEYS);
    pod
}

/// Takes a backup, and returns its URL.
#[track_caller]
fn back_up(pod: &Pod) -> String {
    let said = pod.cli(&["backup"]).assert_ok().stdout;
    said.trim().rsplit(' ').next().unwrap().to_owned()
}

#[track_caller]
fn backups(pod: &Pod) -> Vec<Value> {
    pod.cli(&["backups", "--json"]).assert_ok().json().as_array().unwrap().clone()
}

/// The object of the backup's first snapshot.
fn snapshot_file(backup: &str) -> PathBuf {
    let manifest: Value =
        serde_json::from_slice(&fs::read(path_of(backup).join("manifest.json")).unwrap()).unwrap();
    path_of(backup).join(manifest["snapshots"][0]["object"]["name"].as_str().unwrap())
}

/// Adds about this many MiB that do not compress.
fn add_noise(pod: &Pod, mebibytes: usize) {
    let script = "local noise = {} \
        for i = 1, 262144 do noise[i] = struct.pack('I4', math.random(0, 2147483646)) end \
        noise = table.concat(noise) \
        for i = 1, tonumber(ARGV[1]) do redis.call('SET', 'noise:' .. i, noise) end";
    pod.redis().run(&["EVAL", script, "0", &mebibytes.to_string()]);
}

fn forks(pod: &Pod) -> u64 {
    pod.info().unwrap().number("total_forks").unwrap()
}

#[track_caller]
fn shell(lab: &Lab, script: &str, args: &[&Path]) -> Output {
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script, "bash"]).args(args).current_dir(lab.dir());
    lab.spawn(&command).finish().assert_ok()
}
