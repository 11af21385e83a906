//! Moving between server versions, and the steps that cannot work.

use super::*;

/// Replaces the pods as a StatefulSet does: the last first, each after the one before is ready.
fn roll(group: &Group, to: &str) {
    for pod in group.pods.iter().rev().chain(group.sentinels.iter().rev()) {
        pod.delete().assert_ok();
        pod.set_server(&Server::named(to)).start().wait_ready();
    }
    group.wait_settled();
}

#[test]
fn versions_a_rolling_update_from_6_2_to_7_2_to_8_loses_nothing() {
    let lab = Lab::new(&Server::named("redis-6.2"));
    let group = lab.replication(3, 0);
    let writer = group.start().wait_settled().writer();
    roll(&group, "redis-7.2");
    roll(&group, "redis-8");
    writer.finish();
    assert!(group.primary().info().unwrap()["redis_version"].starts_with("8."));
}

#[test]
fn versions_a_rolling_update_from_7_2_to_valkey_under_sentinel_loses_nothing() {
    let lab = Lab::new(&Server::named("redis-7.2"));
    let group = lab.replication(2, 3);
    let writer = group.start().wait_settled().writer();
    roll(&group, "valkey");
    writer.finish();
    assert_eq!(&group.primary().info().unwrap()["server_name"], "valkey");
}

/// The table of formats against the servers themselves: every file on every server.
#[test]
fn versions_a_file_is_refused_exactly_where_the_server_cannot_load_it() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    for writer in Server::installed() {
        let backup = backup_by(&lab, pod.wipe().set_server(&writer), "k");
        for reader in Server::installed() {
            let path = pod.wipe().set_server(&reader).data_dir().join("dump.rdb");
            fs::write(&path, &backup).unwrap();
            let starts = |pod: &Pod| {
                let keys = || pod.connect()?.query::<usize>(&["DBSIZE"]);
                wait_for("a start or an exit", || match pod.is_running(Part::Launch) {
                    true => keys().map(Some),
                    false => Ok(None),
                })
            };
            let bare = starts(pod.start_bare_tls_server(&[]));
            assert_eq!(starts(pod.crash().start_part(Part::Launch)), bare, "{writer} on {reader}");
            if bare.is_none() {
                let log = pod.wait_for_exit(Part::Launch).stdout;
                assert!(log.lines().last().unwrap().contains("or later"), "{log}");
                assert_eq!(fs::read(&path).unwrap(), backup);
            }
            pod.crash();
        }
    }
}

#[test]
fn versions_a_rollback_does_not_start_empty_beside_a_newer_aof() {
    let lab = Lab::new(&Server::named("redis-7.0"));
    let pod = lab.pod("a");
    pod.set_redis_config("aof-use-rdb-preamble no\nsave \"\"\n");
    fill(&lab, pod.start().wait_ready(), "k");
    pod.crash().set_server(&Server::named("redis-6.2")).start();
    pod.wait_for_exit(Part::Launch).assert_says("Redis 7.0 or later");
    pod.wait_not_ready("data_too_new");
    assert_holds(pod.crash().set_server(&lab.server).start().wait_ready(), &["k"]);
}

#[test]
fn versions_a_replica_goes_back_only_while_it_can_sync() {
    let lab = Lab::new(&Server::named("redis-7.4"));
    let group = lab.replication(2, 0);
    group.start().wait_settled();
    let (primary, replica) = (&group.pods[0], &group.pods[1]);
    fill(&lab, primary, "k");
    primary.redis().run(&["WAIT", "1", "0"]);
    let restart_as = |name: &str| {
        replica.delete();
        replica.set_server(&Server::named(name)).start()
    };

    let before = set_aside(replica);
    let problem = restart_as("valkey").wait_not_ready("primary_too_new").to_string();
    assert!(problem.contains("Redis 7.4 or later"), "{problem}");
    assert_eq!(set_aside(replica), before);

    restart_as("redis-8").wait_ready();
    wait_aof_whole(replica);
    assert_holds(restart_as("redis-7.4").wait_ready(), &["k"]);
    assert_ne!(set_aside(replica), before);
}

#[test]
fn versions_redis_7_2_syncs_from_valkey() {
    let lab = Lab::new(&Server::named("valkey"));
    let group = lab.replication(2, 0);
    group.pods[1].set_server(&Server::named("redis-7.2"));
    fill(&lab, &group.start().wait_settled().primary(), "k");
    assert_holds(group.pods[1].crash().wipe().start().wait_ready(), &["k"]);
}

#[test]
fn versions_no_switchover_strands_a_replica_that_could_not_sync_from_the_target() {
    for (target, field_ttl, refused) in
        [("valkey-9.0", false, true), ("valkey-9.1", false, false), ("valkey-9.1", true, true)]
    {
        let lab = Lab::new(&Server::named("valkey-9.1"));
        let group = lab.replication(3, 0);
        let (first, new, old) = (&group.pods[0], &group.pods[1], &group.pods[2]);
        new.set_server(&Server::named(target));
        old.set_server(&Server::named("redis-7.2"));
        fill(&lab, &group.start().wait_settled().primary(), "k");
        if field_ttl {
            first.redis().run(&["HSETEX", "hash", "EX", "3600", "FIELDS", "1", "a", "b"]);
            wait_until("the field to arrive", || new.redis().query(&["EXISTS", "hash"]).unwrap());
        }
        let switchover = first.cli(&["switchover", "--to", &new.host()]);
        if refused {
            switchover.assert_code(3).assert_says("could not sync from");
        } else {
            switchover.assert_ok();
            assert_holds(old.crash().wipe().start().wait_ready(), &["k"]);
        }
    }
}

#[test]
fn versions_redis_7_2_does_not_follow_valkey_9_0() {
    let lab = Lab::new(&Server::named("valkey-9.0"));
    let group = lab.replication(2, 0);
    group.pods[1].set_server(&Server::named("redis-7.2"));
    let problem = group.start().pods[1].wait_not_ready("primary_too_new").to_string();
    assert!(problem.contains("Valkey 9.0 or later"), "{problem}");
}
