//! One test's world: its addresses, directory, CA and processes.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::isolation::{self, Isolation};
use crate::janitor::Janitor;
use crate::{Access, Ca, Leaf, Output, Pod, Process, Server, agent_binary, locked};

/// Markers too: a test may search logs and replies for them.
pub const PASSWORD: &str = "data-secret-7f3a";
pub const SENTINEL_PASSWORD: &str = "sentinel-secret-91c4";
pub const TOKEN: &str = "token-secret-c25e";
pub const GROUP: &str = "lab";
/// In an isolated lab, pod `a` is `a.lab.test`.
pub const DOMAIN: &str = "lab.test";
const MAX_ADDRESSES: u8 = 100;

/// Dropping it ends its processes and removes its files; `TEST_KEEP=1` keeps the files.
pub struct Lab {
    pub server: Server,
    pub ca: Ca,
    /// What each new pod has mounted.
    pub leaf: Leaf,
    pub(crate) site: Arc<Site>,
    pods: Mutex<Vec<Pod>>,
    _claim: Option<TcpListener>,
}

/// The part of a lab that its pods need.
pub(crate) struct Site {
    pub dir: PathBuf,
    pub isolation: Option<Mutex<Isolation>>,
    pub janitor: Arc<Mutex<Janitor>>,
    pub access: Mutex<Access>,
    pub sentinel_password: Mutex<Option<Vec<u8>>>,
    subnet: [u8; 3],
    last_host: AtomicU8,
    last_command: AtomicU32,
}

impl Lab {
    /// Pods bind addresses of a loopback subnet that no other test has.
    pub fn new(server: &Server) -> Self {
        Self::build(server, false)
    }

    /// Pods are as in Kubernetes: each has a network namespace, a hostname and a name in a private
    /// /etc/hosts, and no `bind`. Peers are listed by name.
    ///
    /// It moves the calling thread for good, and needs root. A test that calls it has `isolated_`
    /// in its name: `scripts/test` leaves those out, and says so, where they cannot run.
    pub fn isolated(server: &Server) -> Self {
        Self::build(server, true)
    }

    fn build(server: &Server, is_isolated: bool) -> Self {
        // A unix socket's path holds 107 bytes, which a long TMPDIR would use up.
        let dir = tempfile::Builder::new().prefix("lab-").tempdir_in("/tmp").unwrap().keep();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        let janitor = Arc::new(Mutex::new(Janitor::new(&dir)));
        let isolation = is_isolated.then(|| Mutex::new(Isolation::enter(&dir)));
        let (subnet, claim) = if is_isolated { (isolation::SUBNET, None) } else { claim_subnet() };
        let ca = ca_for(subnet);
        let site = Site {
            dir,
            isolation,
            janitor,
            access: Mutex::new(Access::default().trusting(ca.pem()).with_password(PASSWORD)),
            sentinel_password: Mutex::new(Some(SENTINEL_PASSWORD.into())),
            subnet,
            last_host: AtomicU8::new(0),
            last_command: AtomicU32::new(0),
        };
        let (server, leaf, site) = (server.clone(), ca.leaf(), Arc::new(site));
        Self { server, ca, leaf, site, pods: Mutex::default(), _claim: claim }
    }

    /// A standalone pod with TLS, a password and a token. Nothing runs yet.
    pub fn pod(&self, name: &str) -> Pod {
        let pod = Pod::new(self, name);
        locked(&self.pods).push(pod.clone());
        pod
    }

    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    /// An address that nothing in the lab has had.
    pub fn new_ip(&self) -> Ipv4Addr {
        self.site.new_ip()
    }

    /// An unrelated CA, whose leaves also cover this lab's pods.
    pub fn new_ca(&self) -> Ca {
        ca_for(self.site.subnet)
    }

    /// How the lab's own clients connect: at first by verified TLS, with [`PASSWORD`].
    pub fn access(&self) -> Access {
        locked(&self.site.access).clone()
    }

