//! The API server's Lease, and the server's fence and replication users.

use redis_agent::internals::model::state::lease::LeaseRecord;
use redis_agent::internals::replication::model::lease::{Lease, Login};

use crate::world::{TICK, Time, World};

/// The longest that a real server counts a silent replica, at a `min-replicas-max-lag` of 2.
const COUNTS_FOR: Time = 4000 - TICK;

#[derive(Default)]
pub struct ApiServer {
    pub lease: Lease,
    /// Every record that the Lease has held, oldest first.
    pub written: Vec<LeaseRecord>,
    pub is_down: bool,
    /// It carries a write out, and the answer does not arrive.
    pub loses_answers: bool,
    versions: u64,
}

impl ApiServer {
    pub fn put(&mut self, record: LeaseRecord) {
        self.versions += 1;
        self.written.push(record.clone());
        self.lease = Lease { version: Some(self.versions.to_string()), record: Some(record) };
    }
}

impl World {
    pub fn reaches_api(&self, pod: usize) -> bool {
        !self.api.is_down && !self.pods[pod].faults.lacks_api
    }

    pub fn may_log_in(&self, replica: usize, source: usize) -> bool {
        match self.server(replica).unwrap().login {
            Login::Shared => true,
            Login::Own => {
                self.server(source).unwrap().admitted.contains(&self.pods[replica].member.endpoint)
            }
            Login::Locked => false,
        }
    }

    /// Notes each replica's acknowledgement. A link that was closed behind a partition still counts.
    pub fn count_acks(&mut self, pod: usize) {
        let now = self.now();
        for other in self.data_pods() {
            let is_linked =
                self.attached(pod).any(|(it, server, _)| it == other && server.link_up());
            let is_hidden = self.pods[other].faults.blocked.contains(&pod);
            if is_linked && self.flows(other, pod) {
                self.at(pod).acked_at.insert(other, now);
            } else if !is_linked && !is_hidden {
                self.at(pod).acked_at.remove(&other);
            }
        }
    }

    pub fn is_fenced(&self, pod: usize) -> bool {
        let server = self.server(pod).unwrap();
        let good = server.acked_at.values().filter(|at| self.now() - **at < COUNTS_FOR);
        (good.count() as u64) < server.fence.min_replicas
    }
}
