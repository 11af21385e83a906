//! The agents keep any node from holding half of the primaries.

use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::{Group, Lab, Server, holds_for, wait_for};

use super::fill;

/// Each word is a shard, with the node of its first primary and then that of its replica.
fn placed<'a>(lab: &'a Lab, nodes: &str) -> Group<'a> {
    let group = lab.cluster(3, 2);
    for (shard, nodes) in group.shard_names().into_iter().zip(nodes.split(' ')) {
        for (pod, node) in group.shard(shard).iter().zip(nodes.chars()) {
            pod.set("node", node.to_string());
        }
    }
    fill(&group);
    group
}

#[test]
fn primaries_move_apart_without_losing_a_write_and_then_stay() {
    let lab = Lab::new(&Server::newest());
    // The second can move only once the third has made room.
    let group = placed(&lab, "ab ab bc");
    let writer = group.writer();
    let primaries = || {
        let pods = group.pods.iter().filter(|pod| pod.role().is_ok_and(|role| role == "primary"));
        pods.cloned().collect::<Vec<_>>()
    };
    let spread = wait_for("a primary on each node", || {
        let found = primaries();
        let mut nodes: Vec<_> =
            found.iter().map(|pod| pod.setting("node").unwrap().to_string()).collect();
        nodes.sort();
        ensure!(nodes == [r#""a""#, r#""b""#, r#""c""#], "they are on {nodes:?}");
        Ok(found)
    });
    holds_for("them to stay", Duration::from_secs(3), || {
        ensure!(primaries() == spread);
        Ok(())
    });
    writer.finish();
}

#[test]
fn doctor_says_what_no_switchover_can_mend() {
    let lab = Lab::new(&Server::oldest());
    let group = placed(&lab, "aa aa bc");
    let replica = &group.shard("s2")[1];
    wait_for("both warnings", || {
        let found = replica.cli(&["doctor"]);
        ensure!(
            found.says("the node a holds 2 of 3 primaries") && found.says("no switchover helps")
        );
        ensure!(found.says("all 2 copies of this data are on the node a"));
        Ok(())
    });
}
