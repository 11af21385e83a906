//! A full sync empties the replica, so it must neither be elected then nor copy an empty primary.

use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::{Lab, Part, Pod, Server, Signal, holds_for, wait_for, wait_until};

use super::{
    ELECTION_BAR, NO_AUTOMATIC_FAILOVER, assert_not_elected, assert_whole, keys, relink, unlink,
    wait_for_copies, wait_for_value, with_one_replica,
};

fn a_sync_breaks_off(server: &Server, load: &str) {
    let lab = Lab::new(server);
    let config = format!(
        "repl-diskless-load {load}\nrepl-backlog-size 16kb\nrdbcompression no\n\
         loading-process-events-interval-bytes 1024"
    );
    let group = with_one_replica(&lab, &config);
    let [primary, _, _, replica] = &group.pods[..] else { panic!("there are four pods") };
    let user = unlink(primary, replica);
    let set = |number| vec!["SET".into(), format!("{{b}}:{number}"), "x".repeat(8192)];
    group.router().send_all(&(0..300).map(set).collect::<Vec<_>>());
    let all = keys(primary);
    primary.redis().run(&["CONFIG", "SET", "rdb-key-save-delay", "100000"]);
    relink(replica, &user);
    wait_for("the replica to load", || replica.info()?.expect("loading", "1").map(drop));
    wait_for_value(replica, ELECTION_BAR, "yes");

    primary.crash();
    assert_not_elected(replica);
    assert_eq!(keys(replica), 0);
    replica.get("/readyz").unwrap().expect(503).unwrap();
    replica.cli(&["promote"]).assert_code(3).assert_says("no whole copy");
    primary.start();
    assert_whole(&group);
    assert_eq!(keys(replica), all);
    wait_for_value(replica, ELECTION_BAR, "no");
}

#[test]
fn versions_a_replica_that_a_sync_emptied_is_not_elected_on_redis() {
    a_sync_breaks_off(&Server::named("redis-8.8"), "flushdb");
}

#[test]
fn versions_a_replica_that_a_sync_emptied_is_not_elected_on_valkey() {
    a_sync_breaks_off(&Server::named("valkey-9.1"), "flush-before-load");
}

fn assert_sync_is_held(primary: &Pod, replica: &Pod, expected: u64) {
    wait_for("the replica to ask for a sync", || {
        ensure!(primary.info()?.number("sync_full")? > 0);
        Ok(())
    });
    holds_for("the replica to keep its keys", Duration::from_secs(2), || {
        ensure!(keys(replica) == expected);
        Ok(())
    });
}

fn the_hold_outlasts_the_config(server: &Server) {
    let lab = Lab::new(server);
    let eager = "repl-diskless-sync-max-replicas 1\ndual-channel-replication-enabled yes";
    let group = with_one_replica(&lab, &format!("{NO_AUTOMATIC_FAILOVER}\n{eager}"));
    let [primary, _, _, replica] = &group.pods[..] else { panic!("there are four pods") };
    let all = keys(replica);
    replica.signal_all(Signal::STOP);
    primary.crash().wipe().start();
    wait_until("the empty server to run", || primary.info().is_ok());

    primary.cli(&["set", "repl-diskless-sync-delay", "0"]).assert_code(3).assert_says("is held");
    primary.add_redis_config("repl-diskless-sync-delay 1\nrepl-diskless-sync no\nhz 21");
    wait_for_value(primary, "hz", "21");
    replica.signal_server(Signal::CONT);
    assert_sync_is_held(primary, replica, all);

    replica.signal(Part::Serve, Signal::CONT);
    assert_whole(&group);
    wait_for_value(primary, "repl-diskless-sync-delay", "1");
    wait_for_value(primary, "repl-diskless-sync", "no");
    wait_for_value(primary, "repl-diskless-sync-max-replicas", "1");
}

#[test]
fn versions_the_hold_on_syncs_outlasts_config_reload_and_set_on_redis() {
    the_hold_outlasts_the_config(&Server::named("redis-8.8"));
}

#[test]
fn versions_the_hold_on_syncs_outlasts_config_reload_and_set_on_valkey() {
    the_hold_outlasts_the_config(&Server::named("valkey-9.1"));
}

#[test]
fn isolated_a_name_that_is_missing_or_stale_does_not_make_a_replica_down() {
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let group = with_one_replica(&lab, NO_AUTOMATIC_FAILOVER);
    let [primary, other, _, replica] = &group.pods[..] else { panic!("there are four pods") };
    let all = keys(replica);
    // No election is called, and no agent says whose server answers.
    for pod in [replica, other] {
        pod.kill(Part::Serve);
    }
    for address in [None, Some(other.ip())] {
        lab.set_name(&replica.host(), address);
        group.pods[1..3].iter().for_each(|pod| lab.set_name(&pod.host(), None));
        primary.crash().wipe().start();
        assert_sync_is_held(primary, replica, all);
    }
    group.pods.iter().for_each(|pod| lab.set_name(&pod.host(), Some(pod.ip())));
    for pod in [replica, other] {
        pod.start_part(Part::Serve);
    }
    assert_whole(&group);
}

#[test]
fn a_primary_with_an_old_snapshot_waits_for_a_frozen_replica() {
    let lab = Lab::new(&Server::oldest());
    let group = with_one_replica(&lab, &format!("{NO_AUTOMATIC_FAILOVER}\nappendonly no"));
    let [primary, _, _, replica] = &group.pods[..] else { panic!("there are four pods") };
    primary.redis().run(&["SAVE"]);
    group.router().fill("later", 100);
    wait_for_copies(&group);
    replica.signal_all(Signal::STOP);
    primary.crash().start().wait_not_ready("a replica may have a better copy");
    // A replica that is down gets 10 s.
    holds_for("the gate to stay shut", Duration::from_secs(12), || {
        ensure!(primary.server_pid().is_none());
        Ok(())
    });
    replica.signal_all(Signal::CONT);
    assert_whole(&group);
    group.router().assert_filled("later", 100);
}

#[test]
fn set_leaves_the_priority_of_an_unsynced_replica_alone() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let primary = group.start().wait_settled().primary();
    let replica = &group.others(&primary)[0];
    primary.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "3600"]);
    replica.crash().wipe().start();
    wait_for_value(replica, "replica-priority", "0");
    replica.cli(&["set", "slave-priority", "5"]).assert_code(3).assert_says("is held");
    replica.add_redis_config("replica-priority 50");
    replica.wait_status("say why the config waits", |status| {
        status["config"]["failing"].to_string().contains("`replica-priority` while that is 0")
    });
    primary.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    wait_for_value(replica, "replica-priority", "50");
    replica.cli(&["set", "slave-priority", "5"]).assert_ok();
}
