//! A replica that a full sync has emptied.

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

/// Makes the replica miss more than the backlog holds. Each key then takes `delay` microseconds.
fn begin_slow_sync(primary: &Pod, replica: &Pod, delay: &str) {
    let mut client = primary.redis();
    client.run(&["CONFIG", "SET", "rdb-key-save-delay", delay, "rdbcompression", "no"]);
    client.run(&["CONFIG", "SET", "repl-backlog-size", "16384"]);
    freeze_and_unlink(replica, primary);
    let value = "x".repeat(16384);
    (0..50).for_each(|number| _ = client.run(&["SET", &format!("big:{number}"), &value]));
    replica.signal_all(Signal::CONT);
}

/// The primary dies after the replica has dropped its keys, and before it has the new ones.
fn crash_in_mid_sync(primary: &Pod, replica: &Pod) {
    let flushes = || replica.log(Part::Launch).matches("Flushing old data").count();
    let before = flushes();
    begin_slow_sync(primary, replica, "100000");
    wait_until("the replica to drop its keys", || flushes() > before);
    primary.crash();
}

fn flushing_servers() -> [(Server, &'static str); 2] {
    [
        (Server::named("valkey-9.1"), "repl-diskless-load flush-before-load"),
        (Server::named("redis-8.8"), "repl-diskless-load flushdb"),
    ]
}

#[test]
fn versions_a_replica_whose_full_sync_broke_off_is_neither_ready_nor_elected() {
    for (server, config) in flushing_servers() {
        let lab = Lab::new(&server);
        let group = running_with(&lab, 2, 3, config);
        let [primary, replica] = members(&group);
        crash_in_mid_sync(&primary, &replica);
        replica.wait_not_ready("not_synced");
        assert_not_elected(&group, &replica);
        assert_eq!(count(&replica, "base").unwrap(), 0, "{server}");
        replica.get("/readyz").unwrap().expect(503).unwrap();
        primary.start();
        settle(&group);
        assert_eq!(group.primary(), primary);
        assert_all_hold(&group, &["base"]);
    }
}

#[test]
fn versions_an_emptied_replica_that_is_elected_without_its_sidecar_overwrites_nobody() {
    let [(server, config), _] = flushing_servers();
    let lab = Lab::new(&server);
    let group = running_with(&lab, 2, 3, config);
    let [primary, replica] = members(&group);
    replica.kill(Part::Serve);
    crash_in_mid_sync(&primary, &replica);
    group.sentinels.iter().for_each(|pod| _ = pod.wait_for_log("+switch-master"));
    replica.start_part(Part::Serve);
    primary.start();
    settle(&group);
    assert_eq!(group.primary(), primary);
    assert_all_hold(&group, &["base"]);
}

#[test]
fn versions_an_emptied_replica_keeps_its_snapshot_when_an_older_one_is_elected() {
    let [_, (server, flushes)] = flushing_servers();
    let (lab, snapshots) = (Lab::new(&server), "appendonly no\nsave 3600 1000000");
    let group = running_with(&lab, 2, 0, &format!("{flushes}\n{snapshots}"));
    let [primary, replica] = members(&group);
    primary.redis().run(&["SAVE"]);
    fill(&group, "later");
    replica.redis().run(&["SAVE"]);
    crash_in_mid_sync(&primary, &replica);
    primary.start();
    settle(&group);
    assert_all_hold(&group, &["base"]);
    assert_eq!(count(&recover(&lab, &replica, snapshots), "later").unwrap(), KEYS);
}

#[test]
fn a_full_sync_bars_a_paused_replica_too_and_only_until_its_end() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running(&lab, 2, 0);
    let [primary, replica] = members(&group);
    replica.cli(&["pause"]).assert_ok();
    begin_slow_sync(&primary, &replica, "12000");
    for expected in ["0", "100"] {
        wait_for(&format!("priority {expected}"), || {
            ensure!(priority(&replica)? == expected);
            Ok(())
        });
    }
    replica.info().unwrap().expect("master_link_status", "up").unwrap();
}
