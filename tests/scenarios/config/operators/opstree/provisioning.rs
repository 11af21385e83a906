//! New resources of each kind.

use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use super::{Resource, stop};
use crate::config::operators::services::{self, node_ports, outer_host};
use crate::config::operators::{container, wait_for_link};

#[test]
fn isolated_versions_three_tls_leaders_declared_as_v7_come_up_and_rotate() {
    for server in [Server::named("redis-6.2"), Server::named("redis-7.0")] {
        let lab = Lab::isolated(&server);
        let group = lab.cluster(3, 1);
        Resource::read("cluster.yaml", "cluster").provision(&lab, &group.pods);
        for pod in &group.pods {
            pod.redis()
                .fields(&["CLUSTER", "INFO"])
                .unwrap()
                .expect("cluster_known_nodes", "1")
                .unwrap();
            assert_eq!(pod.slot_count().unwrap(), 0);
        }
        container::create_cluster(&group.pods, 0);
        group.wait_settled().router().fill("key", 50);
        let (pod, leaf) = (&group.pods[0], lab.ca.leaf());
        pod.mount_tls(&leaf, &lab.ca.pem()).wait_serving(&leaf);
        assert!(container::inside(pod, "/node-conf/nodes.conf").exists());
        assert_eq!(pod.metric("redis_up").unwrap(), 1.0);
    }
}

#[test]
fn isolated_the_operators_choice_of_primary_and_its_sentinels_are_left_alone() {
    let lab = Lab::isolated(&Server::newest());
    let group = lab.replication(2, 1);
    let (first, second, sentinel) = (&group.pods[0], &group.pods[1], &group.sentinels[0]);
    Resource::read("replication.yaml", "replication").provision(&lab, &group.pods);
    Resource::read("sentinel.yaml", "sentinel").provision(&lab, &group.sentinels);

    let primary = second.ip().to_string();
    first.redis().run(&["SLAVEOF", &primary, "6379"]);
    first.redis().run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"]);
    wait_for("the link", || first.info()?.expect("master_link_status", "up").map(drop));
    let mut watcher = sentinel.redis();
    watcher.run(&["SENTINEL", "MONITOR", "mymaster", &primary, "6379", "1"]);
    watcher.run(&["SENTINEL", "SET", "mymaster", "auth-pass", PASSWORD]);
    first.wait_role("replica");
    second.wait_role("primary");
    holds_for("what the operator set", Duration::from_secs(2), || {
        first.info()?.expect("master_host", &primary)?;
        ensure!(first.connect()?.config("maxmemory-policy")? == "allkeys-lfu");
        Ok(())
    });
    wait_for("a failover", || watcher.query::<()>(&["SENTINEL", "FAILOVER", "mymaster"]));
    first.wait_role("primary").wait_ready();
}

#[test]
fn isolated_a_cluster_behind_node_ports_loses_no_write_when_a_leader_stops() {
    let lab = Lab::isolated(&Server::preferring("redis-7.0"));
    let mut group = lab.cluster(3, 1);
    let follower = group.add_to_shard("s0");
    services::open_node_ports(&lab, &group.pods);
    // The operator's name for the CA before 0.24.
    let resource = Resource::read("cluster.yaml", "cluster")
        .with(&[("REDIS_TLS_CA_CERT", ""), ("REDIS_TLS_CA_KEY", "/tls/root.pem")]);
    for pod in &group.pods {
        pod.tls().update(&[("root.pem", lab.ca.pem())]);
    }
    resource.provision(&lab, &group.pods);

    let outer = |pod: &Pod| format!("{}:{}", outer_host(pod).unwrap(), node_ports(pod)[0]);
    let [leader, b, c] = [0, 1, 2].map(|index| &group.pods[index]);
    leader
        .redis_cli(&["--cluster", "create", &outer(leader), &outer(b), &outer(c), "--cluster-yes"])
        .assert_ok();
    let id: String = leader.redis().query(&["CLUSTER", "MYID"]).unwrap();
    let as_replica = ["--cluster-slave", "--cluster-master-id", &id];
    leader
        .redis_cli(
            &[&["--cluster", "add-node", &outer(&follower), &outer(leader)], &as_replica[..]]
                .concat(),
        )
        .assert_ok();
    wait_for_link(&follower);
    let writer = group.wait_settled().writer();
    let nodes: String = b.redis().query(&["CLUSTER", "NODES"]).unwrap();
    assert!(
        group.pods.iter().all(|pod| nodes.contains(&format!(
            " {}@{}",
            outer(pod),
            node_ports(pod)[1]
        ))),
        "{nodes}"
    );

    stop(leader);
    assert_eq!(group.primary_of("s0"), follower);
    resource.start(leader);
    group.wait_settled();
    writer.finish();
}
