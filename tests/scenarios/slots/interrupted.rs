use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use super::*;

/// Its slot is among the first shard's.
const TAG: &str = "{b}";

/// Leaves a slot of `source` open, with one key moved, one on both sides and one big one behind.
fn open_a_slot(group: &Group, source: &Pod, destination: &Pod) {
    let slot = slot_of(TAG).to_string();
    let mut router = group.router();
    for (key, value) in [("moved", "1"), ("both", "old")] {
        router.send(&["SET", &format!("{TAG}{key}"), value]).unwrap();
    }
    router.send(&["SETRANGE", &format!("{TAG}big"), "30000000", "end"]).unwrap();
    destination.redis().run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &node_id(source)]);
    source.redis().run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &node_id(destination)]);
    let (ip, port) = (destination.ip().to_string(), destination.port().to_string());
    for (key, how) in [("moved", "REPLACE"), ("both", "COPY")] {
        source.redis().run(&[
            "MIGRATE",
            &ip,
            &port,
            &format!("{TAG}{key}"),
            "0",
            "5000",
            how,
            "AUTH",
            PASSWORD,
        ]);
    }
    source.redis().run(&["SET", &format!("{TAG}both"), "new"]);
}

fn assert_finished_at(group: &Group, destination: &Pod) {
    wait_for("the move to be finished", || no_open_slot(&group.pods));
    let mut server = destination.redis();
    assert_eq!(server.query::<String>(&["GET", &format!("{TAG}moved")]).unwrap(), "1");
    assert_eq!(server.query::<String>(&["GET", &format!("{TAG}both")]).unwrap(), "new");
    assert_eq!(server.query::<u64>(&["STRLEN", &format!("{TAG}big")]).unwrap(), 30_000_003);
}

#[test]
fn an_open_slot_blocks_a_switchover_and_is_finished_forward() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let mut group = lab.cluster(3, 1);
        group.add_to_shard("s0");
        group.publish().start().wait_settled().router().fill("k", KEYS);
        let (source, destination) = (group.primary_of("s0"), group.primary_of("s1"));
        source.cli(&["pause"]).assert_code(0);
        open_a_slot(&group, &source, &destination);
        source.cli(&["switchover"]).assert_code(3).assert_says("slot");
        wait_until("the metric", || {
            source.metric("redis_agent_cluster_open_slots").is_ok_and(|open| open == 1.0)
        });
        source.cli(&["resume"]).assert_code(0);
        assert_finished_at(&group, &destination);

        let before = source.slot_count().unwrap();
        source.cli(&["rebalance", "--dry-run"]).assert_code(0).assert_says("slots would move");
        assert_eq!(source.slot_count().unwrap(), before);
        source.cli(&["rebalance"]).assert_code(0);
        wait_even(&group);
    }
}

#[test]
fn a_move_is_finished_by_the_replica_that_replaces_its_source() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let mut group = lab.cluster(3, 1);
    group.add_to_shard("s0");
    group.publish().start().wait_settled().router().fill("k", KEYS);
    let (source, destination) = (group.primary_of("s0"), group.primary_of("s1"));
    source.kill(Part::Serve);
    open_a_slot(&group, &source, &destination);
    let mut last_write = source.redis();
    last_write.run(&["SET", &format!("{TAG}both"), "new"]);
    assert_eq!(last_write.query::<u32>(&["WAIT", "1", "2000"]).unwrap(), 1);
    source.crash();
    group.pods.retain(|pod| *pod != source);
    assert_finished_at(&group, &destination);
    group.router().assert_filled("k", KEYS);
}