    /// Applies to every later connection of pods' helpers, routers and writers.
    pub fn set_access(&self, access: Access) {
        *locked(&self.site.access) = access;
    }

    /// What the lab's own clients give a Sentinel.
    pub fn set_sentinel_password(&self, password: Option<&str>) {
        *locked(&self.site.sentinel_password) = password.map(Vec::from);
    }

    /// Starts any program, to be killed when the result is dropped or the test dies.
    pub fn spawn(&self, command: &Command) -> Process {
        self.site.spawn(command)
    }

    /// Runs the agent outside any pod, with no settings but `args`.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        self.spawn(Command::new(agent_binary()).args(args).current_dir(self.dir())).finish()
    }

    /// Drops every packet between the two sides. The test still reaches both.
    pub fn partition(&self, left: &[&Pod], right: &[&Pod]) {
        let ips = |side: &[&Pod]| side.iter().map(|pod| pod.ip()).collect::<Vec<_>>();
        self.isolation().partition(&ips(left), &ips(right));
    }

    /// Partitions these pods from all the others.
    pub fn cut_off(&self, side: &[&Pod]) {
        let pods = locked(&self.pods).clone();
        self.partition(side, &pods.iter().filter(|pod| !side.contains(pod)).collect::<Vec<_>>());
    }

    pub fn heal(&self) {
        self.isolation().heal();
    }

    /// Adds, changes or removes a name in the private /etc/hosts.
    pub fn set_name(&self, name: &str, ips: impl IntoIterator<Item = Ipv4Addr>) {
        self.isolation().set_name(name, ips);
    }

    /// Each pod's readiness and the ends of its logs.
    pub fn report(&self) -> String {
        let pods = locked(&self.pods).clone();
        let reports: Vec<_> = pods.iter().map(Pod::report).collect();
        format!(
            "===== lab on {} in {} =====\n{}",
            self.server,
            self.dir().display(),
            reports.concat()
        )
    }

    fn isolation(&self) -> MutexGuard<'_, Isolation> {
        locked(self.site.isolation.as_ref().expect("this needs Lab::isolated"))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.report());
        }
        locked(&self.pods).iter().for_each(Pod::kill_all);
        if let Some(isolation) = &self.site.isolation {
            locked(isolation).unmount();
        }
        locked(&self.site.janitor).finish();
    }
}

impl Site {
    pub fn new_ip(&self) -> Ipv4Addr {
        let host = self.last_host.fetch_add(1, Ordering::Relaxed) + 1;
        assert!(host <= MAX_ADDRESSES, "a lab has {MAX_ADDRESSES} addresses");
        let [a, b, c] = self.subnet;
        Ipv4Addr::new(a, b, c, host)
    }

    pub fn spawn(&self, command: &Command) -> Process {
        let number = self.last_command.fetch_add(1, Ordering::Relaxed);
        let files =
            ["out", "err"].map(|stream| self.dir.join(format!("command-{number}.{stream}")));
        Process::spawn(command, files, &self.janitor)
    }
}

fn ca_for([a, b, c]: [u8; 3]) -> Ca {
    let mut names = vec![format!("*.{DOMAIN}")];
    names.extend((1..=MAX_ADDRESSES).map(|host| format!("{a}.{b}.{c}.{host}")));
    Ca::new(names)
}

/// A listening socket is the lock: it holds across processes, and ends with its holder.
fn claim_subnet() -> ([u8; 3], Option<TcpListener>) {
    static CLAIMS: AtomicU32 = AtomicU32::new(0);
    let attempt = |_| {
        let number = std::process::id().wrapping_mul(251) + CLAIMS.fetch_add(1, Ordering::Relaxed);
        let [.., high, low] = number.to_be_bytes();
        let subnet = [127, 64 + high % 128, low];
        let claim = TcpListener::bind((Ipv4Addr::new(127, subnet[1], low, 254), 6378)).ok()?;
        Some((subnet, Some(claim)))
    };
    (0..1000).find_map(attempt).expect("no free loopback subnet")
}
