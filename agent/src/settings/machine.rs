//! What the settings need to know about the process and its host. Tests make up their own.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::model::Host;
use crate::store::files;

const MAX_TABLE_BYTES: u64 = 4 << 20;
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Machine {
    pub variables: BTreeMap<String, String>,
    pub hostname: String,
    /// The text of /etc/hosts, where the kubelet writes a pod's address and full name.
    pub hosts: String,
    /// The addresses of the network interfaces.
    pub addresses: fn() -> Vec<IpAddr>,
    /// The addresses of those names that resolve in time.
    pub resolve: fn(Vec<String>) -> Vec<(String, IpAddr)>,
    pub exists: fn(&Path) -> bool,
    /// Whether the data volume may be read. It can hang, and only the server's config needs it.
    pub reads_volume: bool,
}

impl Machine {
    pub fn this() -> Self {
        let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
        Self {
            variables: std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect(),
            hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            hosts: table("/etc/hosts"),
            addresses: || interfaces(&table("/proc/net/fib_trie"), &table("/proc/net/if_inet6")),
            resolve,
            exists: Path::exists,
            reads_volume: true,
        }
    }

    pub fn without_volume() -> Self {
        Self { reads_volume: false, ..Self::this() }
    }

    /// A variable's trimmed value. Operators and templates write an absent value as an empty one.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Prefers `POD_NAME`, which charts usually set: under hostNetwork the hostname is the node's.
    pub fn pod_name(&self) -> &str {
        self.variable("POD_NAME").unwrap_or(&self.hostname)
    }

    /// The address and the full name that /etc/hosts gives this host, unless it is loopback.
    pub fn own_entry(&self) -> Option<(IpAddr, Option<Host>)> {
        self.hosts.lines().find_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let ip = words.next()?.parse::<IpAddr>().ok().filter(|ip| !ip.is_loopback())?;
            let names: Vec<Host> = words.filter_map(|word| word.parse().ok()).collect();
            let mut mine = names.into_iter().filter(|name| name.answers_to(&self.hostname));
            let first = mine.next()?;
            Some((ip, [first].into_iter().chain(mine).find(|name| name.to_string().contains('.'))))
        })
    }

    /// A name such as `redis-0.redis-headless.default.svc.cluster.local`.
    pub fn name_in_stateful_set(&self) -> Option<Host> {
        self.own_entry()?.1.filter(|name| name.ordinal().is_some())
    }

    /// The address that others reach this host at; `None` if there are several to choose from.
    pub fn own_address(&self) -> Option<IpAddr> {
        self.own_entry().map(|(ip, _)| ip).or_else(|| {
            let routable = (self.addresses)().into_iter().filter(|ip| match ip {
                IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
                IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
            });
            let (v4, v6): (Vec<_>, Vec<_>) = routable.partition(IpAddr::is_ipv4);
            match (v4.as_slice(), v6.as_slice()) {
                ([only], _) | ([], [only]) => Some(*only),
                _ => None,
            }
        })
    }
}

fn table(path: &str) -> String {
    let bytes = files::read(Path::new(path), MAX_TABLE_BYTES).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Reads the kernel's tables, as `getifaddrs` would need `unsafe`.
pub(super) fn interfaces(fib_trie: &str, if_inet6: &str) -> Vec<IpAddr> {
    let mut found = Vec::new();
    let mut leaf = None;
    for line in fib_trie.lines().map(str::trim) {
        if let Some(address) = line.strip_prefix("|-- ") {
            leaf = address.parse::<IpAddr>().ok();
        } else if line == "/32 host LOCAL" {
            found.extend(leaf);
        }
    }
    let v6 = if_inet6.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    found.extend(v6.map(|bits| IpAddr::from(Ipv6Addr::from(bits))));
    found.sort();
    found.dedup();
    found
}

/// The resolver has no deadline of its own, so it runs on a thread that can be left behind.
fn resolve(names: Vec<String>) -> Vec<(String, IpAddr)> {
    let deadline = Instant::now() + RESOLVE_TIMEOUT;
    let (found, answers) = mpsc::channel();
    let lookups = move || {
        for name in names.into_iter().take_while(|_| Instant::now() < deadline) {
            for address in (name.as_str(), 0).to_socket_addrs().into_iter().flatten() {
                found.send((name.clone(), address.ip())).ok();
            }
        }
    };
    if std::thread::Builder::new().spawn(lookups).is_err() {
        return Vec::new();
    }
    let next = || answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    std::iter::from_fn(next).collect()
}
