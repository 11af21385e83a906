//! The operator's habits: pods start in order, and its headless Service names only ready ones.

use redis_agent_tests::*;

use super::{Resource, stop};
use crate::config::operators::{container, wait_for_link};

struct StatefulSet<'lab> {
    lab: &'lab Lab,
    resource: Resource,
    service: String,
    ready: Vec<Pod>,
}

impl<'lab> StatefulSet<'lab> {
    fn new(lab: &'lab Lab, resource: Resource, pods: &[Pod]) -> Self {
        let service = pods[0].host().split_once('.').unwrap().1.to_owned();
        let resource = resource.with(&[("REDIS_AGENT_PEER_SERVICES", &service)]);
        for pod in pods {
            resource.prepare(pod);
            // So that /etc/hosts answers as DNS does: with every address, or that there is none.
            std::fs::write(container::inside(pod, "/etc/host.conf"), "multi on\n").unwrap();
            std::fs::write(container::inside(pod, "/etc/nsswitch.conf"), "hosts: files\n").unwrap();
        }
        Self { lab, resource, service, ready: Vec::new() }
    }

    fn start(&mut self, pod: &Pod) {
        self.resource.start(pod.move_to_new_ip());
        self.resource.wait_for_probes(self.lab, pod);
        self.ready.push(pod.clone());
        self.lab.set_name(&self.service, self.ready.iter().map(Pod::ip));
    }

    fn delete(&mut self, pod: &Pod, end: impl FnOnce(&Pod)) {
        self.ready.retain(|other| other != pod);
        self.lab.set_name(&self.service, self.ready.iter().map(Pod::ip));
        end(pod);
    }
}

#[test]
fn isolated_replication_loses_no_write_in_a_rolling_update_and_returns_from_an_ordered_start() {
    let lab = Lab::isolated(&Server::preferring("redis-7.0"));
    let group = lab.replication(2, 0);
    let (first, last) = (&group.pods[0], &group.pods[1]);
    let resource = Resource::read("replication.yaml", "replication");
    let mut set = StatefulSet::new(&lab, resource, &group.pods);
    group.pods.iter().for_each(|pod| set.start(pod));
    let writer = group.wait_settled().writer();
    for pod in [last, first] {
        set.delete(pod, stop);
        set.start(pod);
        // The operator labels a ready primary, and its Service then sends writes there.
        assert_eq!(&pod.info().unwrap()["role"], "slave");
    }
    set.delete(first, stop);
    let written = writer.stop();
    last.redis().run(&["SET", "only-on-the-last", "1"]);
    set.delete(last, stop);

    set.start(first);
    assert_eq!(&first.info().unwrap()["role"], "slave");
    set.start(last);
    wait_for_link(first);
    assert_eq!(first.redis().query::<u32>(&["GET", "only-on-the-last"]).unwrap(), 1);
    written.assert_none_lost();
}

#[test]
fn isolated_versions_a_cluster_returns_on_new_addresses_although_its_first_pod_is_a_replica() {
    let lab = Lab::isolated(&Server::named("redis-6.2"));
    let group = lab.cluster(3, 2);
    let mut set = StatefulSet::new(&lab, Resource::read("cluster.yaml", "cluster"), &group.pods);
    group.pods.iter().for_each(|pod| set.start(pod));
    container::create_cluster(&group.pods, 1);
    group.pods[3..].iter().for_each(wait_for_link);
    group.router().fill("key", 200);

    // The replicas stop first, so that the roles stay.
    group.pods.iter().rev().for_each(|pod| set.delete(pod, stop));
    group.pods.iter().rev().for_each(|pod| set.start(pod));
    group.pods[3..].iter().for_each(wait_for_link);
    group.router().assert_filled("key", 200);
}
