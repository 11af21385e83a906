//! Pods that belong together: a cluster, or a primary with its replicas and Sentinels.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use crate::{Fields, GROUP, Lab, Pod, Route, Router, Writer, wait_for};

/// Short enough for quick tests, and long enough that a busy machine fails no healthy node.
const CLUSTER_CONFIG: &str = "cluster-node-timeout 3000";
const DOWN_AFTER: &str = "2s";
const FAILOVER_TIMEOUT: &str = "6s";
const DATA_CONFIG: &str = "repl-diskless-sync-delay 0";

pub struct Group<'lab> {
    /// The data members in the order of `peers`. After changing either list, call `publish`.
    pub pods: Vec<Pod>,
    pub sentinels: Vec<Pod>,
    name: String,
    shards: BTreeMap<String, String>,
    lab: &'lab Lab,
}

impl Lab {
    /// Shards `s0`, `s1`, ... of pods `s0-0`, `s0-1`, ... Nothing runs yet.
    pub fn cluster(&self, shards: usize, pods_per_shard: usize) -> Group<'_> {
        let mut group = self.group(GROUP);
        for index in 0..shards * pods_per_shard {
            group.add_to_shard(&format!("s{}", index / pods_per_shard));
        }
        group.publish();
        group
    }

    /// Pods `redis-0`, ... and `sentinel-0`, ... Nothing runs yet.
    pub fn replication(&self, members: usize, sentinels: usize) -> Group<'_> {
        let mut group = self.group(GROUP);
        (0..members).for_each(|_| drop(group.add_member()));
        (0..sentinels).for_each(|_| drop(group.add_sentinel()));
        group.publish();
        group
    }

    /// An empty installation. Under any name but [`GROUP`], its pods' names start with that name.
    pub fn group(&self, name: &str) -> Group<'_> {
        let (pods, sentinels) = (Vec::new(), Vec::new());
        Group { pods, sentinels, name: name.into(), shards: BTreeMap::new(), lab: self }
    }
}

