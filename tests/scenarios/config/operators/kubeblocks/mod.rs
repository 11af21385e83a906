//! Plays KubeBlocks for the definitions in config/kubeblocks.

mod accounts;
mod actions;
mod adoption;
mod announcing;
mod lifecycle;
mod vars;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use anyhow::ensure;
use redis_agent_tests::*;
use serde_json::Value;

use super::container::{self, Variables};
use super::{manifest, words};

const CLUSTER: &str = "demo";
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/kubeblocks");

static DEFINITIONS: LazyLock<Value> =
    LazyLock::new(|| manifest(&chart_file("files/definitions.yaml")));

fn chart_file(name: &str) -> String {
    fs::read_to_string(format!("{CHART}/{name}")).unwrap()
}

/// How the Cluster asks for its pods to be reached.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Exposure {
    Headless,
    NodePort,
    LoadBalancer,
    HostNetwork,
    FixedIp,
}

struct KubeBlocks<'lab> {
    lab: &'lab Lab,
    /// The pods that the Cluster asks for now.
    group: Group<'lab>,
    /// The password in the account's Secret, if there is one.
    password: Option<String>,
    sentinel_password: String,
    exposure: Exposure,
    /// The CPU limit of each container.
    millicores: Option<u32>,
    /// Whether variables have the Valkey addon's names.
    is_valkey_addon: bool,
    /// What each pod's containers were started with, kbagent included. It goes stale.
    started_with: Mutex<BTreeMap<String, Variables>>,
}

impl<'lab> KubeBlocks<'lab> {
    fn replication(lab: &'lab Lab, members: usize, sentinels: usize) -> Self {
        let mut operator = Self::new(lab);
        (0..members).for_each(|_| drop(operator.add(Group::add_member)));
        (0..sentinels).for_each(|_| drop(operator.add(Group::add_sentinel)));
        operator
    }

    fn cluster(lab: &'lab Lab, pods_per_shard: usize) -> Self {
        let mut operator = Self::new(lab);
        for shard in ["shard-m2p", "shard-a7k", "shard-x9q"] {
            (0..pods_per_shard).for_each(|_| drop(operator.add(|group| group.add_to_shard(shard))));
        }
        operator
    }

    fn new(lab: &'lab Lab) -> Self {
        Self {
            lab,
            group: lab.group(CLUSTER),
            password: Some(PASSWORD.into()),
            sentinel_password: SENTINEL_PASSWORD.into(),
            exposure: Exposure::Headless,
            millicores: None,
            is_valkey_addon: false,
            started_with: Mutex::default(),
        }
    }

    /// Makes a pod and its volumes, and starts nothing.
    fn add(&mut self, new: impl FnOnce(&mut Group<'lab>) -> Pod) -> Pod {
        let pod = new(&mut self.group);
        let definition = self.definition(&pod);
        if let Some(template) = definition["configs"][0]["template"].as_str() {
            // The harness's short timers stand for the user's parameters.
            let template = chart_file(&format!("files/{template}"));
            pod.set_redis_config(template + &pod.config().read("redis.conf"));
        }
        let tools = self.lab.dir().join("tools");
        fs::create_dir_all(&tools).unwrap();
        let volume = |mount: &Value| {
            let source: PathBuf = match mount["name"].as_str().unwrap() {
                "data" => pod.data_dir(),
                "run" => pod.run_dir(),
                "config" => pod.config().dir().into(),
                "lists" => lists(&pod).dir().into(),
                "tools" => tools.clone(),
                other => panic!("no volume {other}"),
            };
            (source, mount["mountPath"].as_str().unwrap().to_owned())
        };
        let mounts = self.container(&pod)["volumeMounts"].as_array().unwrap();
        let mut volumes: Vec<_> = mounts.iter().map(volume).collect();
        volumes.push((
            pod.tls().dir().into(),
            definition["tls"]["mountPath"].as_str().unwrap().into(),
        ));
        container::prepare(&pod, &volumes);
        // The pods share one copy of the binary.
        if tools.read_dir().unwrap().next().is_none() {
            let args = words(&definition["runtime"]["initContainers"][0]["args"]);
            let argv = [vec!["redis-agent".into()], args].concat();
            self.lab
                .spawn(&container::command(&pod, &Variables::new(), &argv))
                .finish()
                .assert_ok();
        }
        pod
    }

    fn kind(&self, pod: &Pod) -> &'static str {
        match self.group.shard_of(pod) {
            _ if pod.is_sentinel() => "sentinel",
            "" if self.group.sentinels.is_empty() => "standalone",
            "" => "replication",
            _ => "shard",
        }
    }

