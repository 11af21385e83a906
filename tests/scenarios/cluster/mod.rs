//! Redis Cluster membership: forming, switching over, healing and leaving.

mod addresses;
mod behind;
mod external;
mod form;
mod heal;
mod members;
mod spread;
mod switchover;
mod syncs;
mod waits;

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::{Group, Lab, Pod, holds_for, slot_of, wait_for, wait_until};

const KEYS: usize = 600;
const ELECTION_BAR: &str = "cluster-replica-no-failover";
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

/// Three primaries, and last the one replica, which is the first one's.
fn with_one_replica<'a>(lab: &'a Lab, config: &str) -> Group<'a> {
    let mut group = lab.cluster(3, 1);
    group.add_to_shard("s0");
    configure(group.publish(), config);
    fill(&group);
    group
}

/// Keeps a running replica from its primary until [`relink`].
fn unlink(primary: &Pod, replica: &Pod) -> String {
    let user = replica.redis().config("masteruser").unwrap();
    replica.redis().run(&["CONFIG", "SET", "masteruser", "nobody"]);
    primary.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
    user
}

fn relink(replica: &Pod, user: &str) {
    replica.redis().run(&["CONFIG", "SET", "masteruser", user]);
}

/// Sees the replica stay one, for longer than an election takes once its primary is found failed.
fn assert_not_elected(replica: &Pod) {
    wait_until("the primary to be found failed", || nodes(replica).contains("master,fail "));
    holds_for("the replica to stay one", Duration::from_secs(2), || {
        replica.info()?.expect("role", "slave").map(drop)
    });
}

fn wait_for_value(pod: &Pod, name: &str, value: &str) {
    wait_for(&format!("{name} to be {value} on {pod:?}"), || {
        let found = pod.connect()?.config(name)?;
        ensure!(found == value, "it is {found}");
        Ok(())
    });
}

fn copies_set_aside(pod: &Pod) -> usize {
    fs::read_dir(pod.data_dir().join("set-aside")).map_or(0, Iterator::count)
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
