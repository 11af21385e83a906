//! Members that come back with less than they had.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::{Group, Lab, Part, Server, Signal, holds_for, wait_for};

use super::{
    NO_AUTOMATIC_FAILOVER, assert_whole, configure, fill, filled, keys, keys_beyond_first_shard,
    node_id, nodes, remove_data_files, wait_for_copies, without_automatic_failover,
};

fn primaries_return_with_less(server: &Server) {
    let lab = Lab::new(server);
    let group = without_automatic_failover(&lab);
    type Loss = fn(&redis_agent_tests::Pod);
    let losses: [(&str, Loss); 3] = [
        ("s0", remove_data_files),
        ("s1", |pod| _ = pod.wipe()),
        ("s2", |pod| fs::remove_file(pod.data_dir().join("nodes.conf")).unwrap()),
    ];
    for (shard, lose) in losses {
        let [primary, replica] = &group.shard(shard)[..] else { panic!("a shard has two pods") };
        lose(primary.crash());
        primary.start();
        assert_whole(&group);
        assert_eq!(group.primary_of(shard), *replica);
    }
}

#[test]
fn a_primary_that_returns_with_less_follows_its_replica_on_the_oldest() {
    primaries_return_with_less(&Server::oldest());
}

#[test]
fn a_primary_that_returns_with_less_follows_its_replica_on_the_newest() {
    primaries_return_with_less(&Server::newest());
}

#[test]
fn a_primary_that_returns_with_less_follows_its_replica_on_valkey() {
    primaries_return_with_less(&Server::preferring("valkey"));
}

#[test]
fn the_better_copy_wins_whichever_member_has_it() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = lab.cluster(3, 2);
    configure(&group, NO_AUTOMATIC_FAILOVER);
    for pod in group.shard("s0") {
        pod.add_redis_config(super::NO_PERSISTENCE);
    }
    fill(&group);

    let stale = group.primary_of("s0");
    stale.redis().run(&["SAVE"]);
    group.router().fill("later", 100);
    wait_for_copies(&group);
    stale.crash().start();
    assert_whole(&group);
    group.router().assert_filled("later", 100);

    // This replica is cut off from its primary, whose AOF goes on without it.
    let [ahead, behind] = &group.shard("s1")[..] else { panic!("a shard has two pods") };
    behind.redis().run(&["CONFIG", "SET", "masteruser", "nobody"]);
    ahead.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
    group.router().fill("unreplicated", 100);
    ahead.wait_status("note that no replica keeps up", |status| {
        status["state"]["cluster"]["term"]["in_step"] == serde_json::json!([])
    });
    ahead.crash().start().wait_ready();
    behind.crash().start();
    assert_whole(&group);
    group.router().assert_filled("unreplicated", 100);

    // The only copy is on a volume without nodes.conf.
    let [sole, emptied] = &group.shard("s2")[..] else { panic!("a shard has two pods") };
    let id = node_id(sole);
    emptied.crash().wipe();
    fs::write(sole.crash().data_dir().join("nodes.conf"), "").unwrap();
    sole.start().wait_ready();
    assert_eq!(node_id(sole), id);
    emptied.start();
    assert_whole(&group);
}

#[test]
fn a_replica_that_never_synced_is_not_elected() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = lab.cluster(3, 2);
    configure(&group, "cluster-replica-validity-factor 0");
    fill(&group);
    let [primary, replica, voter, ..] = &group.pods[..] else { panic!("there are six pods") };
    primary.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "3600"]);
    remove_data_files(replica.crash());
    replica.start();
    wait_for("the replica to wait for its sync", || {
        ensure!(primary.info()?["slave0"].contains("wait_bgsave"));
        Ok(())
    });
    primary.signal_all(Signal::STOP);
    wait_for("the primary to be found failed", || {
        ensure!(nodes(voter).contains("master,fail ") && nodes(replica).contains("master,fail"));
        Ok(())
    });
    holds_for("the empty replica to stay one", Duration::from_secs(3), || {
        replica.get("/readyz")?.expect(503)?;
        replica.info()?.expect("role", "slave").map(drop)
    });
    replica.cli(&["promote"]).assert_code(3);

    primary.signal_all(Signal::CONT);
    primary.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    assert_whole(&group);
    assert_eq!(replica.redis().config("cluster-replica-no-failover").unwrap(), "no");
}

#[test]
fn a_shard_with_no_copy_left_waits_for_promote() {
    let lab = Lab::new(&Server::preferring("redis-7.0"));
    let group = filled(&lab, 3, 2);
    let lost = group.shard("s0");
    let assert_only_that_shard_is_empty = || {
        group.wait_settled();
        assert_eq!(keys(&lost[0]), 0);
        assert_eq!(group.router().missing(keys_beyond_first_shard()), [""; 0]);
    };

    lost.iter().for_each(|pod| remove_data_files(pod.crash()));
    lost.iter().for_each(|pod| _ = pod.start());
    lost[0].wait_not_ready("every copy of this shard is gone");
    lost[0].cli(&["promote", "--accept-data-loss"]).assert_ok();
    assert_only_that_shard_is_empty();

    fill_again(&group);
    lost.iter().for_each(|pod| _ = pod.crash().wipe());
    lost.iter().for_each(|pod| _ = pod.start());
    lost[1].wait_not_ready("every copy of shard s0 is gone");
    lost[1].cli(&["promote"]).assert_code(3).assert_says("--accept-data-loss");
    lost[1].cli(&["promote", "--accept-data-loss"]).assert_ok();
    assert_only_that_shard_is_empty();
}

fn fill_again(group: &Group) {
    group.router().fill("key", super::KEYS);
    wait_for_copies(group);
}

#[test]
fn without_a_majority_it_says_so_and_waits_for_promote() {
    let lab = Lab::new(&Server::newest());
    let group = filled(&lab, 3, 2);
    let [first, heir, second, _, healthy, spare] = &group.pods[..] else {
        panic!("there are six pods")
    };
    spare.cli(&["promote", "--accept-data-loss"]).assert_code(3).assert_says("is alive");
    for pod in [first, second] {
        pod.kill(Part::Launch);
    }
    for pod in [first, second] {
        pod.crash().wipe().start();
    }
    first.wait_not_ready("only 1 of 3 primaries answer");
    healthy.get("/readyz").unwrap().expect(200).unwrap();
    heir.cli(&["promote"]).assert_code(3).assert_says("--accept-data-loss");
    heir.cli(&["promote", "--accept-data-loss"]).assert_ok();
    assert_whole(&group);
}