    fn definition(&self, pod: &Pod) -> &'static Value {
        &DEFINITIONS["components"][self.kind(pod)]
    }

    /// What is left of the pod by `disableExporter`, which the stock cluster chart sets.
    fn container(&self, pod: &Pod) -> &'static Value {
        let definition = self.definition(pod);
        let mut containers = definition["runtime"]["containers"].as_array().unwrap().iter();
        containers.find(|it| it["name"] != definition["exporter"]["containerName"]).unwrap()
    }

    fn cpu_limit(&self, pod: &Pod, container: &str) -> Option<CpuLimit> {
        Some(self.lab.cpu_limit(&format!("{}-{container}", pod.name()), self.millicores?))
    }

    /// A command in the pod's own container, with the variables that it was started with.
    fn in_container(&self, pod: &Pod, argv: &Value) -> Command {
        let mut variables = self.started_with.lock().unwrap()[pod.name()].clone();
        variables.extend(self.fields(pod, &self.container(pod)["env"]));
        container::limited_command(pod, self.cpu_limit(pod, "server"), &variables, &words(argv))
    }

    fn start(&self, pod: &Pod) {
        self.render_lists(pod);
        self.started_with.lock().unwrap().insert(pod.name().into(), self.vars(pod, true));
        pod.start_as(Part::Run, &self.in_container(pod, &self.container(pod)["command"]));
    }

    /// What the definition's file template comes to, and the kubelet brings to the pod.
    fn render_lists(&self, pod: &Pod) {
        let template = self.definition(pod)["scripts"][0]["template"].as_str().unwrap();
        let text = chart_file(&format!("files/{template}"));
        let pattern = text.split("regexMatch \"").nth(1).unwrap().split('"').next().unwrap();
        let mut vars = self.vars(pod, false);
        vars.retain(|name, _| pattern.split('|').any(|part| format!("{name}$").contains(part)));
        lists(pod).write(template.trim_end_matches(".tpl"), serde_json::to_vec(&vars).unwrap());
    }

    /// Brings the mounted lists up to date, and waits until every agent goes by them.
    fn spread_lists(&self) {
        self.group.all().for_each(|pod| self.render_lists(pod));
        let digest = |pod: &Pod| Ok(pod.status()?["peers_digest"].clone());
        wait_for("the agents to have the same lists", || {
            let digests: Vec<_> = self.group.all().map(digest).collect::<anyhow::Result<_>>()?;
            ensure!(digests.iter().all(|one| *one == digests[0]), "{digests:?}");
            for pod in self.group.pods.iter().filter(|_| !self.group.sentinels.is_empty()) {
                let listed = pod.status()?["replication"]["sentinels_listed"].clone();
                ensure!(listed == self.group.sentinels.len(), "{pod:?} lists {listed} Sentinels");
            }
            Ok(())
        });
    }

    /// Starts all pods at once, waits for the readiness probes, then runs postProvision.
    fn provision(&self) {
        for pod in self.group.all() {
            assert_eq!(self.definition(pod)["podManagementPolicy"], "Parallel");
            self.start(pod);
        }
        self.group.all().for_each(|pod| self.wait_ready(pod));
        std::thread::scope(|scope| {
            for shard in self.group.shard_names() {
                let pod = self.group.shard(shard).remove(0);
                scope.spawn(move || self.act(&pod, "postProvision", &[]));
            }
        });
    }

    fn wait_ready(&self, pod: &Pod) {
        let path = self.container(pod)["readinessProbe"]["httpGet"]["path"].as_str().unwrap();
        wait_for(&format!("{pod:?} to be ready"), || pod.get(path)?.expect(200).map(drop));
    }

    /// Runs one of the kubelet's exec hooks, which has the container's own variables.
    fn hook(&self, pod: &Pod, handler: &Value) -> Output {
        self.lab.spawn(&self.in_container(pod, &handler["exec"]["command"])).finish()
    }

    /// Deletes the pod as the kubelet does. Its volume stays.
    fn stop(&self, pod: &Pod) {
        assert!(self.container(pod)["lifecycle"].is_null(), "a hook would die with the server");
        pod.signal(Part::Run, Signal::TERM).wait_for_exit(Part::Run).assert_ok();
        pod.crash();
    }

    /// An update of one pod: a switchover if it has a role, then a new pod on the same volume.
    fn recreate(&self, pod: &Pod) {
        if !pod.is_sentinel() {
            self.switchover(pod, None);
        }
        self.stop(pod);
        self.start(pod);
        self.wait_ready(pod);
    }
}

fn lists(pod: &Pod) -> Mount {
    Mount::at(pod.dir().join("lists"))
}
