//! Each way to reach the pods, with clients and peers going through the announced addresses.

use anyhow::ensure;
use redis_agent_tests::*;

use super::{Exposure, KubeBlocks};
use crate::config::operators::container;
use crate::config::operators::services::{self, node_ports, outer_host};

impl KubeBlocks<'_> {
    pub(super) fn expose(&mut self, exposure: Exposure) {
        self.exposure = exposure;
        let is_cluster = self.group.sentinels.is_empty();
        if exposure == Exposure::NodePort {
            services::open_node_ports(self.lab, self.group.all());
        }
        for pod in self.group.all() {
            match exposure {
                Exposure::LoadBalancer => services::open_load_balancer(self.lab, pod, !is_cluster),
                // Each pod is alone on its node, and each component has ports of its own.
                Exposure::HostNetwork => {
                    let shards = self.group.shard_names();
                    let shard = shards.iter().position(|name| *name == self.group.shard_of(pod));
                    let port = if pod.is_sentinel() { 1050 } else { 1052 + 2 * shard.unwrap() };
                    pod.set_all([("port", port), ("http_port", port + 1)]);
                    container::set_hostname(pod, &format!("node{}", pod.ip().octets()[3]));
                }
                // This one also stands for a Cluster without TLS.
                Exposure::FixedIp => _ = pod.unset("tls_dir"),
                Exposure::Headless | Exposure::NodePort => {}
            }
        }
    }

    /// Every pod is known, to the cluster or to Sentinel, by its address for this exposure.
    pub(super) fn assert_announced(&self) {
        let expected = |pod: &Pod| match (self.exposure, outer_host(pod)) {
            (Exposure::NodePort, Some(node)) => format!("{node}:{}", node_ports(pod)[0]),
            (_, Some(balancer)) => format!("{balancer}:{}", pod.port()),
            (_, None) => pod.address(),
        };
        let asked = self.group.sentinels.first().unwrap_or(&self.group.pods[0]);
        wait_for(&format!("the addresses of {:?}", self.exposure), || {
            let known =
                if asked.is_sentinel() { known_to_sentinel(asked)? } else { known_to_node(asked)? };
            let mut all: Vec<_> = self
                .group
                .all()
                .filter(|pod| *pod != asked || !pod.is_sentinel())
                .map(expected)
                .collect();
            all.sort();
            ensure!(known == all, "it knows {known:?}, not {all:?}");
            Ok(())
        });
    }
}

fn known_to_node(pod: &Pod) -> anyhow::Result<Vec<String>> {
    let nodes: String = pod.connect()?.query(&["CLUSTER", "NODES"])?;
    let mut known: Vec<_> =
        nodes.lines().filter_map(|line| line.split([' ', '@']).nth(1)).map(String::from).collect();
    known.sort();
    Ok(known)
}

fn known_to_sentinel(pod: &Pod) -> anyhow::Result<Vec<String>> {
    let mut link = pod.connect()?;
    let mut views = vec![Fields(link.query(&["SENTINEL", "MASTER", super::CLUSTER])?)];
    for kind in ["REPLICAS", "SENTINELS"] {
        views.extend(
            link.query::<Vec<_>>(&["SENTINEL", kind, super::CLUSTER])?.into_iter().map(Fields),
        );
    }
    let mut known: Vec<_> =
        views.iter().map(|view| format!("{}:{}", &view["ip"], &view["port"])).collect();
    known.sort();
    Ok(known)
}

/// A switchover and a restart under a writer that follows the announced addresses.
fn check(mut operator: KubeBlocks, exposure: Exposure) {
    operator.expose(exposure);
    operator.provision();
    operator.assert_announced();
    let writer = Writer::start_paced(
        operator.group.wait_settled().router(),
        std::time::Duration::from_millis(20),
    );
    let primary = operator.group.primary_of(operator.group.shard_of(&operator.group.pods[0]));
    operator.recreate(&primary);
    assert_eq!(operator.role(&primary), "secondary");
    operator.assert_announced();
    writer.wait_for_more(10);
    writer.finish();
}

fn check_replication(exposure: Exposure) {
    check(
        KubeBlocks::replication(&Lab::isolated(&Server::preferring("redis-7.4")), 2, 2),
        exposure,
    );
}

fn check_shards(exposure: Exposure) {
    let lab = Lab::isolated(&Server::preferring("redis-7.4"));
    let mut operator = KubeBlocks::cluster(&lab, 1);
    operator.add(|group| group.add_to_shard("shard-m2p"));
    check(operator, exposure);
}

#[test]
fn isolated_replication_behind_node_ports() {
    check_replication(Exposure::NodePort);
}

#[test]
fn isolated_replication_behind_load_balancers() {
    check_replication(Exposure::LoadBalancer);
}

#[test]
fn isolated_replication_on_the_host_network() {
    check_replication(Exposure::HostNetwork);
}

#[test]
fn isolated_replication_on_fixed_addresses() {
    check_replication(Exposure::FixedIp);
}

#[test]
fn isolated_shards_behind_load_balancers() {
    check_shards(Exposure::LoadBalancer);
}

#[test]
fn isolated_shards_on_the_host_network() {
    check_shards(Exposure::HostNetwork);
}

#[test]
fn isolated_shards_on_fixed_addresses() {
    check_shards(Exposure::FixedIp);
}
