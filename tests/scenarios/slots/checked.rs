//! A move that cannot work does not start.

use super::*;

fn library(answer: &str) -> String {
    format!("#!lua name=shop\nredis.register_function('ask', function() return '{answer}' end)")
}

/// The shard s1 is refused, and stays as it is.
#[track_caller]
fn assert_cannot_leave(group: &Group, why: &str) {
    let leaver = group.primary_of("s1");
    leaver.cli(&["leave", "--shard", "s1"]).assert_code(3).assert_says(why);
    assert_eq!(leaver.slot_count().unwrap(), 8192);
    no_open_slot(&group.pods).unwrap();
}

#[test]
fn versions_a_new_shard_gets_the_function_libraries_and_none_is_overwritten() {
    for server in ["redis-7.2", "valkey-9.1"] {
        let lab = Lab::new(&Server::named(server));
        let mut group = filled_cluster(&lab, 2, 1);
        for (pod, answer) in group.pods.iter().zip(["yes", "no"]) {
            pod.redis().run(&["FUNCTION", "LOAD", &library(answer)]);
        }
        assert_cannot_leave(&group, "different code in the function library \"shop\"");
        group.pods[1].redis().run(&["FUNCTION", "LOAD", "REPLACE", &library("yes")]);
        let new = group.add_to_shard("s2");
        group.publish();
        new.start();
        wait_even(&group);
        assert_eq!(new.redis().query::<String>(&["FCALL", "ask", "0"]).unwrap(), "yes");
    }
}

#[test]
fn versions_a_new_shard_that_cannot_read_the_keys_gets_none_and_doctor_says_why() {
    let lab = Lab::new(&Server::named("redis-7.4"));
    let mut group = filled_cluster(&lab, 2, 1);
    let new = group.add_to_shard("s2");
    group.publish();
    new.set_server(&Server::named("valkey-9.1")).start();
    wait_for_doctor(&group.pods[0], "RDB format 12");
    group.pods[0].cli(&["rebalance"]).assert_code(3).assert_says("Redis 7.4 or later");
    group.pods[0].cli(&["cancel"]).assert_code(0);
    assert_eq!(new.slot_count().unwrap(), 0);
    no_open_slot(&group.pods).unwrap();

    new.redis().run(&["CONFIG", "SET", "rdb-version-check", "relaxed"]);
    wait_even(&group);
    for pod in &group.pods {
        pod.wait_status("have no trouble", |status| status["troubles"] == serde_json::json!([]));
    }
}

#[test]
fn versions_no_key_goes_to_a_shard_whose_primary_or_replica_is_too_old() {
    for versions in [&["redis-7.4", "redis-8.8"][..], &["redis-8.8", "redis-8.8", "redis-8.6"]] {
        let lab = Lab::new(&Server::named(versions[0]));
        let mut group = lab.cluster(2, 1);
        group.pods[1].set_server(&Server::named(versions[1]));
        group.start().wait_settled().router().fill("k", 100);
        // It follows, although it can load no sync.
        for version in &versions[2..] {
            let replica = group.add_to_shard("s0");
            group.publish();
            replica.set_server(&Server::named(version)).start();
            wait_for("the replica", || replica.info()?.expect("role", "slave").map(drop));
        }
        wait_for("a refusal", || {
            let output = group.pods[1].cli(&["leave", "--shard", "s1"]);
            ensure!(output.says("cannot read that"), "{output}");
            Ok(())
        });
        assert_cannot_leave(&group, "RDB format 14");
    }
}

#[test]
fn no_slot_goes_to_a_shard_that_lacks_a_module() {
    let lab = Lab::new(&Server::newest());
    let module = lab.dir().join("modules/sample.so");
    crate::config::build_module(&lab, &module);
    let group = lab.cluster(2, 1);
    group.pods[1].add_redis_config(&format!("loadmodule {}", module.display()));
    group.start().wait_settled();
    assert_cannot_leave(&group, "has the module \"sample\"");
}

#[test]
fn versions_keys_of_every_database_move_once_the_receiver_has_it() {
    for server in ["valkey-9.0", "valkey-9.1"] {
        let lab = Lab::new(&Server::named(server));
        let group = lab.cluster(2, 1);
        let [stays, leaver] = &group.pods[..] else { unreachable!() };
        leaver.add_redis_config("cluster-databases 4");
        group.start().wait_settled();
        // A shard's first slot is the last to go, and goes by key.
        let last = (0..1_000_000).map(|n| n.to_string()).find(|key| slot_of(key) == 8192).unwrap();
        let places = || ["0", "3"].into_iter().flat_map(|db| [(db, "a"), (db, last.as_str())]);
        let (mut client, in_database) = (leaver.redis(), |db: &str| format!("in {db}"));
        for (database, key) in places() {
            client.run(&["SELECT", database]);
            client.run(&["SET", key, &in_database(database)]);
        }
        assert_cannot_leave(&group, "`cluster-databases` to at least 4");
        stays.delete().assert_ok();
        stays.add_redis_config("cluster-databases 4").start();
        group.wait_settled();
        leaver.cli(&["leave", "--shard", "s1"]).assert_code(0);
        let mut client = stays.redis();
        for (database, key) in places() {
            client.run(&["SELECT", database]);
            assert_eq!(client.query::<String>(&["GET", key]).unwrap(), in_database(database));
        }
    }
}

#[test]
fn a_heavy_slot_makes_its_receiver_evict_nothing() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let group = started_cluster(&lab, 2, 1, "maxmemory-policy allkeys-lru");
        let [giver, receiver] = &group.pods[..] else { unreachable!() };
        let tag = misplace_slots(&group, 2).remove(1);
        group.router().fill("k", KEYS);
        let (mut client, value) = (giver.redis(), "v".repeat(100_000));
        (0..120).for_each(|n| _ = client.run(&["SET", &format!("{tag}{n}"), &value]));
        let limit = receiver.info().unwrap().number("used_memory").unwrap() + (8 << 20);
        receiver.redis().run(&["CONFIG", "SET", "maxmemory", &limit.to_string()]);

        receiver.cli(&["rebalance"]).assert_code(1).assert_says("`maxmemory`");
        no_open_slot(&group.pods).unwrap();
        wait_for_doctor(receiver, "`maxmemory`");
        receiver.info().unwrap().expect("evicted_keys", "0").unwrap();
        receiver.redis().run(&["CONFIG", "SET", "maxmemory", "0"]);
        receiver.cli(&["rebalance"]).assert_code(0);
        wait_even(&group);
        assert_eq!(keys_on(giver) + keys_on(receiver), KEYS as u64 + 120);
    }
}
