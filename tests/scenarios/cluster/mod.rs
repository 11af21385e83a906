//! Redis Cluster membership: forming, switching over, healing and leaving.

mod addresses;
mod external;
mod form;
mod heal;
mod members;
mod switchover;

use std::fs;

use anyhow::ensure;
use redis_agent_tests::{Group, Lab, Pod, slot_of, wait_for};

const KEYS: usize = 600;
const NO_PERSISTENCE: &str = "appendonly no\nsave \"\"";
/// So long that only the agent can be what replaces a primary.
const NO_AUTOMATIC_FAILOVER: &str = "cluster-node-timeout 120000";

/// Starts the group, and gives every member a copy of its share of [`KEYS`] keys.
fn fill(group: &Group) {
    group.start().wait_settled();
    group.router().fill("key", KEYS);
    wait_for_copies(group);
}

fn filled(lab: &Lab, shards: usize, pods_per_shard: usize) -> Group<'_> {
    let group = lab.cluster(shards, pods_per_shard);
    fill(&group);
    group
}

fn without_automatic_failover(lab: &Lab) -> Group<'_> {
    let group = lab.cluster(3, 2);
    configure(&group, NO_AUTOMATIC_FAILOVER);
    fill(&group);
    group
}

/// Until its agent has seen the keys, a member cannot know that it has lost them.
fn wait_for_copies(group: &Group) {
    for pod in &group.pods {
        wait_for(&format!("{pod:?} to have and to remember its keys"), || {
            ensure!(keys(pod) == keys(&group.primary_of(group.shard_of(pod))));
            ensure!(pod.status()?["state"]["cluster"]["held_keys"] == true);
            Ok(())
        });
    }
}

/// One healthy cluster, with every key, and with replicas that hold their own shard's.
fn assert_whole(group: &Group) {
    group.wait_settled();
    group.router().assert_filled("key", KEYS);
    wait_for_copies(group);
}

fn configure(group: &Group, lines: &str) {
    for pod in &group.pods {
        pod.add_redis_config(lines);
    }
}

fn keys(pod: &Pod) -> u64 {
    pod.redis().query(&["DBSIZE"]).unwrap()
}

fn node_id(pod: &Pod) -> String {
    pod.redis().query(&["CLUSTER", "MYID"]).unwrap()
}

fn nodes(pod: &Pod) -> String {
    pod.redis().query(&["CLUSTER", "NODES"]).unwrap()
}

/// The keys of [`fill`] that are not the first of three shards'.
fn keys_beyond_first_shard() -> impl Iterator<Item = String> {
    (0..KEYS).map(|number| format!("key:{number}")).filter(|key| slot_of(key) > 5460)
}

/// Removes the RDB and AOF files of a stopped pod, and leaves the rest of its volume.
fn remove_data_files(pod: &Pod) {
    for entry in fs::read_dir(pod.data_dir()).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_string_lossy();
        if name.starts_with("appendonly") || name.ends_with(".rdb") {
            fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).unwrap();
        }
    }
}
