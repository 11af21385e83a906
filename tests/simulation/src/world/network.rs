//! Names, addresses and the faults between pods.

use std::net::IpAddr;
use std::time::Duration;

use redis_agent::internals::model::{Endpoint, FaultKind, Host};

use crate::world::{Pod, Time, World};

/// What is wrong with one pod and its connections.
#[derive(Default)]
pub struct Faults {
    pub server_frozen: bool,
    pub pod_frozen: bool,
    /// The pods that it cannot open a connection to. They may still reach it.
    pub blocked: Vec<usize>,
    pub lacks_api: bool,
    /// Its answers are this old when they arrive.
    pub delay: Time,
    /// Its lookups fail, at once or by a timeout.
    pub dns_fails_after: Option<Time>,
    /// Its name still leads to this address.
    pub stale_ip: Option<IpAddr>,
    pub clock_offset: i64,
    /// After this many more steps of its agent, the sidecar dies, or with `true` the whole pod.
    pub dies_after: Option<(u32, bool)>,
}

pub const FIRST_IP: u32 = 0x0a00_0001;
pub const TIMEOUT: Duration = Duration::from_secs(3);

impl Faults {
    pub fn is_frozen(&self) -> bool {
        self.server_frozen || self.pod_frozen
    }
}

impl World {
    /// The pod that a connection from `from` arrives at.
    pub fn route(&self, from: usize, to: &Host) -> Result<usize, FaultKind> {
        let ip = match to {
            Host::Ip(ip) => *ip,
            Host::Name(_) if self.pods[from].faults.dns_fails_after.is_some() => {
                return Err(FaultKind::Unresolved("no DNS answer".into()));
            }
            Host::Name(name) => {
                let number = name.get(1..).and_then(|it| it.parse().ok());
                let pod = self.find(number, |pod| pod.member.endpoint.host == *to);
                let ip = pod
                    .map(|pod| &self.pods[pod])
                    .and_then(|pod| pod.faults.stale_ip.or(pod.run_dir.as_ref().map(|_| pod.ip)));
                ip.ok_or(FaultKind::NoSuchName)?
            }
        };
        let number = match ip {
            IpAddr::V4(ip) => ip.to_bits().checked_sub(FIRST_IP).map(|it| it as usize),
            IpAddr::V6(_) => None,
        };
        self.find(number, |pod| pod.ip == ip && pod.run_dir.is_some())
            .filter(|to| !self.pods[from].faults.blocked.contains(to))
            .ok_or(FaultKind::Silent(TIMEOUT))
    }

    /// Tries `likely` first, as a search would dominate the time of a large cluster.
    fn find(&self, likely: Option<usize>, is_it: impl Fn(&Pod) -> bool) -> Option<usize> {
        let likely = likely.filter(|it| self.pods.get(*it).is_some_and(&is_it));
        likely.or_else(|| self.pods.iter().position(is_it))
    }

    /// The server that answers `from` at this address.
    pub fn dial(&self, from: usize, to: &Endpoint) -> Result<usize, FaultKind> {
        let pod = self.route(from, &to.host)?;
        match self.server(pod) {
            Some(_) if to.port == self.pods[pod].member.endpoint.port => self.awake(pod),
            _ => Err(FaultKind::Closed),
        }
    }

    /// As `dial`, for a sidecar. Its open connections to the Sentinels outlast a failure of DNS.
    pub fn reach(&self, from: usize, to: &Endpoint) -> Result<usize, FaultKind> {
        let dialled = self.dial(from, to);
        let Err(FaultKind::Unresolved(_)) = dialled else { return dialled };
        let mut links = self.pods[from].sidecar.iter().flat_map(|it| &it.links);
        let run_id = links.find(|(address, _)| address == to).map(|(_, run_id)| run_id);
        let is_it = |pod: &usize| self.server(*pod).is_some_and(|it| Some(&it.run_id) == run_id);
        (0..self.pods.len()).find(is_it).filter(|pod| self.flows(from, *pod)).map_or(dialled, Ok)
    }

    pub fn keep_link(&mut self, from: usize, address: &Endpoint, to: usize) {
        let Some(server) = self.server(to).filter(|_| self.pods[to].is_sentinel) else { return };
        let link = (address.clone(), server.run_id.clone());
        if let Some(sidecar) = &mut self.pods[from].sidecar {
            sidecar.links.retain(|(known, _)| known != address);
            sidecar.links.push(link);
        }
    }

    pub fn awake(&self, pod: usize) -> Result<usize, FaultKind> {
        match self.server(pod) {
            None => Err(FaultKind::Closed),
            Some(_) if self.pods[pod].faults.is_frozen() => Err(FaultKind::Silent(TIMEOUT)),
            Some(_) => Ok(pod),
        }
    }

    /// Whether data flows on an open connection between two servers.
    pub fn flows(&self, from: usize, to: usize) -> bool {
        self.awake(from).is_ok()
            && self.awake(to).is_ok()
            && !self.pods[from].faults.blocked.contains(&to)
    }
}
