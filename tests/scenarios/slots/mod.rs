//! The slot mover: scaling out and in, `rebalance`, and moves that are cut short.

mod interrupted;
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

fn keys_on(pod: &Pod) -> u64 {
    pod.redis().query(&["DBSIZE"]).unwrap()
}
