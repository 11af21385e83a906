//! A real kube-apiserver for the tests of the Lease, and a way for each pod to reach it.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak, mpsc};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::isolation::SUBNET;
use crate::server::servers_dir;
use crate::{Access, Ca, Group, Lab, Mount, Pod, Request, Server, locked, try_wait_for};

const PODS: &str = "/api/v1/namespaces/default/pods";
const TOKEN: &str = "api-token-5d1b";
/// It needs some ten seconds of CPU to start, beside whatever else runs.
const START_LIMIT: Duration = Duration::from_secs(180);
const ISOLATED_HOST: Ipv4Addr = Ipv4Addr::new(SUBNET[0], SUBNET[1], SUBNET[2], 254);

/// One for the whole process, whose end its janitor waits for.
pub struct ApiServer {
    ca: String,
    /// Its thread is outside every isolated lab, so it makes the connections for all.
    dial: mpsc::Sender<mpsc::Sender<io::Result<TcpStream>>>,
}

/// One group's Lease, and a relay to the API server for each of its pods.
pub struct Lease {
    api: &'static ApiServer,
    name: String,
    host: Ipv4Addr,
    own: Arc<Relay>,
    relays: Mutex<BTreeMap<String, Arc<Relay>>>,
}

struct Relay {
    listener: TcpListener,
    is_cut: AtomicBool,
}

impl ApiServer {
    /// The first call must come before `Lab::isolated`. The scenarios that call it are in
    /// `replication::lease` and `api_server`: `scripts/test` leaves those out, and says so, where there is no API server.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<ApiServer> = OnceLock::new();
        SHARED.get_or_init(|| {
            let ca = Ca::new(Vec::new());
            let (dial, requests) = mpsc::channel();
            let api = Self { ca: ca.pem(), dial };
            let (ready, is_ready) = mpsc::channel();
            thread::spawn(move || serve(&ca, &ready, requests));
            is_ready.recv().expect("the API server did not start");
            api
        })
    }

    /// Gives every member of the group the `lease` setting, with a new Lease.
    pub fn lease(&'static self, lab: &Lab, group: &Group) -> Lease {
        let lease = self.unused_lease(lab, group);
        group.pods.iter().for_each(|pod| _ = pod.set("lease", lease.name()));
        lease
    }

    /// Gives the members only the variables and the account.
    pub fn unused_lease(&'static self, lab: &Lab, group: &Group) -> Lease {
        static LEASES: AtomicU32 = AtomicU32::new(0);
        let name = format!("lease-{}", LEASES.fetch_add(1, Ordering::Relaxed));
        let host = if lab.site.isolation.is_some() { ISOLATED_HOST } else { Ipv4Addr::LOCALHOST };
        let lease =
            Lease { api: self, name, host, own: self.relay(host), relays: Mutex::default() };
        group.pods.iter().for_each(|pod| lease.connect(pod));
        lease
    }

    fn relay(&'static self, host: Ipv4Addr) -> Arc<Relay> {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let accepting = listener.try_clone().unwrap();
        let relay = Arc::new(Relay { listener, is_cut: AtomicBool::new(false) });
        let relay_if_alive: Weak<Relay> = Arc::downgrade(&relay);
        thread::spawn(move || {
            while let (Ok((client, _)), Some(relay)) =
                (accepting.accept(), relay_if_alive.upgrade())
            {
                let is_cut = relay.is_cut.load(Ordering::Relaxed);
                thread::spawn(move || match is_cut {
                    true => io::copy(&mut &client, &mut io::sink()).map(drop),
                    false => self.forward(client),
                });
            }
        });
        relay
    }

    fn forward(&self, client: TcpStream) -> io::Result<()> {
        let (answer, dialled) = mpsc::channel();
        self.dial.send(answer).unwrap();
        let server = dialled.recv().unwrap()?;
        let copy = |mut from: &TcpStream, mut to: &TcpStream| {
            to.set_nodelay(true)?;
            io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both))
        };
        thread::scope(|scope| {
            scope.spawn(|| copy(&client, &server));
            copy(&server, &client)
        })
    }
}

