//! The model of everything around the agent: pods, volumes, servers, Sentinels and the network.

pub mod bus;
pub mod lease;
pub mod network;
pub mod sentinel;
pub mod server;
pub mod table;

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use redis_agent::internals::model::data_files::DataFiles;
use redis_agent::internals::model::state::State;
use redis_agent::internals::model::status::peers_digest;
use redis_agent::internals::model::{
    ActionRecord, Endpoint, Group, Host, LaunchRecord, LeaseSettings, Member, RoleAssessment,
    Settings, Timestamp, Topology,
};
use redis_agent::internals::pod::progress::Progress;
use redis_agent::internals::store::clock;
use tokio::task::AbortHandle;

use self::sentinel::Watch;
use crate::operator::{Habits, PodStatus};
use crate::promises::Ledger;
use crate::world::network::Faults;
use crate::world::server::Server;

/// Milliseconds of simulated time.
pub type Time = u64;

pub const TICK: Time = 200;

/// The installation that a history runs on.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub topology: Topology,
    pub shards: usize,
    /// In each shard.
    pub members: usize,
    pub sentinels: usize,
    pub has_lease: bool,
    /// Without it, a volume holds the latest snapshot.
    pub append_only: bool,
    /// A replica drops its keys when a full sync begins, as with `repl-diskless-load flushdb`.
    pub flushes_first: bool,
    pub sync_time: Time,
    pub load_time: Time,
    pub operator: Option<Habits>,
}

/// Some writes to one shard, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Data {
    pub shard: usize,
    pub writes: u128,
}

#[derive(Default)]
pub struct Volume {
    pub state: Arc<State>,
    pub data: Data,
    pub files: DataFiles,
    pub set_aside: Vec<Data>,
    pub nodes_file: Option<String>,
    pub monitor: Option<Watch>,
    pub sentinel_epoch: u64,
}

/// What ends with the pod, and outlives each of its containers.
#[derive(Default)]
pub struct RunDir {
    pub launch: Option<LaunchRecord>,
    pub draining: bool,
    pub action_lock: Rc<()>,
}

pub struct Sidecar {
    pub tasks: Vec<AbortHandle>,
    pub assessment: RoleAssessment,
    pub assessed_at: Time,
    pub synced_run: String,
    pub action: Option<(ActionRecord, Progress)>,
    pub wake: Rc<tokio::sync::Notify>,
    /// For the loop of the Lease, or the reconciler of a cluster.
    pub nudge: Rc<tokio::sync::Notify>,
    /// The Sentinels that it has a connection to, by address, each with its run id.
    pub links: Vec<(Endpoint, String)>,
}

pub struct Pod {
    pub member: Member,
    pub shard: usize,
    pub is_sentinel: bool,
    pub ip: IpAddr,
    pub settings: Rc<Settings>,
    pub volume: Volume,
    /// `None` while the pod is deleted.
    pub run_dir: Option<RunDir>,
    /// `launch`, and a `drain` hook, which runs in the same container.
    pub container: Vec<AbortHandle>,
    pub server: Option<Server>,
    pub sidecar: Option<Sidecar>,
    pub was_primary: bool,
    /// Since when it has been a primary that is cut off from all others, with a working sidecar.
    pub isolated_since: Option<Time>,
    pub faults: Faults,
    /// How many requests its agent has sent to other pods.
    pub messages: u64,
    pub status: PodStatus,
}

pub struct World {
    pub setup: Setup,
    pub pods: Vec<Pod>,
    pub rng: Rng,
    pub began: Instant,
    pub ledger: Ledger,
    pub api: lease::ApiServer,
    /// Of `peers`, which is the same in every pod.
    pub digest: String,
    /// Only a replay keeps one.
    pub log: Option<Vec<String>>,
}

impl Data {
    pub fn of(self, shard: usize) -> u128 {
        if self.shard == shard { self.writes } else { 0 }
    }
}

