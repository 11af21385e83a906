//! The three field reports that the project answers.

use std::time::Duration;

use redis_agent_tests::*;

use super::{assert_live, assert_unready_but_live};

/// A deployment asked for TLS and reported Ready, while its port served plaintext.
#[test]
fn plaintext_where_tls_was_asked_is_never_ready() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.start_bare_server(&["--requirepass", PASSWORD]).start_part(Part::Serve);
        assert_unready_but_live(&pod, "plaintext_not_tls");
        pod.get("/startupz").unwrap().expect(503).unwrap();
        pod.cli(&["probe", "ready"]).assert_code(1).assert_says("plaintext");
        let mut redis = pod.access().plaintext().connect(&pod.address()).unwrap();
        let calls = redis.fields(&["INFO", "commandstats"]).unwrap();
        assert!(calls["cmdstat_auth"].starts_with("calls=1,"), "the password went in the clear");

        // The user's own lines cannot bring the plaintext port back either.
        pod.kill(Part::Launch).add_redis_config("port 6379\ntls-port 0");
        pod.start_part(Part::Launch).wait_ready().wait_serving(&lab.leaf);
        assert!(pod.access().plaintext().connect(&pod.address()).is_err());
    }
}

#[test]
fn a_port_that_is_switched_to_plaintext_stops_being_ready() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let pod = super::ready_pod(&lab);
    pod.cli(&["pause"]).assert_ok();
    let mut redis = pod.redis();
    redis.run(&["CONFIG", "SET", "tls-port", "0"]);
    redis.run(&["CONFIG", "SET", "port", "6379"]);
    assert_unready_but_live(&pod, "plaintext_not_tls");
}

/// A 6.2 pod died on a directive of 7.0, and tripped on a nodes.conf that was not there yet.
#[test]
fn a_first_start_on_the_oldest_server_drops_what_it_lacks() {
    let lab = Lab::new(&Server::oldest());
    let cluster = lab.cluster(3, 1);
    for pod in &cluster.pods {
        pod.add_redis_config("cluster-preferred-endpoint-type hostname\nshutdown-timeout 5");
    }
    cluster.start().wait_settled();
    let mut router = cluster.router();
    router.fill("key", 100);
    router.assert_filled("key", 100);
    let dropped = cluster.pods[0].status().unwrap()["launch"]["dropped"].to_string();
    assert_eq!(dropped.contains("shutdown-timeout"), !lab.server.at_least(7, 0), "{dropped}");
}

/// With a certificate for the Service alone, `redis-cli --tls` probes timed out on 100m of CPU.
#[test]
fn probes_need_no_name_in_the_certificate_and_no_new_connection() {
    let lab = Lab::new(&Server::preferring("redis-7.0"));
    let pod = lab.pod("a");
    pod.mount_tls(&lab.ca.leaf_for(&["redis-headless.prod.svc"]), &lab.ca.pem());
    pod.start().wait_ready();
    assert_live(&pod);

    let mut redis = pod.access().unverified().connect(&pod.address()).unwrap();
    let mut accepted = || redis.info().unwrap().number("total_connections_received").unwrap();
    let (before, probes) = (accepted(), 20);
    for _ in 0..probes {
        std::thread::sleep(Duration::from_millis(110));
        pod.wait_ready();
    }
    // The port's slow check makes a few.
    assert!(accepted() - before < probes / 2);
}
