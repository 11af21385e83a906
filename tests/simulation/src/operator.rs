//! What an operator and its StatefulSets do: pods start in order and on new addresses, Services name
//! only ready pods, and a second party sets the roles.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use redis_agent::internals::cluster::plan::Step;
use redis_agent::internals::model::cluster::SlotSet;
use redis_agent::internals::model::{
    Discovery, Endpoint, FaultKind, Group, Host, Settings, Topology,
};
use tokio::time::sleep;

use crate::agent::Agent;
use crate::world::sentinel::Watch;
use crate::world::{Time, World};

const PROBE_PERIOD: Time = 1000;
const UNREADY_AFTER: Time = 6000;
const RECONCILE_PERIOD: Time = 30_000;

#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// `OrderedReady`: a pod is created only once those before it are ready.
    pub is_ordered: bool,
    pub dns_ttl: Time,
}

/// What Kubernetes knows of a pod.
#[derive(Default)]
pub struct PodStatus {
    pub is_ready: bool,
    last_ready: Time,
    /// It has the label that the primary's Service selects.
    pub is_labelled: bool,
    /// It is to be created as soon as the order allows.
    pub is_pending: bool,
    /// Its address as DNS has it.
    in_dns: Option<IpAddr>,
}

/// The kubelet's probes, DNS, the StatefulSets and the operator's passes.
pub async fn run(world: Rc<RefCell<World>>, habits: Habits) {
    let (mut primary, phase) = (None, world.borrow_mut().rng.u64(..30) * PROBE_PERIOD);
    let count = world.borrow().pods.len();
    for now in (phase..).step_by(PROBE_PERIOD as usize) {
        sleep(Duration::from_millis(PROBE_PERIOD)).await;
        for pod in 0..count {
            world.borrow_mut().probe(pod, now % habits.dns_ttl == 0);
            if world.borrow().pods[pod].status.is_pending {
                Agent::new(&world, pod).start();
            }
        }
        let mut world = world.borrow_mut();
        match world.setup.topology {
            Topology::Cluster => world.form_cluster(),
            _ if now % RECONCILE_PERIOD == 0 => world.set_roles(&mut primary),
            _ => {}
        }
    }
}

impl World {
    /// A cluster's first members are in one StatefulSet, and its replicas in another.
    fn stateful_set(&self, pod: usize) -> (&'static str, usize) {
        match (pod.checked_sub(self.data_pods().end), self.setup.topology) {
            (Some(ordinal), _) => ("sentinel", ordinal),
            (None, Topology::Cluster) => {
                let set =
                    if pod.is_multiple_of(self.setup.members) { "leader" } else { "follower" };
                (set, self.pods[pod].shard)
            }
            (None, _) => ("redis", pod),
        }
    }

    fn names(&self, pod: usize) -> [Host; 2] {
        let (set, ordinal) = self.stateful_set(pod);
        [format!("{set}-{ordinal}.{set}-headless"), format!("{set}-headless")].map(Host::Name)
    }

    pub fn look_up(&self, name: &Host) -> Result<Vec<IpAddr>, FaultKind> {
        let named = (0..self.pods.len()).filter(|pod| self.names(*pod).contains(name));
        let found: Vec<_> = named.filter_map(|pod| self.pods[pod].status.in_dns).collect();
        if found.is_empty() { Err(FaultKind::NoSuchName) } else { Ok(found) }
    }

    /// Gives a deleted pod an address and its settings. False if it must wait for its turn.
    pub fn create(&mut self, pod: usize, habits: Habits) -> bool {
        let (set, ordinal) = self.stateful_set(pod);
        let blocks = |other: usize| {
            let (its_set, its_ordinal) = self.stateful_set(other);
            its_set == set && its_ordinal < ordinal && !self.pods[other].status.is_ready
        };
        self.pods[pod].status.is_pending = habits.is_ordered && (0..self.pods.len()).any(blocks);
        if self.pods[pod].status.is_pending {
            return false;
        }
        if !self.pods[pod].is_sentinel {
            let new = (self.rng.u32(..) | 1 << 31).to_be_bytes().into();
            let gone = self.data_pods().find(|it| *it != pod && self.pods[*it].run_dir.is_none());
            self.pods[pod].ip = match gone.filter(|_| self.rng.u8(..4) == 0) {
                Some(other) => std::mem::replace(&mut self.pods[other].ip, new),
                None => new,
            };
        }
        let services = |pods: std::ops::Range<usize>| -> Vec<_> {
            pods.map(|it| self.names(it)[1].clone()).collect()
        };
        let mut peer_services = services(0..self.setup.members.min(2));
        peer_services.dedup();
        let discovery = Discovery {
            peer_services,
            sentinel_service: services(self.data_pods().end..self.pods.len()).pop(),
            own_name: self.names(pod)[0].clone(),
        };
        let (ip, mut settings) = (self.pods[pod].ip, Settings::clone(&self.pods[pod].settings));
        settings.group = Group { discovery: Some(discovery), ..Group::default() };
        settings.network.announce = Endpoint::new(Host::Ip(ip), settings.network.port);
        settings.network.announce_ip = Some(ip);
        self.pods[pod].member.endpoint = settings.network.announce.clone();
        self.pods[pod].settings = settings.into();
        self.note(pod, || format!("is created on {ip}"));
        true
    }

