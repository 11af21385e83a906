//! Table tests of the planners. Each row changes what an agent saw in a group that the model formed.

mod cluster_gate;
mod cluster_switchover;
mod large_cluster;
mod lease;
mod lost_node;
mod replication;

use std::time::Duration;

use redis_agent::internals::model::Topology;
use tokio::time::sleep;

use crate::history::{Run, simulate};
use crate::world::{Setup, TICK};

type Change<T> = fn(&mut T);

/// Runs `script` on a group that has formed, keeps an AOF and has some writes on every member.
fn formed<T>(
    topology: Topology,
    members: usize,
    sentinels: usize,
    script: impl AsyncFnOnce(&Run) -> T,
) -> T {
    formed_as(setup(topology, members, sentinels), script)
}

fn setup(topology: Topology, members: usize, sentinels: usize) -> Setup {
    let shards = if topology == Topology::Cluster { 3 } else { 1 };
    Setup {
        topology,
        shards,
        members,
        sentinels,
        has_lease: false,
        append_only: true,
        flushes_first: false,
        sync_time: TICK,
        load_time: 0,
        operator: None,
    }
}

fn formed_as<T>(setup: Setup, script: impl AsyncFnOnce(&Run) -> T) -> T {
    simulate(setup, 0, async |run| {
        run.form().await;
        // The Sentinels read the priorities every 10 s. The writer's latest write has arrived by then.
        sleep(Duration::from_millis(12_500)).await;
        script(run).await
    })
}
