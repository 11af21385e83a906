//! A move that cannot go forward goes back.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use redis::Value;

use super::*;

/// Its slot is among the first shard's.
const TAG: &str = "{b}";
const COUNTERS: usize = 300;
/// With these, a key of 2 MB cannot move.
const SMALL_BULKS: &str = "proto-max-bulk-len 1mb\nrdbcompression no";

fn key(name: impl std::fmt::Display) -> String {
    format!("{TAG}{name}")
}

/// Leaves a slot open with one key that cannot follow the others, and the source's agent paused.
fn move_halfway(source: &Pod, destination: &Pod, moved: &[String]) {
    let (slot, mut client) = (slot_of(TAG).to_string(), source.redis());
    source.cli(&["pause"]).assert_code(0);
    (0..20).for_each(|_| _ = client.run(&["RPUSH", &key("big"), &"v".repeat(100_000)]));
    moved.iter().for_each(|key| _ = client.run(&["SET", key, "0"]));
    destination.redis().run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &node_id(source)]);
    client.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &node_id(destination)]);
    migrate(source, destination, "REPLACE", moved);
}

fn migrate(source: &Pod, destination: &Pod, how: &str, keys: &[String]) {
    let (ip, port) = (destination.ip().to_string(), destination.port().to_string());
    let mut words = vec!["MIGRATE", &ip, &port, "", "0", "30000", how, "AUTH", PASSWORD, "KEYS"];
    words.extend(keys.iter().map(String::as_str));
    source.redis().run(&words);
}

/// Counts up until told to stop. A reply that does not rise shows a lost write, or a missing key.
fn count_up(mut router: Router, stop: &AtomicBool) -> usize {
    let (mut seen, mut acknowledged, began) = ([0; COUNTERS], 0, Instant::now());
    for number in (0..COUNTERS).cycle() {
        if stop.load(Ordering::Relaxed) || began.elapsed() > Duration::from_secs(120) {
            break;
        }
        if let Ok((Value::Int(count), _)) = router.send(&["INCR", &key(number)]) {
            assert!(count > seen[number], "counter {number} fell from {} to {count}", seen[number]);
            (seen[number], acknowledged) = (count, acknowledged + 1);
        }
        thread::sleep(Duration::from_micros(200));
    }
    for (number, count) in seen.into_iter().enumerate() {
        let stored = router.send_all(&[vec!["GET".into(), key(number)]]).remove(0);
        assert!(redis::from_redis_value::<i64>(stored).unwrap() >= count, "counter {number}");
    }
    acknowledged
}

fn roll_back_under_writers(server: &Server) {
    let lab = Lab::new(server);
    let group = started_cluster(&lab, 2, 2, SMALL_BULKS);
    let (source, destination) = (group.primary_of("s0"), group.primary_of("s1"));
    let long_name = key("n".repeat(600_000));
    let others = [key("expires"), long_name.clone()];
    source.redis().run(&["SET", &key("both"), "old"]);
    move_halfway(&source, &destination, &Vec::from_iter((0..COUNTERS).map(key).chain(others)));
    migrate(&source, &destination, "COPY", &[key("both")]);
    let mut router = group.router();
    router.send(&["SET", &key("both"), "new"]).unwrap();
    router.send(&["EXPIRE", &key("expires"), "1000"]).unwrap();

    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let writers = [(); 2].map(|()| (group.router(), &stop));
        let writers = writers.map(|(router, stop)| scope.spawn(|| count_up(router, stop)));
        source.cli(&["resume"]).assert_code(0);
        let cancel = destination.cli(&["cancel"]);
        stop.store(true, Ordering::Relaxed);
        cancel.assert_code(0);
        assert!(writers.into_iter().all(|writer| writer.join().unwrap() > 0));
    });
    no_open_slot(&group.pods).unwrap();
    assert_eq!((keys_on(&source), keys_on(&destination)), (COUNTERS as u64 + 4, 0));
    let mut client = source.redis();
    assert_eq!(client.query::<String>(&["GET", &key("both")]).unwrap(), "new");
    assert_eq!(client.query::<String>(&["GET", &long_name]).unwrap(), "0");
    assert_eq!(client.query::<i64>(&["TTL", &key(0)]).unwrap(), -1);
    assert!((1..=1000).contains(&client.query::<i64>(&["TTL", &key("expires")]).unwrap()));
    wait_until("the replicas to agree", || {
        group.pods.iter().map(keys_on).sum::<u64>() == 2 * keys_on(&source)
    });
}

#[test]
fn a_half_moved_slot_goes_back_without_losing_a_write() {
    Server::spread().iter().for_each(roll_back_under_writers);
}

