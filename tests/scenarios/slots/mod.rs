//! The slot mover: scaling out and in, `rebalance`, and moves that are cut short.

mod atomic;
mod bounded;
mod checked;
mod interrupted;
mod rolled_back;
mod scaling;

use anyhow::ensure;
use redis_agent_tests::*;

const KEYS: usize = 3000;

fn filled_cluster(lab: &Lab, shards: usize, pods_per_shard: usize) -> Group<'_> {
    let group = lab.cluster(shards, pods_per_shard);
    group.start().wait_settled();
    group.router().fill("k", KEYS);
    group
}

/// Waits until these shards share all slots evenly and none is open, then checks every key.
#[track_caller]
fn wait_even(group: &Group) {
    wait_for("an even spread", || {
        // Anew each time: a new shard's first pod to start is a primary until it has joined.
        let primaries: Vec<Pod> =
            group.shard_names().iter().map(|shard| group.primary_of(shard)).collect();
        let counts = primaries.iter().map(Pod::slot_count).collect::<anyhow::Result<Vec<_>>>()?;
        let share = 16384 / counts.len() as u32;
        ensure!(
            counts.iter().all(|count| (share..=share + 1).contains(count))
                && counts.iter().sum::<u32>() == 16384,
            "{counts:?}"
        );
        no_open_slot(&primaries)
    });
    group.wait_settled().router().assert_filled("k", KEYS);
}

fn no_open_slot(pods: &[Pod]) -> anyhow::Result<()> {
    for pod in pods {
        let nodes: String = pod.connect()?.query(&["CLUSTER", "NODES"])?;
        ensure!(!nodes.contains('['), "{pod:?} has an open slot");
    }
    Ok(())
}

fn node_id(pod: &Pod) -> String {
    pod.redis().query(&["CLUSTER", "MYID"]).unwrap()
}

/// Hands the last `count` slots, which are empty, from the last shard to the first, so that
/// `rebalance` moves just these back. Gives a hash tag for each, from the last slot down.
fn misplace_slots(group: &Group, count: u16) -> Vec<String> {
    let last = group.primary_of(group.shard_names().last().unwrap());
    let first = group.primary_of("s0");
    let slots = (16384 - count..16384).rev();
    for slot in slots.clone().map(|slot| slot.to_string()) {
        first.redis().run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &node_id(&last)]);
        for pod in [&first, &last] {
            pod.redis().run(&["CLUSTER", "SETSLOT", &slot, "NODE", &node_id(&first)]);
        }
    }
    group.wait_settled();
    let tag = |slot| (0..1_000_000).map(|n| format!("{{{n}}}")).find(|tag| slot_of(tag) == slot);
    slots.map(|slot| tag(slot).unwrap()).collect()
}

fn started_cluster<'a>(lab: &'a Lab, shards: usize, pods: usize, config: &str) -> Group<'a> {
    let group = lab.cluster(shards, pods);
    for pod in &group.pods {
        // Big keys on a busy machine must cause no failover.
        pod.add_redis_config("cluster-node-timeout 60000").add_redis_config(config);
    }
    group.start().wait_settled();
    group
}

fn wait_for_doctor(pod: &Pod, text: &str) {
    wait_for("doctor to report the stuck move", || {
        let output = pod.cli(&["doctor"]);
        ensure!(output.says("slots cannot move") && output.says(text), "{output}");
        Ok(())
    });
}

fn migrate_calls(pod: &Pod) -> bool {
    pod.redis().query::<String>(&["INFO", "commandstats"]).unwrap().contains("cmdstat_migrate:")
}

fn keys_on(pod: &Pod) -> u64 {
    pod.redis().query(&["DBSIZE"]).unwrap()
}
