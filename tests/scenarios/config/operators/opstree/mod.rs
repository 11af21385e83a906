//! Plays the OpsTree redis-operator for the Dockerfile and examples in config/opstree.

mod adoption;
mod discovery;
mod provisioning;

use std::fs;

use redis_agent_tests::*;
use serde_json::Value;

use super::container::{self, Variables, variables};
use super::services::{node_ports, outer_host};
use super::{manifest, words};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/opstree");

/// One custom resource.
struct Resource {
    mode: &'static str,
    spec: Value,
    /// What fields that the example lacks would add. An empty value takes a variable away.
    more: Variables,
}

fn instruction(name: &str) -> String {
    let dockerfile = fs::read_to_string(format!("{FILES}/Dockerfile")).unwrap();
    let found: Vec<_> = dockerfile.lines().filter_map(|line| line.strip_prefix(name)).collect();
    found.concat().trim().to_owned()
}

impl Resource {
    fn read(file: &str, mode: &'static str) -> Self {
        Self {
            mode,
            spec: manifest(&fs::read_to_string(format!("{FILES}/{file}")).unwrap())["spec"].take(),
            more: Variables::new(),
        }
    }

    fn with(mut self, pairs: &[(&str, &str)]) -> Self {
        self.more.extend(variables(pairs.iter().copied()));
        self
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
    fn variables(&self, pod: &Pod) -> Variables {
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
        if let Some(node) = outer_host(pod) {
            all.extend(variables([("NODEPORT", "true"), ("HOST_IP", &node)]));
            let name = pod.name().replace('-', "_");
            let names = ["port", "bus_port"].map(|kind| format!("announce_{kind}_{name}"));
            all.extend(names.into_iter().zip(node_ports(pod).map(|port| port.to_string())));
        }
        all.extend(self.more.clone());
        all.retain(|_, value| !value.is_empty());
        all
    }

    fn start(&self, pod: &Pod) {
        let mut argv = words(&serde_json::from_str(&instruction("ENTRYPOINT")).unwrap());
        // The test's image has the binary elsewhere on its PATH.
        argv[0] = argv[0].rsplit('/').next().unwrap().to_owned();
        pod.start_as(Part::Run, &container::command(pod, &self.variables(pod), &argv));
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
        lab.spawn(&container::command(pod, &self.variables(pod), &liveness)).finish().assert_ok();
    }

    /// Replaces a stock pod.
    fn convert(&self, lab: &Lab, pod: &Pod) {
        container::stop(pod);
        self.start(pod);
        self.wait_for_probes(lab, pod);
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
