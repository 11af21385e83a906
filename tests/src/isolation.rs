//! A private network for one test: a bridge, a namespace for each address, and its own /etc/hosts.
//!
//! The test's thread moves into it, and so does every thread and process started from there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::iter::repeat;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::thread::UnshareFlags;

/// Reserved for documentation, and never routed out of the namespace.
pub(crate) const SUBNET: [u8; 3] = [192, 0, 2];
const HOSTS_BYTES: usize = 16 * 1024;

pub(crate) struct Isolation {
    dir: PathBuf,
    addresses: BTreeSet<Ipv4Addr>,
    names: BTreeMap<String, Vec<Ipv4Addr>>,
}

impl Isolation {
    pub fn enter(lab_dir: &Path) -> Self {
        #[expect(deprecated, reason = "unsound only with `FILES`, which is not passed")]
        if let Err(error) = rustix::thread::unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS) {
            panic!("this test needs a network namespace ({error}); run it as root");
        }
        let isolation =
            Self { dir: lab_dir.join("net"), addresses: BTreeSet::new(), names: BTreeMap::new() };
        std::fs::create_dir(&isolation.dir).unwrap();
        let [a, b, c] = SUBNET;
        isolation.sh(&format!(
            "mount --make-rprivate /
             ip link set lo up
             ip link add name lab type bridge
             ip address add {a}.{b}.{c}.254/24 dev lab
             ip link set lab up
             : > hosts
             echo 'nameserver 127.0.0.1' > resolv.conf
             mount --bind hosts /etc/hosts
             mount --bind resolv.conf /etc/resolv.conf"
        ));
        isolation.write_hosts();
        isolation
    }

    /// The words that start a command at `ip` under `hostname`.
    pub fn prefix(&mut self, ip: Ipv4Addr, hostname: &str) -> Vec<String> {
        self.plug(ip);
        let uts = format!("uts-{hostname}");
        if !self.dir.join(&uts).exists() {
            self.sh(&format!(": > {uts}; unshare --uts={uts} hostname {hostname}"));
        }
        let dir = self.dir.display();
        vec!["nsenter".into(), format!("--net={dir}/{ip}"), format!("--uts={dir}/{uts}")]
    }

    pub fn set_name(&mut self, name: &str, ips: impl IntoIterator<Item = Ipv4Addr>) {
        self.names.insert(name.into(), ips.into_iter().collect());
        self.write_hosts();
    }

    /// Drops every packet between the two sides. The test itself still reaches both.
    pub fn partition(&mut self, left: &[Ipv4Addr], right: &[Ipv4Addr]) {
        for (side, others) in [(left, right), (right, left)] {
            let others = others.iter().map(Ipv4Addr::to_string).collect::<Vec<_>>().join(",");
            for ip in side {
                self.plug(*ip);
                self.sh(&format!(
                    "nsenter --net={ip} nft 'add table ip cut;
                     add chain ip cut in {{ type filter hook input priority 0; }};
                     add rule ip cut in ip saddr {{ {others} }} drop'"
                ));
            }
        }
    }

    pub fn heal(&self) {
        for ip in &self.addresses {
            self.sh(&format!("nsenter --net={ip} nft flush ruleset"));
        }
    }

    /// The thread may run another test, and the janitor cannot remove a mount point.
    pub fn unmount(&self) {
        let script = format!(
            "umount -l /etc/hosts /etc/resolv.conf
             cut -d ' ' -f 5 /proc/self/mountinfo | grep -F {}/ | xargs -r umount -l",
            self.dir.parent().unwrap().display()
        );
        let _ = Command::new("sh").args(["-c", &script]).output();
    }

    /// An address outlives its pod, so that another pod can take it.
    fn plug(&mut self, ip: Ipv4Addr) {
        if self.addresses.insert(ip) {
            let port = format!("pod{}", ip.octets()[3]);
            self.sh(&format!(
                ": > {ip}
                 unshare --net={ip} true
                 ip link add name {port} master lab up type veth peer name eth0 netns \"$PWD/{ip}\"
                 nsenter --net={ip} sh -ec 'ip link set lo up; ip address add {ip}/24 dev eth0
                   ip link set eth0 up'"
            ));
        }
    }

    /// A bind mount pins the inode, so the file is overwritten: in one write and at one size, so
    /// that no reader finds it empty.
    fn write_hosts(&self) {
        let mut text = String::from("127.0.0.1 localhost\n::1 localhost\n");
        for (name, ip) in self.names.iter().flat_map(|(name, ips)| repeat(name).zip(ips)) {
            text += &format!("{ip} {name} {}\n", name.split('.').next().unwrap_or(name));
        }
        let mut bytes = text.into_bytes();
        bytes.resize(HOSTS_BYTES.max(bytes.len()), b'\n');
        let mut file = File::options().write(true).open(self.dir.join("hosts")).unwrap();
        file.write_all(&bytes).unwrap();
    }

    fn sh(&self, script: &str) {
        let run = Command::new("sh").args(["-ec", script]).current_dir(&self.dir).output().unwrap();
        assert!(run.status.success(), "{script}\n{}", String::from_utf8_lossy(&run.stderr));
    }
}
