//! Plays the OpsTree redis-operator for the Dockerfile and examples in config/opstree.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;
use serde_json::Value;

use super::container::{self, Variables, variables};
use super::{manifest, words};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/opstree");
const TLS: &str = "port 0\ntls-port 6379\ntls-cert-file /tls/tls.crt\ntls-key-file /tls/tls.key\n\
                   tls-ca-cert-file /tls/ca.crt\ntls-auth-clients optional\ntls-replication yes\n";

/// One custom resource.
struct Resource {
    mode: &'static str,
    spec: Value,
}

fn instruction(name: &str) -> String {
    let dockerfile = fs::read_to_string(format!("{FILES}/Dockerfile")).unwrap();
    dockerfile.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
}

impl Resource {
    fn read(file: &str, mode: &'static str) -> Self {
        Self {
            mode,
            spec: manifest(&fs::read_to_string(format!("{FILES}/{file}")).unwrap())["spec"].take(),
        }
    }

    fn prepare(&self, pod: &Pod) {
        let extra = [&self.spec["storage"]["volumeMount"], &self.spec["volumeMount"]];
        let extra = extra.into_iter().find_map(|mount| mount["mountPath"][0]["mountPath"].as_str());
        let mut volumes = vec![
            (pod.tls().dir().into(), "/tls".to_owned()),
            (pod.run_dir(), extra.unwrap().to_owned()),
        ];
        let volume = if pod.is_sentinel() { "/etc/redis" } else { "/data" };
        volumes.push((pod.data_dir(), volume.to_owned()));
        container::prepare(pod, &volumes);
        fs::create_dir(container::inside(pod, "/node-conf")).unwrap();
    }

    /// The image's variables, then the operator's.
    fn variables(&self) -> Variables {
        let image = instruction("ENV");
        let mut all = variables(image.split(' ').map(|pair| pair.split_once('=').unwrap()));
        let file = |key: &str| format!("/tls/{}", self.spec["TLS"][key].as_str().unwrap());
        let password = if self.mode == "sentinel" { SENTINEL_PASSWORD } else { PASSWORD };
        all.extend(variables([
            ("SETUP_MODE", self.mode),
            ("SERVER_MODE", self.mode),
            ("REDIS_ADDR", "redis://localhost:6379"),
            ("REDIS_PORT", "6379"),
            ("SENTINEL_PORT", "26379"),
            // As `echo password | base64` leaves it in a Secret.
            ("REDIS_PASSWORD", &format!("{password}\n")),
            ("MASTER_PASSWORD", PASSWORD),
            ("TLS_MODE", "true"),
            ("REDIS_TLS_CERT", &file("cert")),
            ("REDIS_TLS_CERT_KEY", &file("key")),
            ("REDIS_TLS_CA_CERT", &file("ca")),
            ("PERSISTENCE_ENABLED", &self.spec["storage"].is_object().to_string()),
            ("REDIS_MAJOR_VERSION", self.spec["clusterVersion"].as_str().unwrap_or_default()),
        ]));
        all
    }

    fn start(&self, pod: &Pod) {
        let mut argv = words(&serde_json::from_str(&instruction("ENTRYPOINT")).unwrap());
        // The test's image has the binary elsewhere on its PATH.
        argv[0] = argv[0].rsplit('/').next().unwrap().to_owned();
        pod.start_as(Part::Run, &container::command(pod, &self.variables(), &argv));
    }

    /// The operator does nothing to a pod until its probes pass.
    fn wait_for_probes(&self, lab: &Lab, pod: &Pod) {
        let probes = self.spec.get("redisLeader").unwrap_or(&self.spec);
        let readiness = &probes["readinessProbe"]["httpGet"];
        assert_eq!(readiness["port"], HTTP_PORT);
        wait_for("readiness", || {
            pod.get(readiness["path"].as_str().unwrap())?.expect(200).map(drop)
        });
        let liveness = words(&probes["livenessProbe"]["exec"]["command"]);
        lab.spawn(&container::command(pod, &self.variables(), &liveness)).finish().assert_ok();
    }

    fn provision(&self, lab: &Lab, pods: &[Pod]) {
        for pod in pods {
            self.prepare(pod);
            self.start(pod);
        }
        pods.iter().for_each(|pod| self.wait_for_probes(lab, pod));
    }
}

fn stop(pod: &Pod) {
    pod.signal(Part::Run, Signal::TERM).wait_for_exit(Part::Run).assert_ok();
    pod.crash();
}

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
fn isolated_volumes_are_adopted_under_either_name_of_the_aof_and_given_back() {
    for (server, aof) in [
        (Server::oldest(), "Appendonly.aof"),
        (Server::newest(), "Appendonly.aof"),
        (Server::newest(), "appendonly.aof"),
    ] {
        let lab = Lab::isolated(&server);
        let (pod, resource) = (lab.pod("single-0"), Resource::read("redis.yaml", "standalone"));
        resource.prepare(&pod);
        // With no snapshot, only the AOF holds the keys.
        let text = format!(
            "{TLS}requirepass \"{PASSWORD}\"\ndir /data\nsave \"\"\nappendonly yes\nappendfilename {aof}\n"
        );
        let stock = || container::start_stock(&pod, "/etc/redis/redis.conf", &text, &[]);
        stock();
        pod.redis().run(&["SET", "before", "1"]);
        stop(&pod);

        resource.start(&pod);
        resource.wait_for_probes(&lab, &pod);
        pod.redis().run(&["SET", "with-agent", "1"]);
        stop(&pod);
        stock();
        assert_eq!(
            wait_for("the keys", || pod.connect()?.query::<u32>(&["DBSIZE"])),
            2,
            "{aof} on {}",
            server.name
        );
    }
}

#[test]
fn isolated_a_cluster_node_is_converted_beside_stock_ones_and_goes_back() {
    let lab = Lab::isolated(&Server::preferring("redis-7.0"));
    let (group, resource) = (lab.cluster(3, 1), Resource::read("cluster.yaml", "cluster"));
    let text = format!(
        "{TLS}tls-cluster yes\nrequirepass \"{PASSWORD}\"\nmasterauth \"{PASSWORD}\"\ndir /data\nappendonly yes\n\
         cluster-enabled yes\ncluster-config-file /node-conf/nodes.conf\n"
    );
    for pod in &group.pods {
        resource.prepare(pod);
        container::start_stock(pod, "/etc/redis/redis.conf", &text, &[]);
    }
    container::create_cluster(&group.pods, 0);
    group.router().fill("key", 200);
    let pod = &group.pods[1];
    let id = pod.redis().run(&["CLUSTER", "MYID"]);

    stop(pod);
    resource.start(pod);
    resource.wait_for_probes(&lab, pod);
    group.router().assert_filled("key", 200);
    assert_eq!(pod.redis().run(&["CLUSTER", "MYID"]), id);
    stop(pod);
    container::start_stock(pod, "/etc/redis/redis.conf", &text, &[]);
    group.router().assert_filled("key", 200);
}