    /// A first pod with a new volume that finds no other pod in DNS takes the group for a new one.
    pub fn excuse_a_blind_start(&mut self, pod: usize) {
        let is_new = self.is_primary(pod) && self.pods[pod].volume.data.writes == 0;
        let is_blind =
            self.data_pods().all(|it| it == pod || self.pods[it].status.in_dns.is_none());
        let writes = &mut self.ledger.shards[0];
        if self.setup.operator.is_some() && is_new && is_blind && writes.has_lost_a_copy {
            writes.replicated = 0;
        }
    }

    fn probe(&mut self, pod: usize, renews_dns: bool) {
        let (now, passes) = (self.now(), self.health(pod).is_some_and(|it| it.not_ready.is_none()));
        let is_ending = self.pods[pod].run_dir.as_ref().is_none_or(|it| it.draining);
        let (ip, is_running) = (self.pods[pod].ip, !self.pods[pod].container.is_empty());
        let status = &mut self.pods[pod].status;
        status.last_ready = if passes { now } else { status.last_ready };
        let may_stay = status.is_ready && is_running && now - status.last_ready < UNREADY_AFTER;
        status.is_ready = (passes || may_stay) && !is_ending;
        if renews_dns {
            status.in_dns = status.is_ready.then_some(ip);
        }
    }

    /// As the OpsTree operator: it sees only ready pods, and repoints them only if all are ready.
    fn set_roles(&mut self, known: &mut Option<usize>) {
        let is_seen = |pod: &usize| self.pods[*pod].status.is_ready && self.awake(*pod).is_ok();
        let seen: Vec<_> = self.data_pods().filter(is_seen).collect();
        let primaries: Vec<_> = seen.iter().copied().filter(|it| self.is_primary(*it)).collect();
        let with_replicas = primaries.iter().copied().find(|it| self.attached(*it).count() > 0);
        let (chosen, strays) = match primaries[..] {
            [only] => (Some(only), if with_replicas.is_none() { &seen[..] } else { &[] }),
            _ if primaries == seen => {
                (with_replicas.or(*known).or(seen.first().copied()), &seen[..])
            }
            _ => (with_replicas, &primaries[..]),
        };
        let Some(chosen) = chosen else { return *known = None };
        let (address, is_complete) =
            (self.pods[chosen].member.endpoint.clone(), seen.len() == self.setup.members);
        for pod in strays.iter().filter(|pod| is_complete && **pod != chosen) {
            self.note(*pod, || format!("is sent to m{chosen} by the operator"));
            self.replicate_from(*pod, Some(address.clone()));
        }
        for pod in seen {
            self.pods[pod].status.is_labelled = self.is_primary(pod);
        }
        let is_news = is_complete && known.replace(chosen) != Some(chosen);
        let now = self.now();
        for pod in self.data_pods().end..self.pods.len() {
            let is_awake = self.awake(pod).is_ok();
            let monitor = &mut self.pods[pod].volume.monitor;
            if is_awake && is_complete && (is_news || monitor.is_none()) {
                monitor.take_if(|it| *it.address() != address);
                monitor.get_or_insert_with(|| Watch::new(address.clone(), now)).forget(true, now);
                self.note(pod, || format!("is reset to m{chosen} by the operator"));
            }
        }
    }

    /// Once all pods are ready, as `redis-cli --cluster` would.
    fn form_cluster(&mut self) {
        let is_up = |pod: usize| self.pods[pod].status.is_ready && self.awake(pod).is_ok();
        if !self.data_pods().all(is_up) || self.bus(0).table.nodes.len() > 1 {
            return;
        }
        let places = self.data_pods().map(|pod| self.place(pod)).collect::<Vec<_>>();
        let (shards, members) = (self.setup.shards, self.setup.members);
        for shard in 0..shards {
            let (add, release) = (SlotSet::even_share(shard, shards), SlotSet::default());
            self.obey(shard * members, &Step::Claim { epoch: shard as u64 + 1, add, release })
                .unwrap();
        }
        for pod in self.data_pods() {
            self.obey(pod, &Step::Meet { places: places.clone(), epoch: None }).unwrap();
        }
        for pod in self.data_pods().filter(|pod| pod % members > 0) {
            let leader = self.bus(pod - pod % members).table.id;
            self.obey(pod, &Step::Follow(leader)).unwrap();
        }
    }
}
