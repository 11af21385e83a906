//! Planned changes of primary lose no acknowledged write.

use std::thread;

use anyhow::ensure;
use redis::ConnectionLike;
use redis_agent_tests::{Lab, Part, Pod, Server, TOKEN, wait_for};
use serde_json::json;

use super::{NO_PERSISTENCE, assert_whole, configure, fill, filled, node_id, nodes};

fn switch_over_and_back(server: &Server) {
    let lab = Lab::new(server);
    let group = lab.cluster(3, 2);
    // Long enough that the third switchover is too soon however slow the machine is.
    configure(&group, "cluster-node-timeout 60000");
    group.start().wait_settled();
    let [first, second] = &group.shard("s0")[..] else { panic!("a shard has two pods") };
    let writer = group.writer();

    second.cli(&["switchover"]).assert_ok().assert_says("nothing to do");
    second.cli(&["switchover", "--to", &first.host()]).assert_ok().assert_says("already");
    second.cli(&["switchover", "--to", &second.host()]).assert_code(3).assert_says("is a replica");
    first.cli(&["switchover"]).assert_ok().assert_says(&format!("{} is now", second.address()));
    assert_eq!(group.primary_of("s0"), *second);
    writer.wait_for_more(50);
    group.wait_settled();
    second.cli(&["switchover", "--to", &first.host()]).assert_ok();
    group.wait_settled();

    let again = first.cli(&["switchover"]);
    if first.redis().info().unwrap()["server_name"] == *"valkey" {
        again.assert_ok();
    } else {
        again.assert_code(3).assert_says("a failover too recently");
        assert_eq!(group.primary_of("s0"), *first);
    }
    writer.finish();
}

#[test]
fn a_switchover_loses_nothing_on_any_server() {
    Server::all().iter().for_each(switch_over_and_back);
}

/// The replica is kept from catching up for `held_ms`, while a client's pipeline arrives in two parts.
fn switch_over_slowly(server: &str, held_ms: &str) {
    let lab = Lab::new(&Server::named(server));
    let group = lab.cluster(1, 2);
    configure(&group, "cluster-node-timeout 60000\ncluster-manual-failover-timeout 50000");
    group.start().wait_settled();
    let [primary, replica] = &group.pods[..] else { panic!("there are two pods") };
    let mut client = primary.redis();
    replica.redis().run(&["CLIENT", "PAUSE", held_ms, "WRITE"]);
    client.run(&["SET", "key", "before"]);
    let switchover = primary.spawn_cli(&["switchover"]);
    wait_for("the write pause", || primary.info()?.expect("paused_actions", "write").map(drop));
    let pipeline = redis::cmd("INCR").arg("counter").get_packed_command().repeat(50);
    let (first, rest) = pipeline.split_at(pipeline.len() - 5);
    client.req_packed_commands(first, 0, 0).unwrap();
    wait_for("the client to be held", || primary.info()?.expect("blocked_clients", "1").map(drop));
    client.req_packed_commands(rest, 0, 0).unwrap();
    switchover.finish().assert_ok();
    if let Err(error) = client.req_packed_commands(b"", 0, 50) {
        assert!(!error.is_timeout(), "the client gets neither its replies nor a hang-up");
    }
}

#[test]
fn versions_a_pipeline_is_not_left_hanging_by_a_switchover_on_valkey_9_0() {
    switch_over_slowly("valkey-9.0", "4000");
}

/// With the default timeout, the outcome would be certain after 11 s.
#[test]
fn versions_a_switchover_follows_the_servers_failover_timeout_and_leaves_no_pipeline_hanging() {
    switch_over_slowly("valkey-9.1", "13000");
}

#[test]
fn an_unfit_candidate_or_an_open_slot_is_refused() {
    let lab = Lab::new(&Server::newest());
    let group = filled(&lab, 2, 2);
    let [primary, replica, other, _] = &group.pods[..] else { panic!("there are four pods") };
    let refused = |args: &[&str], why: &str| {
        primary.cli(&[&["switchover"], args].concat()).assert_code(3).assert_says(why);
    };
    refused(&["--to", "nobody"], "is not a member");
    refused(&["--to", &other.host()], "is not a replica of this primary");
    let stale = primary.request("POST", "/v1/actions/switchover").over(primary.access());
    let stale = stale.bearer(TOKEN).json(json!({ "expect_primary": replica.host() }));
    stale.send().unwrap().expect(412).unwrap();

    for (command, why) in [("drain", "is draining"), ("pause", "is paused")] {
        replica.cli(&[command]).assert_ok();
        refused(&[], why);
        replica.cli(&["resume"]).assert_ok();
    }

    // Paused, so that the agent does not finish the move.
    primary.cli(&["pause"]).assert_ok();
    primary.redis().run(&["CLUSTER", "SETSLOT", "7", "MIGRATING", &node_id(other)]);
    refused(&[], "slot 7 is open");
    primary.redis().run(&["CLUSTER", "SETSLOT", "7", "STABLE"]);
    primary.cli(&["resume"]).assert_ok();

    primary.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "3600"]);
    replica.crash().wipe().start();
    wait_for("the new replica to wait for its sync", || {
        ensure!(nodes(replica).contains("myself,slave"));
        Ok(())
    });
    refused(&[], "is not synced");
    replica.get("/readyz").unwrap().expect(503).unwrap();

    // A drain sits the wait out.
    let drain = primary.spawn_cli(&["drain"]);
    primary.wait_not_ready("draining");
    primary.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    drain.finish().assert_ok();
    assert_eq!(group.primary_of("s0"), *replica);
    primary.cli(&["resume"]).assert_ok();
    assert_whole(&group);
}

/// Without persistence, a pod that goes too early takes the only copy with it.
fn roll_twice(server: &Server) {
    let lab = Lab::isolated(server);
    let group = lab.cluster(3, 2);
    configure(&group, NO_PERSISTENCE);
    fill(&group);
    let writer = group.writer();
    for round in 0..2 {
        for pod in group.pods.iter().rev() {
            if round == 1 && pod.name() == "s0-0" {
                pod.kill(Part::Serve);
            }
            pod.delete().assert_ok();
            pod.move_to_new_ip();
            if round == 1 {
                pod.wipe();
            }
            pod.start().wait_ready();
        }
    }
    writer.finish();
    assert_whole(&group);
}

#[test]
fn isolated_two_rolling_restarts_lose_nothing_on_the_oldest() {
    roll_twice(&Server::oldest());
}

#[test]
fn isolated_two_rolling_restarts_lose_nothing_on_the_newest() {
    roll_twice(&Server::newest());
}

#[test]
fn deleting_every_pod_at_once_ends_and_loses_nothing() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = filled(&lab, 3, 2);
    let writer = group.writer();
    thread::scope(|scope| {
        for pod in &group.pods {
            scope.spawn(|| Pod::delete(pod).assert_says("the server has stopped"));
        }
    });
    group.start();
    writer.finish();
    assert_whole(&group);
}