#[test]
fn versions_the_keys_of_every_database_come_back_from_a_receiver_that_has_filled_up() {
    let lab = Lab::new(&Server::named("valkey-9.0"));
    let group = started_cluster(&lab, 2, 1, "cluster-databases 4\nmaxmemory-policy noeviction");
    let [source, destination] = &group.pods[..] else { unreachable!() };
    let mut client = source.redis();
    client.run(&["SELECT", "3"]);
    client.run(&["SET", &key(0), "in 3"]);
    let moved = Vec::from_iter((0..COUNTERS).map(key));
    move_halfway(source, destination, &moved);
    let (ip, port) = (destination.ip().to_string(), destination.port().to_string());
    client.run(&["MIGRATE", &ip, &port, &key(0), "3", "30000", "AUTH", PASSWORD]);
    destination.redis().run(&["CONFIG", "SET", "maxmemory", "1"]);
    source.cli(&["cancel"]).assert_code(0);
    no_open_slot(&group.pods).unwrap();
    assert_eq!(client.query::<String>(&["GET", &key(0)]).unwrap(), "in 3");
    assert_eq!(keys_on(source), COUNTERS as u64 + 1);
    destination.info().unwrap().expect("db0", "").unwrap().expect("db3", "").unwrap();
}

#[test]
fn a_refused_move_fails_with_the_servers_error_and_blocks_no_switchover() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let mut group = lab.cluster(3, 1);
    group.add_to_shard("s0");
    group.pods.iter().for_each(|pod| _ = pod.add_redis_config(SMALL_BULKS));
    group.publish().start().wait_settled();
    let [giver, other, receiver] = ["s0", "s1", "s2"].map(|shard| group.primary_of(shard));
    let tag = misplace_slots(&group, 3).remove(0);
    group.router().fill(&tag, 20);

    receiver.redis().run(&["ACL", "SETUSER", "default", "-restore-asking"]);
    other.cli(&["rebalance"]).assert_code(1).assert_says("NOPERM");
    no_open_slot(&group.pods).unwrap();
    wait_for_doctor(&other, "NOPERM");

    let (mut client, value) = (giver.redis(), "v".repeat(100_000));
    (0..20).for_each(|_| _ = client.run(&["RPUSH", &format!("{tag}big"), &value]));
    receiver.redis().run(&["ACL", "SETUSER", "default", "+@all"]);
    giver.cli(&["rebalance"]).assert_code(1).assert_says("`proto-max-bulk-len` is 1024 KiB");
    other.cli(&["cancel"]).assert_code(0);
    no_open_slot(&group.pods).unwrap();
    giver.wait_status("have no trouble", |status| status["troubles"] == serde_json::json!([]));
    giver.cli(&["switchover"]).assert_code(0);
    group.router().assert_filled(&tag, 20);
}

#[test]
fn versions_cancel_fails_while_a_slot_can_go_neither_way() {
    let lab = Lab::new(&Server::named("redis-7.2"));
    let group = lab.cluster(2, 1);
    let [source, destination] = &group.pods[..] else { unreachable!() };
    group.pods.iter().for_each(|pod| _ = pod.add_redis_config(SMALL_BULKS));
    destination.set_server(&Server::named("redis-7.4"));
    group.start().wait_settled();
    move_halfway(source, destination, &[key("moved")]);
    source.cli(&["resume"]).assert_code(0);
    for pod in [source, destination] {
        pod.cli(&["cancel"]).assert_code(1).assert_says("cannot read the keys");
    }
    wait_for_doctor(destination, "proto-max-bulk-len");
    destination.redis().run(&["CONFIG", "SET", "proto-max-bulk-len", "512mb"]);
    destination.cli(&["cancel"]).assert_code(0);
    no_open_slot(&group.pods).unwrap();
    assert_eq!(keys_on(destination), 2);
}

/// An agent that checks no formats leaves such slots behind.
#[test]
fn versions_slots_that_are_open_towards_an_older_server_are_closed_unasked() {
    let lab = Lab::new(&Server::named("redis-8.8"));
    let group = lab.cluster(2, 1);
    let [source, destination] = &group.pods[..] else { unreachable!() };
    destination.set_server(&Server::named("redis-7.4"));
    group.start().wait_settled().router().fill(TAG, 10);
    source.cli(&["pause"]).assert_code(0);
    let (ids, mut clients) =
        ([source, destination].map(node_id), [destination, source].map(Pod::redis));
    for slot in (0..128).map(|offset| (slot_of(TAG) + offset).to_string()) {
        clients[0].run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &ids[0]]);
        clients[1].run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &ids[1]]);
    }
    let mut router = group.router();
    router.fill(TAG, 20);
    assert_eq!(keys_on(destination), 10);
    source.cli(&["resume"]).assert_code(0);
    wait_for("the slots to close", || no_open_slot(&group.pods));
    assert_eq!((keys_on(source), keys_on(destination)), (20, 0));
    router.assert_filled(TAG, 20);
}
