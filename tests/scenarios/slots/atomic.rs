//! The servers' own migrations.

use super::*;

fn users(pod: &Pod) -> Vec<String> {
    pod.redis().query(&["ACL", "LIST"]).unwrap()
}

/// Starts a `rebalance` of one slot, and returns while its snapshot is being sent.
fn start_slow_migration(group: &Group, tag: &str) -> Process {
    let giver = &group.pods[0];
    group.router().fill(tag, 20);
    giver.redis().run(&["CONFIG", "SET", "rdb-key-save-delay", "100000"]);
    let forks = || giver.info().unwrap().number("total_forks").unwrap();
    let before = forks();
    let rebalance = giver.spawn_cli(&["rebalance"]);
    wait_until("the snapshot", || forks() > before);
    rebalance
}

#[test]
fn versions_the_user_of_a_migration_goes_after_its_sidecar_has_died() {
    for (server, shared_user) in [("redis-8.6", false), ("valkey-9.1", false), ("valkey-9.0", true)]
    {
        let lab = Lab::new(&Server::named(server));
        let group = lab.cluster(2, 1);
        for pod in group.pods.iter().filter(|_| shared_user) {
            pod.set("replication_user", "copier");
        }
        group.start().wait_settled();
        let [giver, receiver] = &group.pods[..] else { unreachable!() };
        let host = if giver.server().is_valkey { receiver } else { giver };
        let (tag, before) = (misplace_slots(&group, 1).remove(0), users(host));
        let _rebalance = start_slow_migration(&group, &tag);
        giver.kill(Part::Serve);
        assert_ne!(users(host), before);
        if host == giver {
            giver.start_part(Part::Serve);
        }
        wait_until("the user to go", || users(host) == before);
        assert_eq!(keys_on(receiver), 20);
    }
}

#[test]
fn versions_an_import_that_keeps_failing_does_not_hold_its_slot() {
    let lab = Lab::new(&Server::named("redis-8.8"));
    let group = started_cluster(&lab, 2, 1, "");
    let [giver, receiver] = &group.pods[..] else { unreachable!() };
    let tag = misplace_slots(&group, 1).remove(0);
    group.router().fill(&tag, 20);
    // The giver lacks the user that this logs in as.
    receiver.redis().run(&["CLUSTER", "MIGRATION", "IMPORT", "16383", "16383"]);
    giver.cli(&["rebalance"]).assert_code(0);
    assert_eq!(keys_on(receiver), 20);
    assert!(!migrate_calls(giver), "{}", giver.logs());
}

#[test]
fn versions_whatever_a_replica_would_get_passes_during_a_migration() {
    for server in ["valkey-9.0", "valkey-9.1"] {
        let lab = Lab::new(&Server::named(server));
        let group = started_cluster(&lab, 2, 1, "");
        let [giver, receiver] = &group.pods[..] else { unreachable!() };
        let tag = misplace_slots(&group, 1).remove(0);
        let rebalance = start_slow_migration(&group, &tag);
        let (mut client, visitors) = (giver.redis(), format!("{tag}visitors"));
        client.run(&["PFADD", &visitors, "a"]);
        client.run(&["PFCOUNT", &visitors]);
        client.run(&["SPUBLISH", &tag, "news"]);
        let twice = "redis.call('INCR', KEYS[1]) redis.call('INCR', KEYS[1])";
        client.run(&["EVAL", twice, "1", &tag]);
        rebalance.finish().assert_code(0);
        assert!(!migrate_calls(giver), "{}", giver.logs());
        assert_eq!(receiver.redis().query::<u32>(&["GET", &tag]).unwrap(), 2);
        let denied: Vec<redis::Value> = receiver.redis().query(&["ACL", "LOG"]).unwrap();
        assert_eq!(denied, []);
    }
}

#[test]
fn versions_a_shard_leaves_although_its_server_takes_long_to_delete_what_has_moved() {
    let lab = Lab::new(&Server::named("redis-8.6"));
    let group = started_cluster(&lab, 2, 1, "enable-debug-command yes");
    let leaver = &group.pods[1];
    group.router().fill("{a}", 130);
    // A tenth of a second for each key stands in for millions of keys.
    leaver.redis().run(&["DEBUG", "ASM-TRIM-METHOD", "active", "100000"]);
    leaver.cli(&["leave", "--shard", "s1"]).assert_code(0);
    assert_eq!((keys_on(&group.pods[0]), keys_on(leaver)), (130, 0));
}
