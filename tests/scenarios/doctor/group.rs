//! Faults between pods.

use super::*;

#[test]
fn each_fault_of_a_peer_is_told_from_the_others() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let [pod, peer] = &group.pods[..] else { unreachable!() };
    group.start().wait_settled();
    finds_nothing(pod);
    peer.set("peers", [peer.address(), pod.address(), lab.new_ip().to_string()]);
    finds(pod, "peers_differ", &peer.address());
    group.publish();
    finds(pod, "agent_unreachable", &peer.kill(Part::Serve).address());
    finds(pod, "peer_unreachable", &peer.crash().address());
    peer.start_bare_server(&[]);
    finds(pod, "wrong_protocol", &peer.address());
    peer.crash().start_bare_tls_server(&["--requirepass", "another"]);
    finds(pod, "auth_failed", &peer.address());
    peer.crash().start_bare_tls_server(&[]);
    finds(pod, "user_refused", &peer.address());
    peer.set("group", "other").start_part(Part::Serve);
    finds(pod, "foreign_peer", "other");
    peer.crash().start_part(Part::Serve);
    finds(pod, "peer_not_ready", "server_down");

    let other_ca = lab.new_ca();
    peer.crash().wipe().mount_tls(&other_ca.leaf(), &other_ca.pem()).start_bare_tls_server(&[]);
    finds(pod, "peer_untrusted", "not trusted");
    peer.crash().mount_tls(&lab.leaf, &other_ca.pem());
    peer.start_bare_tls_server(&["--tls-auth-clients", "yes"]);
    finds(pod, "peer_distrusts_us", &peer.address());
}

/// Without client certificates no connection from this side fails, yet the peer cannot follow it.
#[test]
fn a_peer_that_lacks_our_ca_is_found_before_any_link_breaks() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let other_ca = lab.new_ca();
    group.pods[0].mount_tls(&other_ca.leaf(), &(other_ca.pem() + &lab.ca.pem()));
    group.pods[1].start_bare_tls_server(&[]).start_part(Part::Serve);
    finds(&group.pods[0], "peer_distrusts_us", "lacks the CA");
}

#[test]
fn a_peer_with_another_name_is_refused_only_under_tls_verify_names() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let [pod, peer] = &group.pods[..] else { unreachable!() };
    group.start().wait_settled();
    let misnamed = lab.ca.leaf_for(&["other.test"]);
    peer.mount_tls(&misnamed, &lab.ca.pem()).wait_serving(&misnamed);
    let url = format!("https://{}", peer.http_address());
    wait_for("the peer's agent to be refused", || {
        let output = pod.cli(&["status", "--url", &url, "--tls-verify-names"]);
        anyhow::ensure!(output.code == 1 && output.says("other.test"), "{output}");
        Ok(())
    });
    pod.cli(&["status", "--url", &url]).assert_ok();
    finds_nothing(pod);
    pod.set_env("REDIS_AGENT_TLS_VERIFY_NAMES", "true");
    assert_eq!(finds(pod, "certificate_name", "other.test"), "error");
}

#[test]
fn sentinels_that_cannot_fail_over() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(1, 3);
    group.start().wait_settled();
    let pod = &group.pods[0];
    finds_nothing(pod);
    finds_nothing(&group.sentinels[0]);

    for sentinel in &group.sentinels[1..] {
        sentinel.cli(&["pause"]).assert_ok();
        let (mut connection, elsewhere) = (sentinel.redis(), lab.new_ip().to_string());
        connection.run(&["SENTINEL", "REMOVE", GROUP]);
        connection.run(&["SENTINEL", "MONITOR", GROUP, &elsewhere, "6379", "2"]);
    }
    finds(pod, "sentinels_disagree", "no majority names one primary");
    for sentinel in &group.sentinels[1..] {
        sentinel.crash();
    }
    finds(pod, "sentinel_no_quorum", "1 of 3");
}

#[test]
fn slots_without_an_owner_or_with_a_dead_one() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(2, 1);
    let [pod, peer] = &group.pods[..] else { unreachable!() };
    finds(pod.start(), "slots_unassigned", "16384 of 16384");
    peer.start();
    group.wait_settled();
    finds_nothing(pod);
    peer.crash();
    finds(pod, "slots_failing", "8192 of 16384");
    peer.wipe().start_bare_tls_server(&[
        "--cluster-enabled",
        "yes",
        "--cluster-announce-bus-port",
        "7000",
    ]);
    finds(pod, "bus_unreachable", ":7000 ");
}

#[test]
fn isolated_a_name_server_that_does_not_answer() {
    let lab = Lab::isolated(&Server::newest());
    let pod = lab.pod("a");
    // Takes every question and answers none.
    let [a, b, c, _] = pod.ip().octets();
    let name_server = std::net::Ipv4Addr::new(a, b, c, 254);
    let _silent = std::net::UdpSocket::bind((name_server, 53)).unwrap();
    let resolver = format!("nameserver {name_server}\noptions timeout:2 attempts:1\n");
    std::fs::write(lab.dir().join("net/resolv.conf"), resolver).unwrap();
    pod.set("announce", "nowhere.lab.test").start().wait_ready();
    finds(&pod, "slow_dns", "nowhere.lab.test");
}