fn serve(
    ca: &Ca,
    ready: &mpsc::Sender<()>,
    requests: mpsc::Receiver<mpsc::Sender<io::Result<TcpStream>>>,
) {
    let lab = Lab::new(&Server::newest());
    let ip = lab.new_ip();
    let names = [ip, Ipv4Addr::LOCALHOST, ISOLATED_HOST].map(|it| it.to_string());
    let leaf = ca.leaf_for(&names.each_ref().map(String::as_str));
    let tokens = format!("{TOKEN},agent,1\n");
    for (name, text) in [("cert", &leaf.cert), ("key", &leaf.key), ("tokens", &tokens)] {
        fs::write(lab.dir().join(name), text).unwrap();
    }
    let start = |program: &str, args: String| {
        let mut command = Command::new(servers_dir().join(".kubernetes/bin").join(program));
        lab.spawn(command.args(args.split_whitespace()).current_dir(lab.dir()))
    };
    let _etcd = start(
        "etcd",
        format!(
            "--listen-client-urls http://{ip}:2379 --advertise-client-urls http://{ip}:2379
             --listen-peer-urls http://{ip}:2380 --logger zap"
        ),
    );
    let server = start(
        "kube-apiserver",
        format!(
            "--etcd-servers http://{ip}:2379 --bind-address {ip} --advertise-address {ip}
             --endpoint-reconciler-type none --service-cluster-ip-range 192.0.2.0/24
             --tls-cert-file cert --tls-private-key-file key --token-auth-file tokens
             --service-account-key-file cert --service-account-signing-key-file key
             --service-account-issuer https://kubernetes.default.svc --cert-dir .
             --disable-admission-plugins ServiceAccount"
        ),
    );
    let address = format!("{ip}:6443");
    let probe = Request::new("GET", &address, "/api/v1/namespaces/default").bearer(TOKEN);
    let probe = probe.over(Access::default().trusting(ca.pem()));
    let is_up = try_wait_for("the API server", START_LIMIT, || match server.exit_status() {
        Some(_) => Ok(false),
        None => probe.send()?.expect(200).map(|_| true),
    });
    assert!(matches!(is_up, Ok(true)), "{is_up:?}\n{}", server.printed());
    ready.send(()).unwrap();
    for answer in requests {
        answer.send(TcpStream::connect(&address)).unwrap();
    }
}

impl Lease {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Gives a pod what Kubernetes would: the API server's address and a service account.
    pub fn connect(&self, pod: &Pod) {
        let relay = self.api.relay(self.host);
        pod.set_env("KUBERNETES_SERVICE_HOST", &self.host.to_string())
            .set_env("KUBERNETES_SERVICE_PORT", &relay.port().to_string());
        let account = Mount::at(account_dir(pod));
        account.update(&[("token", TOKEN), ("ca.crt", &self.api.ca), ("namespace", "default")]);
        pod.set("kube_account_dir", account_dir(pod));
        locked(&self.relays).insert(pod.name().into(), relay);
    }

    pub fn account(&self, pod: &Pod) -> Mount {
        Mount::at(account_dir(pod))
    }

    /// The API server no longer answers these pods, and answers all others.
    pub fn cut_off(&self, pods: &[&Pod]) {
        for (name, relay) in locked(&self.relays).iter() {
            relay.is_cut.store(pods.iter().any(|pod| pod.name() == name), Ordering::Relaxed);
        }
    }

    pub fn request(&self, method: &'static str) -> Request {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/default/leases/{}", self.name);
        self.request_for(method, &path)
    }

    /// Creates or replaces the object of a pod, as its controller and its kubelet would.
    pub fn put_pod(&self, name: &str, ip: Ipv4Addr) {
        let path = format!("{PODS}/{name}");
        let pod = serde_json::json!({
            "metadata": {"name": name},
            "spec": {"containers": [{"name": "redis", "image": "redis"}]},
            "status": {"podIP": ip},
        });
        self.request_for("DELETE", &path).send().unwrap();
        self.request_for("POST", PODS).json(&pod).send().unwrap().expect(201).unwrap();
        self.request_for("PUT", &format!("{path}/status"))
            .json(&pod)
            .send()
            .unwrap()
            .expect(200)
            .unwrap();
    }

    pub fn pod(&self, name: &str) -> Result<Value> {
        self.request_for("GET", &format!("{PODS}/{name}")).send()?.expect(200)?.json()
    }

    fn request_for(&self, method: &'static str, path: &str) -> Request {
        let request = Request::new(method, &format!("{}:{}", self.host, self.own.port()), path);
        request.bearer(TOKEN).over(Access::default().trusting(self.api.ca.clone()))
    }

    pub fn object(&self) -> Result<Value> {
        self.request("GET").send()?.expect(200)?.json()
    }

    pub fn record(&self) -> Result<Value> {
        let object = self.object()?;
        let text = object["metadata"]["annotations"]["redis-agent/record"].as_str();
        Ok(serde_json::from_str(text.context("the Lease has no record")?)?)
    }

    /// The record protects the primary with every other member, and all say that they can fail over.
    pub fn settled(&self, group: &Group) -> Result<()> {
        group.settled()?;
        let record = self.record()?;
        let followers = record["followers"].as_array().context("it has no followers")?;
        let synced = followers.iter().filter(|it| it["synced"] == true).count();
        let is_whole = synced == followers.len() && synced + 1 == group.pods.len();
        ensure!(
            record["protected"] == true && is_whole && record["claimed_by"].is_null(),
            "{record}"
        );
        for pod in &group.pods {
            let status = pod.status()?;
            let can = &status["replication"]["lease"]["can_fail_over"];
            ensure!(*can == true, "{pod:?} reports {}", status["troubles"]);
        }
        Ok(())
    }
}

impl Relay {
    fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }
}

impl Drop for Relay {
    /// Ends the thread that waits in `accept`.
    fn drop(&mut self) {
        let _ = self.listener.local_addr().and_then(TcpStream::connect);
    }
}

fn account_dir(pod: &Pod) -> PathBuf {
    pod.dir().join("account")
}
