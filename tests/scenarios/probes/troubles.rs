//! A trouble is reported for as long as it is true, and no longer.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use super::{assert_ready_with_trouble, ready_pod, troubles};

#[test]
fn a_cache_at_its_limit_has_no_trouble_until_it_refuses_a_write() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.add_redis_config("maxmemory 4mb\nmaxmemory-policy allkeys-lru\nappendonly no");
        let mut redis = pod.start().wait_ready().redis();
        let (value, mut keys) = ("x".repeat(20_000), 0..);
        let mut write = || redis.query::<()>(&["SET", &keys.next().unwrap().to_string(), &value]);
        (0..300).try_for_each(|_| write()).unwrap();
        assert!(pod.info().unwrap().number("evicted_keys").unwrap() > 0);
        holds_for("no trouble", Duration::from_millis(600), || {
            write()?;
            let found = troubles(&pod);
            ensure!(found.is_empty(), "{found:?}");
            Ok(())
        });

        // No key has a TTL, so this policy has nothing to evict.
        redis.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
        redis.run(&["CONFIG", "SET", "maxmemory", "2mb"]);
        assert!(redis.query::<()>(&["SET", "a", "1"]).unwrap_err().to_string().starts_with("OOM"));
        assert_ready_with_trouble(&pod, "out_of_memory");
    }
}

#[test]
fn one_replica_is_too_few_only_where_two_are_asked_for() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let primary = group.start().wait_settled().primary();
    let mut redis = primary.redis();
    redis.run(&["CONFIG", "SET", "min-replicas-to-write", "2"]);
    redis.query::<()>(&["SET", "a", "1"]).unwrap_err();
    assert_ready_with_trouble(&primary, "too_few_replicas");
    redis.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    wait_for("a write", || redis.query::<()>(&["SET", "a", "1"]));
    wait_until("no trouble", || troubles(&primary).is_empty());
}

#[test]
fn files_that_were_set_aside_are_reported_until_a_person_deletes_them() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    let bytes = || pod.metric("redis_agent_set_aside_bytes").unwrap();
    assert_eq!((bytes(), troubles(&pod)), (0.0, Vec::new()));

    pod.redis().run(&["SAVE"]);
    let kept = pod.data_dir().join("set-aside/first/dump.rdb");
    fs::create_dir_all(kept.parent().unwrap()).unwrap();
    fs::hard_link(pod.data_dir().join("dump.rdb"), &kept).unwrap();
    assert_ready_with_trouble(&pod, "set_aside");
    pod.crash().start().wait_ready();
    assert_eq!(troubles(&pod), ["set_aside"]);
    assert_eq!(bytes(), kept.metadata().unwrap().len() as f64);
    pod.cli(&["doctor"]).assert_ok().assert_says("WARNING set_aside").assert_says("first");

    fs::remove_file(kept).unwrap();
    wait_until("the report to end", || bytes() == 0.0 && troubles(&pod).is_empty());
}
