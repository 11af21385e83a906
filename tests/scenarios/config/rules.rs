//! Lines of the user's that would defeat a promise.

use redis_agent_tests::*;

use super::{refused, wait_for_value};

#[track_caller]
fn switch_under_a_writer(group: &Group) {
    let writer = group.writer();
    let from = group.primary();
    from.cli(&["switchover", "--to", &group.others(&from)[0].host()]).assert_ok();
    writer.finish();
    group.wait_settled();
}

#[test]
fn a_writable_replica_is_overruled_wherever_it_is_asked_for_and_no_write_is_lost() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let (first, second) = (&group.pods[0], &group.pods[1]);
    first.set_redis_config("repl-diskless-sync-delay 0\nreplica-read-only no");
    group.start().wait_settled();
    first.wait_for_log("redis.conf:2: `replica-read-only` is ignored");
    assert_eq!(first.redis().config("replica-read-only").unwrap(), "yes");
    switch_under_a_writer(&group);

    second.add_redis_config("SLAVE-READ-ONLY no\nhz 20");
    second.cli(&["reload"]).assert_ok().assert_says("`slave-read-only` is ignored");
    wait_for_value(second, "hz", "20");
    second.cli(&["set", "replica-read-only", "no"]).assert_code(3).assert_says("lose them");
    assert_eq!(second.redis().config("replica-read-only").unwrap(), "yes");

    second.redis().run(&["CONFIG", "SET", "replica-read-only", "no"]);
    switch_under_a_writer(&group);
    assert_eq!(second.redis().config("replica-read-only").unwrap(), "yes");
}

#[test]
fn versions_a_switchover_loses_nothing_under_the_replication_lines_that_stay_in_force() {
    let lab = Lab::new(&Server::named("valkey-9.1"));
    let group = lab.replication(2, 0);
    let lines = [
        ("min-replicas-to-write", "1"),
        ("replica-serve-stale-data", "no"),
        ("replica-ignore-disk-write-errors", "yes"),
        ("dual-channel-replication-enabled", "yes"),
        ("extended-redis-compatibility", "yes"),
        ("repl-diskless-load", "swapdb"),
    ];
    for (pod, (name, value)) in group.pods.iter().flat_map(|pod| lines.map(|line| (pod, line))) {
        pod.add_redis_config(&format!("{name} {value}"));
    }
    switch_under_a_writer(group.start().wait_settled());
    for (name, value) in lines {
        assert_eq!(group.primary().redis().config(name).unwrap(), value);
    }
}

#[test]
fn versions_a_cluster_works_under_the_cluster_lines_that_stay_in_force() {
    let lab = Lab::new(&Server::named("valkey-9.1"));
    let group = lab.cluster(1, 2);
    for pod in &group.pods {
        pod.add_redis_config(
            "availability-zone east\ncluster-announce-human-nodename node\ncluster-databases 2\n\
             cluster-config-save-behavior best-effort\ncluster-require-full-coverage no\n\
             cluster-allow-reads-when-down yes\ncluster-allow-replica-migration yes",
        );
    }
    let replica = group.start().wait_settled().others(&group.primary_of("s0")).remove(0);
    replica.wait_for_log("`cluster-allow-replica-migration` is ignored").crash().start();
    let writer = group.wait_settled().writer();
    group.primary_of("s0").cli(&["switchover"]).assert_ok();
    writer.finish();
    assert_eq!(replica.redis().config("cluster-allow-replica-migration").unwrap(), "no");
    assert_eq!(replica.redis().config("availability-zone").unwrap(), "east");
}

#[test]
fn a_replica_keeps_every_key_though_it_is_told_to_evict_by_itself() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let (primary, replica) = (&group.pods[0], &group.pods[1]);
    let evicting = "replica-ignore-maxmemory no\nmaxmemory 1\nmaxmemory-policy allkeys-random";
    replica.add_redis_config(evicting);
    group.start().wait_settled().router().fill("k", 20);
    replica.wait_for_log("`replica-ignore-maxmemory` is ignored");
    primary.redis().run(&["SET", "last", "1"]);
    wait_until("every key", || replica.redis().query::<usize>(&["DBSIZE"]).unwrap() == 21);
}

#[test]
fn versions_a_planned_stop_saves_though_the_file_says_nosave() {
    let lab = Lab::new(&Server::named("redis-8.8"));
    let pod = lab.pod("a");
    pod.set_redis_config("appendonly no\nshutdown-on-sigterm nosave").start().wait_ready();
    pod.wait_for_log("redis.conf:2: `shutdown-on-sigterm` is ignored");
    pod.redis().run(&["SET", "key", "value"]);
    pod.signal_server(Signal::TERM).wait_for_exit(Part::Launch);
    pod.start_part(Part::Launch).wait_ready();
    assert_eq!(pod.redis().query::<String>(&["GET", "key"]).unwrap(), "value");
}

#[test]
fn versions_a_separate_address_for_clients_is_refused_with_a_pointer_to_announce() {
    let lab = Lab::new(&Server::named("valkey-9.1"));
    let group = lab.cluster(1, 1);
    let pod = &group.pods[0];
    let address = pod.ip().to_string();
    let lines =
        [("cluster-announce-client-ipv4", &*address), ("cluster-announce-client-tls-port", "7000")];
    for (name, value) in lines {
        pod.set_redis_config(format!("{name} {value}"));
        refused(pod, 2).assert_says(&format!("redis.conf:1: `{name}`")).assert_says("`announce`");
    }
    pod.set_redis_config("").start().wait_ready();
    for (name, value) in lines {
        pod.cli(&["set", name, value]).assert_code(3).assert_says("`announce`");
        pod.set_redis_config(format!("{name} {value}"));
        pod.cli(&["reload"]).assert_code(3).assert_says("`announce`");
        assert_ne!(pod.redis().config(name).unwrap(), value);
    }
}

#[test]
fn a_default_that_reverses_the_file_is_named() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set_redis_config("save \"\"").start_part(Part::Launch);
    pod.wait_for_log("redis.conf:1: `save` turns off only snapshots");
    assert_eq!(pod.redis().config("appendonly").unwrap(), "yes");
}
