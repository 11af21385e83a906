//! Pods that the kubelet deletes.

use std::thread;

use redis_agent_tests::*;

use super::support::*;

/// As a StatefulSet does: from the last pod to the first, each as soon as the one before is ready.
fn roll(server: &Server, sentinels: usize, config: &str) {
    let lab = Lab::new(server);
    let group = running_with(&lab, 3, sentinels, config);
    let writer = service_writer(&lab, &group);
    for _ in 0..2 {
        for pod in group.pods.iter().rev() {
            pod.delete().assert_ok();
            // Nothing but the handover keeps the writes.
            pod.wipe().start().wait_ready();
        }
    }
    writer.finish();
    settle(&group);
    assert_all_hold(&group, &["base"]);
}

#[test]
fn a_rolling_restart_without_volumes_loses_nothing() {
    roll(&Server::oldest(), 0, SNAPSHOTS_ONLY);
}

#[test]
fn a_rolling_restart_under_sentinel_loses_nothing() {
    roll(&Server::newest(), 3, "");
}

#[test]
fn deleting_every_pod_at_once_neither_hangs_nor_loses() {
    for (server, sentinels) in [(Server::oldest(), 0), (Server::preferring("redis-7.4"), 3)] {
        let lab = Lab::new(&server);
        let group = running(&lab, 3, sentinels);
        let writer = service_writer(&lab, &group);
        thread::scope(|scope| {
            for pod in group.all() {
                // A drain that sat out its timeout would fail.
                scope.spawn(|| pod.delete().assert_ok());
            }
        });
        settle(group.start());
        writer.finish();
    }
}

#[test]
fn a_drain_needs_no_sidecar() {
    let lab = Lab::new(&Server::preferring("redis-7.0"));
    let group = running(&lab, 2, 3);
    let [first, second] = members(&group);
    let writer = group.writer();
    first.kill(Part::Serve).delete().assert_ok().assert_says("is now the primary");
    writer.finish();
    assert_eq!(second.role().unwrap(), "primary");
}

#[test]
fn a_drain_waits_for_a_replica_that_is_still_syncing() {
    let lab = Lab::new(&Server::newest());
    let group = running_with(&lab, 2, 0, SNAPSHOTS_ONLY);
    let [first, second] = members(&group);
    first.redis().run(&["CONFIG", "SET", "rdb-key-save-delay", "20000"]);
    second.crash().wipe().start().wait_not_ready("not_synced");
    let writer = service_writer(&lab, &group);
    first.delete().assert_ok().assert_says("is now the primary");
    writer.finish();
    assert_eq!(count(&second, "base").unwrap(), KEYS);
}

#[test]
fn a_primary_with_no_candidate_stops_and_resumes() {
    let lab = Lab::new(&Server::oldest());
    let group = running(&lab, 2, 0);
    let [first, second] = members(&group);
    second.crash();
    fill(&group, "later");
    first.delete().assert_ok().assert_says("no replica can take over");
    settle(group.start());
    assert_eq!(group.primary(), first);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn a_node_shutdown_with_no_hook_loses_nothing() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 0);
    let primary = group.primary();
    let writer = service_writer(&lab, &group);
    primary.signal_all(Signal::TERM).wait_for_exit(Part::Launch).assert_ok();
    primary.wait_for_exit(Part::Serve);
    primary.crash().start();
    settle(&group);
    writer.finish();
}

#[test]
fn a_drain_sits_out_a_long_script() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running_with(&lab, 2, 0, "lua-time-limit 50");
    let [first, second] = members(&group);
    let (mut scripted, mut killer) = (first.redis(), first.redis());
    scripted.send(&["EVAL", "while true do end", "0"]);
    wait_until("the server to be busy", || killer.query::<()>(&["PING"]).is_err());
    let drain = first.spawn_cli(&["drain"]);
    wait_until("the drain to wait", || drain.printed().contains("BUSY"));
    killer.run(&["SCRIPT", "KILL"]);
    drain.finish().assert_ok();
    assert_eq!(group.primary(), second);
}