#[test]
fn a_move_survives_kills_of_the_agent_and_of_both_servers_and_stops_on_cancel() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = lab.cluster(3, 1);
    for pod in &group.pods {
        pod.add_redis_config("appendfsync always");
    }
    group.start().wait_settled().router().fill("k", KEYS);
    let [first, _, leaver] = &group.pods[..] else { unreachable!() };
    // The mover stalls at its next MIGRATE, with a batch of slots open.
    let stall = || {
        leaver.redis().run(&["CLIENT", "PAUSE", "2000", "WRITE"]);
        wait_until("an open batch", || no_open_slot(std::slice::from_ref(leaver)).is_err());
    };
    leaver.redis().run(&["CLIENT", "PAUSE", "2000", "WRITE"]);
    leaver.cli(&["leave", "--shard", "s2", "--wait", "0"]).assert_code(4);
    stall();
    leaver.cli(&["cancel"]).assert_code(0);
    let left = leaver.slot_count().unwrap();
    assert!(left > 0);
    holds_for("the move to stay stopped", Duration::from_secs(1), || {
        ensure!(leaver.slot_count()? == left);
        no_open_slot(&group.pods)
    });

    leaver.redis().run(&["CLIENT", "PAUSE", "2000", "WRITE"]);
    leaver.cli(&["leave", "--shard", "s2", "--wait", "0"]).assert_code(4);
    stall();
    leaver.kill(Part::Serve);
    first.kill(Part::Launch).start_part(Part::Launch);
    leaver.kill(Part::Launch).start();
    wait_until("the agents to empty the shard unasked", || {
        leaver.slot_count().is_ok_and(|count| count == 0)
    });
    leaver.cli(&["leave", "--shard", "s2"]).assert_code(0);
    assert_eq!(group.pods[..2].iter().map(keys_on).sum::<u64>(), KEYS as u64);
    lab.router(Route::Cluster(group.pods[..2].to_vec())).assert_filled("k", KEYS);
}

#[test]
fn a_drain_closes_the_slot_that_a_dead_sidecar_left_open() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let mut group = lab.cluster(3, 1);
    let replica = group.add_to_shard("s0");
    group.publish().start().wait_settled();
    let (source, destination) = (group.primary_of("s0"), group.primary_of("s1"));
    source.kill(Part::Serve);
    open_a_slot(&group, &source, &destination);
    source.cli(&["drain"]).assert_code(0).assert_says(&format!("{} is now", replica.address()));
    assert_finished_at(&group, &destination);
}

#[test]
fn a_slot_whose_receiver_is_dead_waits_for_it_and_cancel_says_so() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = started_cluster(&lab, 2, 1, "appendfsync always");
    let [source, destination] = &group.pods[..] else { unreachable!() };
    source.cli(&["pause"]).assert_code(0);
    open_a_slot(&group, source, destination);
    destination.crash();
    source.cli(&["resume"]).assert_code(0);
    source.cli(&["cancel"]).assert_code(1).assert_says("stay open");
    wait_for_doctor(source, "no primary that answers");
    destination.start();
    assert_finished_at(&group, destination);
}

#[test]
fn no_slot_moves_to_a_primary_whose_leave_is_handing_over() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let mut group = started_cluster(&lab, 3, 1, "");
    misplace_slots(&group, 4);
    let [giver, other, receiver] = &group.pods.clone()[..] else { unreachable!() };
    // The handover waits for a replica whose sync does not begin.
    receiver.redis().run(&["CONFIG", "SET", "repl-diskless-sync", "yes"]);
    receiver.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "3600"]);
    let replica = group.add_to_shard("s2");
    group.publish();
    replica.start();
    wait_for("the replica", || receiver.info()?.expect("connected_slaves", "1").map(drop));
    let before = giver.slot_count().unwrap();
    for (pod, leave) in
        [(receiver, vec!["leave"]), (other, vec!["leave", "--member", &receiver.host()])]
    {
        let leaving = pod.spawn_cli(&leave);
        pod.wait_status("wait for the sync", |status| {
            status["action"]["message"].as_str().is_some_and(|it| it.starts_with("waiting"))
        });
        let rebalance = giver.spawn_cli(&["rebalance"]);
        giver.wait_status("wait for the handover", |status| {
            status["action"]["message"].as_str().is_some_and(|it| it.contains("handing its role"))
        });
        assert_eq!(giver.slot_count().unwrap(), before);
        pod.cli(&["cancel"]).assert_code(0);
        leaving.finish().assert_code(1);
        rebalance.finish().assert_code(1);
    }
}
