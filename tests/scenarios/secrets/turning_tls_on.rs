//! From plaintext to TLS by a full stop.

use redis_agent_tests::*;

use super::*;

const KEYS: usize = 300;

fn turn_on(pod: &Pod) -> &Pod {
    pod.set("tls_dir", pod.tls().dir())
}

/// First tries one member alone, as a rolling update would.
fn by_a_full_stop(group: &Group<'_>) {
    for pod in group.all() {
        pod.unset("tls_dir");
    }
    group.start().wait_settled().router().fill("before", KEYS);
    let early = group.pods.last().unwrap();
    early.delete();
    turn_on(early).start();
    wait_trouble(early, "tls_mixed");
    wait_trouble(&group.others(early)[0], "tls_mixed");
    group.router().fill("mixed", KEYS);

    // As when the StatefulSets are scaled to zero, the Sentinels' first.
    std::thread::scope(|scope| {
        group.sentinels.iter().for_each(|pod| drop(scope.spawn(|| pod.delete())))
    });
    std::thread::scope(|scope| {
        group.pods.iter().for_each(|pod| drop(scope.spawn(|| pod.delete())))
    });
    for pod in group.all() {
        turn_on(pod);
    }
    let mut router = group.start().wait_settled().router();
    router.assert_filled("before", KEYS);
    router.assert_filled("mixed", KEYS);
    for pod in group.all() {
        assert!(ping(pod, &pod.access().plaintext()).is_err());
        assert!(!pod.status().unwrap()["troubles"].to_string().contains("tls_mixed"));
    }
}

#[test]
fn a_lone_server_keeps_its_data() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.unset("tls_dir").start().wait_ready().redis().run(&["SET", "key", "kept"]);
    pod.delete();
    let mut redis = turn_on(&pod).start().wait_ready().wait_serving(&lab.leaf).redis();
    assert_eq!(redis.query::<String>(&["GET", "key"]).unwrap(), "kept");
}

#[test]
fn replication_keeps_its_data() {
    by_a_full_stop(&Lab::new(&Server::oldest()).replication(2, 0));
}

#[test]
fn replication_with_sentinels_keeps_its_data() {
    by_a_full_stop(&Lab::new(&Server::newest()).replication(2, 3));
}

#[test]
fn a_cluster_keeps_its_data() {
    by_a_full_stop(&Lab::new(&Server::preferring("redis-7.2")).cluster(3, 2));
}