impl Group<'_> {
    /// A new cluster member, neither published nor started.
    pub fn add_to_shard(&mut self, shard: &str) -> Pod {
        let pod = self.new_pod(shard, "cluster");
        pod.add_redis_config(DATA_CONFIG).add_redis_config(CLUSTER_CONFIG);
        self.shards.insert(pod.name().into(), shard.into());
        self.pods.push(pod.clone());
        pod
    }

    /// A new replication member, neither published nor started.
    pub fn add_member(&mut self) -> Pod {
        let pod = self.new_pod("redis", "replication");
        pod.add_redis_config(DATA_CONFIG);
        self.pods.push(pod.clone());
        pod
    }

    /// A new Sentinel, neither published nor started.
    pub fn add_sentinel(&mut self) -> Pod {
        let pod = self.new_pod("sentinel", "sentinel");
        self.sentinels.push(pod.clone());
        pod
    }

    /// Writes the current lists to every pod's settings.
    pub fn publish(&self) -> &Self {
        self.all().for_each(|pod| self.publish_to(pod));
        self
    }

    /// As when the kubelet has updated one pod's ConfigMap and not yet the others'.
    pub fn publish_to(&self, pod: &Pod) {
        let mut settings = vec![("peers", self.peers().into())];
        if !self.sentinels.is_empty() {
            let password_file = pod.secrets().path("sentinel-password");
            settings.extend([
                ("sentinels", self.sentinels.iter().map(|pod| self.entry(pod)).collect()),
                ("sentinel_password_file", serde_json::json!(password_file)),
            ]);
            let timers = [
                ("sentinel_down_after", DOWN_AFTER),
                ("sentinel_failover_timeout", FAILOVER_TIMEOUT),
            ];
            let unset = timers.into_iter().filter(|(key, _)| pod.setting(key).is_none());
            settings.extend(unset.map(|(key, value)| (key, value.into())));
        }
        pod.set_all(settings);
    }

    pub fn peers(&self) -> Vec<String> {
        self.pods.iter().map(|pod| self.entry(pod)).collect()
    }

    /// Data members, then Sentinels.
    pub fn all(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().chain(&self.sentinels)
    }

    /// The pods of one shard. Without a cluster, all are in the shard "".
    pub fn shard(&self, name: &str) -> Vec<Pod> {
        self.pods.iter().filter(|pod| self.shard_of(pod) == name).cloned().collect()
    }

    pub fn shard_of(&self, pod: &Pod) -> &str {
        self.shards.get(pod.name()).map_or("", String::as_str)
    }

    pub fn shard_names(&self) -> BTreeSet<&str> {
        self.pods.iter().map(|pod| self.shard_of(pod)).collect()
    }

    /// Starts every pod at once and does not wait.
    pub fn start(&self) -> &Self {
        for pod in self.all() {
            pod.start();
        }
        self
    }

    #[track_caller]
    pub fn wait_settled(&self) -> &Self {
        wait_for("the group to settle", || self.settled());
        self
    }

    /// Every agent is ready. By the servers' own word, each shard has one primary that the rest
    /// follow, and every cluster node or Sentinel knows exactly the others.
    pub fn settled(&self) -> Result<()> {
        for pod in self.all() {
            pod.get("/readyz")?.expect(200).with_context(|| format!("{pod:?}"))?;
        }
        for shard in self.shard_names() {
            let primary = self.settled_shard(shard)?;
            for sentinel in &self.sentinels {
                self.agrees(sentinel, &primary).with_context(|| format!("{sentinel:?}"))?;
            }
        }
        Ok(())
    }

    /// Waits until exactly one member that answers is a primary by its server's word.
    #[track_caller]
    pub fn primary(&self) -> Pod {
        self.primary_of("")
    }

    #[track_caller]
    pub fn primary_of(&self, shard: &str) -> Pod {
        wait_for(&format!("one primary in shard {shard:?}"), || {
            let is_primary = |pod: &Pod| pod.info().is_ok_and(|info| &info["role"] == "master");
            let mut primaries: Vec<_> = self.shard(shard).into_iter().filter(is_primary).collect();
            ensure!(primaries.len() == 1, "the primaries are {primaries:?}");
            Ok(primaries.remove(0))
        })
    }

    /// The other pods of the shard of `pod`.
    pub fn others(&self, pod: &Pod) -> Vec<Pod> {
        self.shard(self.shard_of(pod)).into_iter().filter(|other| other != pod).collect()
    }

    /// How an ordinary client of this topology finds where to write.
    pub fn route(&self) -> Route {
        if !self.shards.is_empty() {
            Route::Cluster(self.pods.clone())
        } else if self.sentinels.is_empty() {
            Route::Writable(self.pods.clone())
        } else {
            Route::Sentinel(self.sentinels.clone(), self.name.clone())
        }
    }

    pub fn router(&self) -> Router {
        self.lab.router(self.route())
    }

    /// Starts a writer, and waits for its first acknowledgements.
    #[track_caller]
    pub fn writer(&self) -> Writer {
        Writer::start(self.router())
    }

    fn new_pod(&self, kind: &str, topology: &str) -> Pod {
        let prefix = if self.name == GROUP { String::new() } else { format!("{}-", self.name) };
        let mut names = (0..).map(|ordinal| format!("{prefix}{kind}-{ordinal}"));
        let pod = self.lab.pod(&names.find(|name| !self.lab.dir().join(name).exists()).unwrap());
        pod.set_all([("topology", topology), ("group", &self.name)]);
        pod
    }

    fn entry(&self, pod: &Pod) -> String {
        match self.shard_of(pod) {
            "" => format!("{}:{}", pod.host(), pod.port()),
            shard => format!("{shard}={}:{}", pod.host(), pod.port()),
        }
    }

    fn settled_shard(&self, shard: &str) -> Result<Pod> {
        let pods = self.shard(shard);
        let infos =
            pods.iter().map(|pod| self.settled_info(pod).with_context(|| format!("{pod:?}")));
        let members: Vec<_> = pods.iter().zip(infos.collect::<Result<Vec<_>>>()?).collect();
        let (primaries, replicas): (Vec<_>, Vec<_>) =
            members.iter().partition(|(_, info)| &info["role"] == "master");
        let [(primary, info)] = primaries[..] else {
            anyhow::bail!("{} primaries among {pods:?}", primaries.len());
        };
        for (replica, info) in &replicas {
            let followed = &info["master_host"];
            ensure!(is_at(primary, followed), "{replica:?} follows {followed}, not {primary:?}");
            info.expect("master_link_status", "up").with_context(|| format!("{replica:?}"))?;
        }
        let online = info.0.values().filter(|value| value.contains("state=online")).count();
        ensure!(online == replicas.len(), "{primary:?} has {online} replicas online");
        ensure!(primary.role()? == "primary", "the agent of {primary:?} does not say primary");
        Ok((*primary).clone())
    }

    fn settled_info(&self, pod: &Pod) -> Result<Fields> {
        let mut connection = pod.connect()?;
        if !self.shards.is_empty() {
            connection
                .fields(&["CLUSTER", "INFO"])?
                .expect("cluster_state", "ok")?
                .expect("cluster_slots_ok", "16384")?
                .expect("cluster_size", &self.shard_names().len().to_string())?
                .expect("cluster_known_nodes", &self.pods.len().to_string())?;
            let nodes: String = connection.query(&["CLUSTER", "NODES"])?;
            let is_troubled = ["fail", "handshake", "noaddr", "disconnected", "["];
            ensure!(!is_troubled.iter().any(|word| nodes.contains(word)), "it sees\n{nodes}");
            ensure!(
                nodes.matches("master").count() == self.shard_names().len(),
                "it sees\n{nodes}"
            );
        }
        connection.info()
    }

    fn agrees(&self, sentinel: &Pod, primary: &Pod) -> Result<()> {
        let mut connection = sentinel.connect()?;
        let view = Fields(connection.query(&["SENTINEL", "MASTER", &self.name])?);
        ensure!(is_at(primary, &view["ip"]), "it names {}, not {primary:?}", &view["ip"]);
        view.expect("flags", "master")?
            .expect("num-other-sentinels", &(self.sentinels.len() - 1).to_string())?;
        let replicas: Vec<_> = connection.query(&["SENTINEL", "REPLICAS", &self.name])?;
        let replicas: Vec<_> = replicas.into_iter().map(Fields).collect();
        for pod in self.others(primary) {
            let is_known = |view: &Fields| {
                is_at(&pod, &view["ip"])
                    && &view["flags"] == "slave"
                    && &view["master-link-status"] == "ok"
            };
            ensure!(replicas.iter().any(is_known), "it does not see {pod:?} as a healthy replica");
        }
        Ok(())
    }
}

fn is_at(pod: &Pod, host: &str) -> bool {
    host == pod.host()
        || host == pod.ip().to_string()
        || pod.setting("announce").is_some_and(|announced| announced == host)
}
