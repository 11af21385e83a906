//! Clients have taken every connection that `maxclients` allows.

use redis_agent_tests::*;

use super::*;

const LIMIT: usize = 40;

/// Opens connections until the server refuses one.
fn fill(pod: &Pod) -> Vec<Connection> {
    let open: Vec<_> = (0..LIMIT).map_while(|_| pod.connect().ok()).collect();
    assert!((1..LIMIT).contains(&open.len()), "{} connections", open.len());
    open
}

/// Leaves no place free even when one of the agent's connections closes.
fn lock_out(pod: &Pod) -> Connection {
    let mut held = pod.redis();
    held.run(&["CONFIG", "SET", "maxclients", "1"]);
    pod.wait_not_ready("too_many_clients");
    held
}

fn drain_a_full_primary(group: &Group<'_>, shard: &str) {
    for pod in group.all() {
        pod.add_redis_config(&format!("maxclients {LIMIT}"));
    }
    let old = group.start().wait_settled().primary_of(shard);
    let next = &group.others(&old)[0];
    let writer = group.writer();
    writer.wait_for_more(50);
    let clients: Vec<_> = group.all().map(fill).collect();
    old.cli(&["drain", "--stop"]).assert_ok();
    old.wait_for_exit(Part::Launch).assert_ok();
    drop(clients);
    next.redis().info().unwrap().expect("role", "master").unwrap();
    writer.finish();
}

#[test]
fn a_full_primary_hands_over_to_a_full_replica_and_stops() {
    for (server, sentinels) in [(Server::oldest(), 0), (Server::newest(), 3)] {
        let lab = Lab::new(&server);
        drain_a_full_primary(&lab.replication(2, sentinels), "");
    }
}

#[test]
fn a_full_primary_of_a_cluster_hands_over_and_stops() {
    let lab = Lab::new(&Server::preferring("valkey"));
    drain_a_full_primary(&lab.cluster(3, 2), "s0");
}

#[test]
fn a_full_server_takes_a_certificate_a_password_and_commands() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let mut held = lock_out(pod.set("password_grace", "0").start().wait_ready());
        let leaf = lab.ca.leaf();
        pod.mount_tls(&leaf, &lab.ca.pem()).cli(&["reload"]).assert_ok();
        pod.secrets().write("password", NEW_PASSWORD);
        wait_for("the old password to go", || {
            ensure!(held.query::<()>(&["AUTH", PASSWORD]).is_err());
            held.query::<()>(&["AUTH", NEW_PASSWORD])
        });
        pod.cli(&["probe", "live"]).assert_ok();
        pod.cli(&["set", "maxclients", "100"]).assert_ok();
        assert_eq!(served_certificate(&pod.address()).unwrap(), leaf.der());
        wait_at_rest(pod.wait_ready());
        assert!(!pod.logs().contains("certificate_not_served"), "{}", pod.logs());
    }
}

#[test]
fn a_full_server_stops_cleanly_without_its_sidecar() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.unset("password_file").set_redis_config("appendonly no\nsave 3600 1");
    let mut held = lock_out(pod.set("drain_timeout", "6s").start().wait_ready());
    held.run(&["SET", "key", "kept"]);
    pod.kill(Part::Serve).cli(&["drain", "--stop"]).assert_says("the server has stopped");
    pod.wait_for_exit(Part::Launch).assert_ok();
    assert_eq!(pod.start().wait_ready().redis().query::<String>(&["GET", "key"]).unwrap(), "kept");
}
