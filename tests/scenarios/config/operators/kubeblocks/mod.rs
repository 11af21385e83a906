//! Plays KubeBlocks for the definitions in config/kubeblocks.

mod adoption;
mod lifecycle;
mod vars;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use redis_agent_tests::*;
use serde_json::Value;

use super::container::{self, Variables, variables};
use super::{manifest, words};

const CLUSTER: &str = "demo";
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/kubeblocks/files");

static DEFINITIONS: LazyLock<Value> =
    LazyLock::new(|| manifest(&fs::read_to_string(format!("{CHART}/definitions.yaml")).unwrap()));

struct KubeBlocks<'lab> {
    lab: &'lab Lab,
    /// The pods that the Cluster asks for now.
    group: Group<'lab>,
    /// The password in the account's Secret, if there is one.
    password: Option<String>,
    /// The node's address, if each pod has a NodePort Service.
    node: Option<String>,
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
        let (group, password) = (lab.group(CLUSTER), Some(PASSWORD.into()));
        Self { lab, group, password, node: None, started_with: Mutex::default() }
    }

    /// Makes a pod and its volumes, and starts nothing.
    fn add(&mut self, new: impl FnOnce(&mut Group<'lab>) -> Pod) -> Pod {
        let pod = new(&mut self.group);
        let definition = self.definition(&pod);
        if let Some(template) = definition["configs"][0]["template"].as_str() {
            // The harness's short timers stand for the user's parameters.
            let template = fs::read_to_string(format!("{CHART}/{template}")).unwrap();
            pod.set_redis_config(template + &pod.config().read("redis.conf"));
        }
        let tools = self.lab.dir().join("tools");
        fs::create_dir_all(&tools).unwrap();
        let volume = |mount: &Value| {
            let source: PathBuf = match mount["name"].as_str().unwrap() {
                "data" => pod.data_dir(),
                "run" => pod.run_dir(),
                "config" => pod.config().dir().into(),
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
            self.run(&pod, &Variables::new(), &[vec!["redis-agent".into()], args].concat())
                .assert_ok();
        }
        pod
    }

    fn kind(&self, pod: &Pod) -> &'static str {
        match self.group.shard_of(pod) {
            _ if pod.is_sentinel() => "sentinel",
            "" => "replication",
            _ => "shard",
        }
    }

    fn definition(&self, pod: &Pod) -> &'static Value {
        &DEFINITIONS["components"][self.kind(pod)]
    }

    fn container(&self, pod: &Pod) -> &'static Value {
        &self.definition(pod)["runtime"]["containers"][0]
    }

    fn run(&self, pod: &Pod, variables: &Variables, argv: &[String]) -> Output {
        self.lab.spawn(&container::command(pod, variables, argv)).finish()
    }

    fn start(&self, pod: &Pod) {
        let mut variables = self.vars(pod, true);
        self.started_with.lock().unwrap().insert(pod.name().into(), variables.clone());
        variables.extend(self.fields(pod, &self.container(pod)["env"]));
        let argv = words(&self.container(pod)["command"]);
        pod.start_as(Part::Run, &container::command(pod, &variables, &argv));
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
        let mut variables = self.started_with.lock().unwrap()[pod.name()].clone();
        variables.extend(self.fields(pod, &self.container(pod)["env"]));
        self.run(pod, &variables, &words(&handler["exec"]["command"]))
    }

    /// Deletes the pod as the kubelet does. Its volume stays.
    fn stop(&self, pod: &Pod) {
        self.hook(pod, &self.container(pod)["lifecycle"]["preStop"]).assert_ok();
        pod.wait_for_exit(Part::Run).assert_ok();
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

    fn switchover(&self, pod: &Pod, candidate: Option<&Pod>) {
        let (role, own, other) = (self.role(pod), pod.host(), candidate.map(Pod::host));
        let mut parameters = vec![
            ("KB_SWITCHOVER_ROLE", role.as_str()),
            ("KB_SWITCHOVER_CURRENT_NAME", pod.name()),
            ("KB_SWITCHOVER_CURRENT_FQDN", &own),
        ];
        parameters
            .extend(candidate.map(|candidate| ("KB_SWITCHOVER_CANDIDATE_NAME", candidate.name())));
        parameters.extend(other.as_deref().map(|fqdn| ("KB_SWITCHOVER_CANDIDATE_FQDN", fqdn)));
        self.act(pod, "switchover", &parameters);
    }

    /// The first answer of the role probe. It gets no parameters, so its lists may be stale.
    fn role(&self, pod: &Pod) -> String {
        let probe = &self.definition(pod)["lifecycleActions"]["roleProbe"];
        let answer = || self.attempt(pod, probe, Variables::new(), &[]).ok();
        wait_for(&format!("the role of {pod:?}"), answer).stdout.trim().to_owned()
    }

    /// Runs a component's action on `pod`, or on all its component's pods if it asks for that.
    /// The controller may repeat an action that succeeded, so this does.
    fn act(&self, pod: &Pod, name: &str, parameters: &[(&str, &str)]) {
        let action = &self.definition(pod)["lifecycleActions"][name];
        for _ in 0..2 {
            for target in self.targets(pod, action) {
                self.call(&target, action, parameters, &[]).assert_ok();
            }
        }
    }

    fn targets(&self, pod: &Pod, action: &Value) -> Vec<Pod> {
        let component =
            self.group.all().filter(|other| vars::component(other) == vars::component(pod));
        match action["exec"]["targetPodSelector"].as_str() {
            Some("All") => component.cloned().collect(),
            _ => vec![pod.clone()],
        }
    }

    /// With the current variables, but for credentials, and the action's retries.
    fn call(
        &self,
        pod: &Pod,
        action: &Value,
        parameters: &[(&str, &str)],
        args: &[&str],
    ) -> Output {
        let mut parameters = variables(parameters.iter().copied());
        parameters.extend(self.vars(pod, false));
        let mut retries = action["retryPolicy"]["maxRetries"].as_u64().unwrap_or(0);
        loop {
            let output = self.attempt(pod, action, parameters.clone(), args);
            if output.code == 0 || retries == 0 {
                return output;
            }
            retries -= 1;
            let interval = action["retryPolicy"]["retryIntervalSeconds"].as_u64().unwrap_or(0);
            std::thread::sleep(std::time::Duration::from_secs(interval));
        }
    }

    /// As a child of kbagent: no shell, the `env` of all actions, and SIGKILL at the time limit.
    fn attempt(&self, pod: &Pod, action: &Value, parameters: Variables, args: &[&str]) -> Output {
        assert_eq!(action["exec"]["container"], self.container(pod)["name"]);
        let mut variables = self.started_with.lock().unwrap()[pod.name()].clone();
        for other in self.definition(pod)["lifecycleActions"].as_object().unwrap().values() {
            variables.extend(self.fields(pod, &other["exec"]["env"]));
        }
        variables.insert("KB_AGENT_ACTION".into(), "[]".into());
        variables.extend(parameters);
        let limit = action["timeoutSeconds"].as_u64().unwrap_or(30).min(60).to_string();
        let mut argv = vec!["timeout".to_owned(), "--signal=KILL".into(), limit];
        argv.extend(
            words(&action["exec"]["command"])
                .into_iter()
                .chain(args.iter().map(|arg| (*arg).into())),
        );
        self.run(pod, &variables, &argv)
    }
}
