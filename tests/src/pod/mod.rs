//! One pod: its directories, mounts and settings.

mod clients;
mod lifecycle;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, fs};

pub use lifecycle::Part;
use serde::Serialize;
use serde_json::Value;

use crate::lab::Site;
use crate::{
    DOMAIN, Lab, Leaf, Mount, PASSWORD, Process, SENTINEL_PASSWORD, Server, TOKEN, locked,
};

pub const HTTP_PORT: u16 = 9121;

/// A handle: clones are the same pod, and may go to other threads.
#[derive(Clone)]
pub struct Pod(Arc<Inner>);

struct Inner {
    name: String,
    dir: PathBuf,
    site: Arc<Site>,
    spec: Mutex<Spec>,
    running: Mutex<BTreeMap<Part, Process>>,
}

struct Spec {
    ip: Ipv4Addr,
    server: Server,
    /// In place of the binary under test.
    agent: Option<PathBuf>,
    settings: BTreeMap<String, Value>,
    variables: BTreeMap<String, String>,
}

impl Pod {
    pub(crate) fn new(lab: &Lab, name: &str) -> Self {
        let (ip, server) = (lab.new_ip(), lab.server.clone());
        let spec =
            Spec { ip, server, agent: None, settings: BTreeMap::new(), variables: BTreeMap::new() };
        let pod = Self(Arc::new(Inner {
            name: name.into(),
            dir: lab.dir().join(name),
            site: lab.site.clone(),
            spec: Mutex::new(spec),
            running: Mutex::default(),
        }));
        for dir in [pod.dir(), &pod.data_dir(), &pod.run_dir()] {
            fs::create_dir(dir).unwrap_or_else(|error| panic!("make {dir:?}: {error}"));
        }
        pod.mount_tls(&lab.leaf, &lab.ca.pem());
        pod.secrets().update(&[
            ("password", PASSWORD),
            ("sentinel-password", SENTINEL_PASSWORD),
            ("token", TOKEN),
        ]);
        pod.set_all([
            ("server", lab.server.binary()),
            ("data_dir", pod.data_dir()),
            ("run_dir", pod.run_dir()),
            ("tls_dir", pod.tls().dir().into()),
            ("password_file", pod.secrets().path("password")),
            ("token_file", pod.secrets().path("token")),
        ]);
        if rustix::process::geteuid().is_root() {
            // Else `launch` would become the machine's `redis` user, where there is one.
            pod.set("run_as", "root");
        }
        pod.place_at(ip);
        pod
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn ip(&self) -> Ipv4Addr {
        self.spec().ip
    }

    /// How `peers` lists it: by name in an isolated lab, else by address.
    pub fn host(&self) -> String {
        match self.0.site.isolation {
            Some(_) => format!("{}.{DOMAIN}", self.name()),
            None => self.ip().to_string(),
        }
    }

    pub fn port(&self) -> u16 {
        self.port_setting("port", if self.is_sentinel() { 26379 } else { 6379 })
    }

    /// The client port, as `ip:port`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.ip(), self.port())
    }

    pub fn http_address(&self) -> String {
        format!("{}:{}", self.ip(), self.port_setting("http_port", HTTP_PORT))
    }

    pub fn is_sentinel(&self) -> bool {
        self.setting("topology").is_some_and(|topology| topology == "sentinel")
    }

    pub fn server(&self) -> Server {
        self.spec().server.clone()
    }

    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    pub fn run_dir(&self) -> PathBuf {
        self.dir().join("run")
    }

    /// Holds `tls.crt`, `tls.key` and `ca.crt`.
    pub fn tls(&self) -> Mount {
        Mount::at(self.dir().join("tls"))
    }

    /// Holds `password`, `sentinel-password` and `token`.
    pub fn secrets(&self) -> Mount {
        Mount::at(self.dir().join("secrets"))
    }

    /// Holds `agent.toml` and, once there is one, the user's `redis.conf`.
    pub fn config(&self) -> Mount {
        Mount::at(self.dir().join("config"))
    }

    /// One update of the TLS Secret.
    pub fn mount_tls(&self, leaf: &Leaf, ca_pem: &str) -> &Self {
        self.tls().update(&[("tls.crt", &*leaf.cert), ("tls.key", &leaf.key), ("ca.crt", ca_pem)]);
        self
    }

    pub fn setting(&self, key: &str) -> Option<Value> {
        self.spec().settings.get(key).cloned()
    }

    /// Rewrites the settings file, also under a running agent.
    pub fn set(&self, key: &str, value: impl Serialize) -> &Self {
        self.set_all([(key, value)])
    }

    /// As `set`, in one update.
    pub fn set_all<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, impl Serialize)>) -> &Self {
        let pair = |(key, value): (&str, _)| (key.to_owned(), serde_json::to_value(value).unwrap());
        self.edit_settings(|settings| settings.extend(pairs.into_iter().map(pair)))
    }

    pub fn unset(&self, key: &str) -> &Self {
        self.edit_settings(|settings| drop(settings.remove(key)))
    }

    /// A variable for every later process of the pod.
    pub fn set_env(&self, name: &str, value: &str) -> &Self {
        self.spec().variables.insert(name.into(), value.into());
        self
    }

    /// The image of the next start.
    pub fn set_server(&self, server: &Server) -> &Self {
        self.spec().server = server.clone();
        self.set("server", server.binary())
    }

    /// The agent of the next start and of every command. `None` is the one under test.
    pub fn set_agent(&self, binary: Option<&Path>) -> &Self {
        self.spec().agent = binary.map(Path::to_owned);
        self
    }

    /// Replaces the user's redis.conf.
    pub fn set_redis_config(&self, text: impl AsRef<[u8]>) -> &Self {
        self.config().write("redis.conf", text);
        let path = self.config().path("redis.conf");
        // A second swap could remove the directory just as the agent reads the first.
        let is_set = self
            .spec()
            .settings
            .get("redis_config")
            .is_some_and(|it| *it == *path.to_string_lossy());
        if is_set { self } else { self.set("redis_config", path) }
    }

    /// Appends to the user's redis.conf.
    pub fn add_redis_config(&self, lines: &str) -> &Self {
        let before = fs::read_to_string(self.config().path("redis.conf")).unwrap_or_default();
        self.set_redis_config(format!("{before}{lines}\n"))
    }

    fn place_at(&self, ip: Ipv4Addr) {
        self.spec().ip = ip;
        match &self.0.site.isolation {
            Some(isolation) => locked(isolation).set_name(&self.host(), Some(ip)),
            None => drop(self.set("bind", ip)),
        }
    }

    fn port_setting(&self, key: &str, default: u16) -> u16 {
        self.setting(key).and_then(|port| port.as_u64()?.try_into().ok()).unwrap_or(default)
    }

    /// JSON's strings, numbers, booleans and arrays are valid TOML.
    fn edit_settings(&self, edit: impl FnOnce(&mut BTreeMap<String, Value>)) -> &Self {
        let mut spec = self.spec();
        edit(&mut spec.settings);
        let lines = spec.settings.iter().map(|(key, value)| format!("{key} = {value}\n"));
        self.config().write("agent.toml", lines.collect::<String>());
        self
    }

    fn spec(&self) -> MutexGuard<'_, Spec> {
        locked(&self.0.spec)
    }
}

impl PartialEq for Pod {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.ip())
    }
}