impl World {
    pub fn new(setup: Setup, seed: u64) -> Self {
        let data = (0..setup.shards * setup.members).map(|index| {
            let shard = (setup.topology == Topology::Cluster)
                .then(|| format!("s{}", index / setup.members));
            Member {
                shard,
                endpoint: Endpoint::new(Host::Name(format!("m{index}")), 6379),
                http_port: 9121,
            }
        });
        let sentinels = (0..setup.sentinels).map(|index| Member {
            shard: None,
            endpoint: Endpoint::new(Host::Name(format!("s{index}")), 26379),
            http_port: 9121,
        });
        let (peers, sentinels): (Vec<_>, Vec<_>) = (data.collect(), sentinels.collect());
        let pod = |(index, member): (usize, &Member)| {
            let is_sentinel = index >= peers.len();
            let mut settings =
                Settings::defaults(if is_sentinel { Topology::Sentinel } else { setup.topology });
            let (name, me) = (Some("group".into()), Some(member.clone()));
            settings.group = Group {
                name,
                me,
                peers: peers.clone(),
                sentinels: sentinels.clone(),
                lease: setup.has_lease.then(|| LeaseSettings {
                    name: "group".into(),
                    down_after: LeaseSettings::DOWN_AFTER,
                }),
                ..settings.group
            };
            (settings.network.announce, settings.network.announce_ip) =
                (member.endpoint.clone(), None);
            Pod {
                member: member.clone(),
                shard: index / setup.members,
                is_sentinel,
                ip: std::net::Ipv4Addr::from(network::FIRST_IP + index as u32).into(),
                settings: settings.into(),
                volume: Volume::default(),
                run_dir: None,
                container: Vec::new(),
                server: None,
                sidecar: None,
                was_primary: false,
                isolated_since: None,
                faults: Faults::default(),
                messages: 0,
                status: PodStatus::default(),
            }
        };
        let pods = peers.iter().chain(&sentinels).enumerate().map(pod).collect();
        Self {
            setup,
            pods,
            rng: Rng::with_seed(seed),
            began: clock::instant(),
            ledger: Ledger::new(setup.shards),
            api: lease::ApiServer::default(),
            digest: peers_digest(&peers),
            log: None,
        }
    }

    pub fn now(&self) -> Time {
        (clock::instant() - self.began).as_millis() as Time
    }

    pub fn wall_clock(&self, pod: usize) -> Timestamp {
        Timestamp(
            (1_800_000_000_000 + self.now())
                .saturating_add_signed(self.pods[pod].faults.clock_offset),
        )
    }

    pub fn note(&mut self, pod: usize, what: impl FnOnce() -> String) {
        let line =
            |_| format!("{:7.2} s  {}  {}", self.now() as f64 / 1000.0, self.name(pod), what());
        let line = self.log.as_ref().map(line);
        self.log.iter_mut().for_each(|log| log.extend(line.clone()));
    }

    pub fn name(&self, pod: usize) -> String {
        match pod.checked_sub(self.data_pods().end) {
            Some(sentinel) => format!("s{sentinel}"),
            None => format!("m{pod}"),
        }
    }

    pub fn new_id(&mut self) -> String {
        format!("{:016x}{:024}", self.rng.u64(..), 1)
    }

    pub fn data_pods(&self) -> std::ops::Range<usize> {
        0..self.setup.shards * self.setup.members
    }

    pub fn shard(&self, shard: usize) -> std::ops::Range<usize> {
        shard * self.setup.members..(shard + 1) * self.setup.members
    }

    pub fn server(&self, pod: usize) -> Option<&Server> {
        self.pods[pod].server.as_ref()
    }

    /// For a server that is known to run.
    pub fn at(&mut self, pod: usize) -> &mut Server {
        self.pods[pod].server.as_mut().unwrap()
    }

    pub fn is_primary(&self, pod: usize) -> bool {
        self.server(pod).is_some_and(|server| match &server.bus {
            Some(bus) => bus.table.me().serves_slots(),
            None => server.upstream.is_none() && !self.pods[pod].is_sentinel,
        })
    }

    /// What every server does by itself.
    pub fn tick(&mut self) {
        for pod in 0..self.pods.len() {
            if self.server(pod).is_none() || self.pods[pod].faults.is_frozen() {
                continue;
            }
            if self.pods[pod].is_sentinel {
                self.sentinel_tick(pod);
            } else if self.at(pod).loading_until <= self.now() {
                self.bus_tick(pod);
                self.replication_tick(pod);
                if self.setup.has_lease {
                    self.count_acks(pod);
                }
                self.pods[pod].was_primary = self.is_primary(pod);
            }
        }
    }

    /// Ends the Redis container, and with it a gate or a drain.
    pub fn kill_server(&mut self, pod: usize) {
        let Pod { server, volume, container, faults, .. } = &mut self.pods[pod];
        container.drain(..).for_each(|task| task.abort());
        faults.server_frozen = false;
        if let Some(bus) = server.take().and_then(|server| server.bus) {
            volume.nodes_file = Some(bus.table.text());
        }
    }

    pub fn kill_sidecar(&mut self, pod: usize) {
        self.pods[pod]
            .sidecar
            .take()
            .into_iter()
            .flat_map(|it| it.tasks)
            .for_each(|task| task.abort());
    }

    pub fn delete_pod(&mut self, pod: usize) {
        self.kill_server(pod);
        self.kill_sidecar(pod);
        (self.pods[pod].run_dir, self.pods[pod].faults.pod_frozen) = (None, false);
        (self.pods[pod].status.is_ready, self.pods[pod].status.is_labelled) = (false, false);
    }
}
