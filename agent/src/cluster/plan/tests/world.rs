//! A model of the servers: their bus, their replication and their elections.
//!
//! It keeps the faults of the real ones. Replication checks no ID, and a node that has lost its
//! address is never found failed.

use std::time::Duration;

use super::node::{Table, place_of, put_at};
use crate::cluster::model::Server;
use crate::cluster::plan::{Election, Step};
use crate::model::address::{Endpoint, Host};
use crate::model::cluster::{NodeId, Place, SlotSet};
use crate::model::settings::Member;
use crate::model::state::cluster::ClusterState;
use crate::model::time::Timestamp;

/// The first `writes` writes to one shard. None is an empty server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Data {
    pub shard: usize,
    pub writes: u64,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub member: Member,
    pub shard: usize,
    pub place: Place,
    pub table: Option<Table>,
    /// In memory and in the AOF alike.
    pub data: Data,
    pub persisted: ClusterState,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Gone,
    Gated { since: Timestamp },
    Running(Run),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub history: u64,
    pub follows: Option<Place>,
    pub link_up: bool,
    pub has_synced: bool,
}

#[derive(Clone, Debug)]
pub struct World {
    pub pods: Vec<Pod>,
    /// How many writes each shard has acknowledged.
    pub acknowledged: Vec<u64>,
    pub now: Timestamp,
    serial: u64,
}

impl Pod {
    pub fn run(&self) -> Option<(&Run, &Table)> {
        match &self.phase {
            Phase::Running(run) => Some((run, self.table.as_ref()?)),
            _ => None,
        }
    }

    pub fn server(&self) -> Option<Server> {
        let (run, table) = self.run()?;
        let nodes = table.view();
        Some(Server {
            via: self.member.endpoint.clone(),
            place: Some(self.place),
            version: None,
            run_id: "never admitted".into(),
            cluster_ok: nodes.assigned() == SlotSet::all(),
            current_epoch: table.current_epoch,
            node_timeout: Duration::from_secs(5),
            ban: Duration::from_secs(60),
            has_stood: false,
            has_seen_a_failure: false,
            keys: self.data.writes,
            used_memory: 0,
            maxmemory: 0,
            replication_id: run.history.to_string(),
            offset: if run.has_synced || nodes.me().flags.primary { self.data.writes } else { 0 },
            follows: run.follows.map(Place::endpoint),
            link_up: run.link_up,
            has_synced: run.has_synced,
            whole: true,
            in_full_sync: false,
            fork: None,
            nodes,
        })
    }
}

impl World {
    pub fn new(shards: usize, pods_per_shard: usize) -> Self {
        let now = Timestamp::from_seconds(1_000_000);
        let mut world = Self { pods: Vec::new(), acknowledged: vec![0; shards], now, serial: 0 };
        for index in 0..shards * pods_per_shard {
            let shard = index / pods_per_shard;
            let endpoint = Endpoint::new(Host::Name(format!("pod-{index}")), 6379);
            let member = Member { shard: Some(format!("s{shard}")), endpoint, http_port: 9121 };
            let (place, persisted) = (world.new_place(), ClusterState::default());
            let data = Data::default();
            world.pods.push(Pod {
                member,
                shard,
                place,
                table: None,
                data,
                persisted,
                phase: Phase::Gone,
            });
        }
        world
    }

    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn new_id(&mut self) -> NodeId {
        // Scattered, so that the order of IDs is not the order of starts.
        format!("{:016x}{:024}", self.serial().wrapping_mul(0x9e37_79b9_7f4a_7c15), 0)
            .parse()
            .unwrap()
    }

    pub fn new_place(&mut self) -> Place {
        let [.., high, low] = self.serial().to_be_bytes();
        Place { ip: [127, 0, high, low].into(), port: 6379, bus_port: 16379 }
    }

    pub fn running(&self, id: NodeId) -> Option<usize> {
        self.pods.iter().position(|pod| pod.run().is_some_and(|(_, table)| table.id == id))
    }

    fn listening_at(&self, place: Option<Place>) -> Option<usize> {
        self.pods.iter().position(|pod| Some(pod.place) == place && pod.run().is_some())
    }

    fn table(&mut self, pod: usize) -> &mut Table {
        self.pods[pod].table.as_mut().unwrap()
    }

    pub fn stop(&mut self, pod: usize) {
        let place = self.pods[pod].place;
        self.pods[pod].phase = Phase::Gone;
        for other in &mut self.pods {
            if let Phase::Running(run) = &mut other.phase {
                run.link_up &= run.follows != Some(place);
            }
        }
    }

    /// The node pings everyone that it knows, at the address that it has.
    pub fn ping(&mut self, pod: usize) {
        let Some((_, table)) = self.pods[pod].run() else { return };
        for node in table.view().others() {
            let found = self.listening_at(place_of(node));
            let is_it = found.is_some() && found == self.running(node.id);
            let Some(entry) = self.table(pod).nodes.get_mut(&node.id) else { continue };
            entry.connected = is_it;
            match found {
                Some(other) if is_it => self.exchange(pod, other),
                Some(_) => put_at(entry, None),
                None => {}
            }
        }
    }

    fn exchange(&mut self, a: usize, b: usize) {
        for (from, to) in [(a, b), (b, a)] {
            let sender = self.table(from).clone();
            self.table(to).hear(&sender);
            self.repoint(to);
        }
    }

    /// Replication follows the table, but keeps its last address when the table has none.
    fn repoint(&mut self, pod: usize) {
        let (serial, Pod { table: Some(table), phase: Phase::Running(run), .. }) =
            (self.serial(), &mut self.pods[pod])
        else {
            return;
        };
        let follows =
            table.primary().and_then(place_of).or(run.follows).filter(|_| table.me().flags.replica);
        if follows != run.follows {
            let history = if follows.is_none() { serial } else { run.history };
            *run = Run {
                follows,
                history,
                link_up: false,
                has_synced: run.has_synced && follows.is_some(),
            };
        }
    }

    /// A replica copies whoever listens at its primary's address.
    pub fn replicate(&mut self, pod: usize) {
        self.repoint(pod);
        let Some((own, _)) = self.pods[pod].run() else { return };
        let Some(source) = self.listening_at(own.follows).map(|source| &self.pods[source]) else {
            return;
        };
        let Some((theirs, table)) = source.run() else { return };
        let held = source.persisted.borrowed.syncs_held && theirs.history != own.history;
        if !held && (table.me().flags.primary || theirs.link_up) {
            let run =
                Run { history: theirs.history, link_up: true, has_synced: true, ..own.clone() };
            (self.pods[pod].data, self.pods[pod].phase) = (source.data, Phase::Running(run));
        }
    }

    /// The election that Redis starts by itself, under the laxest settings.
    pub fn time_out(&mut self, pod: usize) {
        let Some(primary) = self.pods[pod].run().and_then(|(_, table)| table.primary()) else {
            return;
        };
        let is_failed = self.running(primary.id).is_none() && !primary.flags.no_address;
        if is_failed && !self.pods[pod].persisted.borrowed.election_barred {
            self.elect(pod, Election::Force);
        }
    }

    fn elect(&mut self, pod: usize, how: Election) {
        let table = self.table(pod).clone();
        let Some(primary) = table.primary().filter(|primary| primary.serves_slots()) else {
            return;
        };
        let owners: Vec<_> = table.nodes.values().filter(|node| node.serves_slots()).collect();
        let reached = owners.iter().filter_map(|o| {
            self.running(o.id).filter(|v| Some(*v) == self.listening_at(place_of(o)))
        });
        let grants = |voter: &usize| {
            let theirs = self.pods[*voter].table.as_ref().unwrap();
            let mut newer = theirs.nodes.values().filter(|node| node.epoch > primary.epoch);
            theirs.me().serves_slots()
                && theirs.current_epoch <= table.current_epoch
                && theirs.nodes.get(&table.id).is_some_and(|node| node.primary == Some(primary.id))
                && newer.all(|node| node.slots.intersection(&primary.slots).is_empty())
        };
        if how == Election::Takeover || reached.filter(grants).count() > owners.len() / 2 {
            self.table(pod).win(&primary.slots);
            self.repoint(pod);
            self.ping(pod);
        }
    }

    /// Does as the server would, which includes refusing, and includes flushing a replica.
    pub fn obey(&mut self, pod: usize, step: &Step) {
        let Some((_, table)) = self.pods[pod].run() else { return };
        let (id, alone, has_keys) =
            (table.id, table.nodes.len() == 1, self.pods[pod].data.writes > 0);
        match step {
            Step::Claim { epoch, add, release } => {
                let table = self.table(pod);
                if alone && table.me().epoch == 0 {
                    (table.me_mut().epoch, table.current_epoch) = (*epoch, *epoch);
                }
                table.me_mut().slots = table.me().slots.difference(release).union(add);
            }
            Step::Seize(slots) => self.table(pod).win(slots),
            Step::Meet { places, .. } => {
                for place in places {
                    let Some(other) = self.listening_at(Some(*place)).filter(|o| *o != pod) else {
                        continue;
                    };
                    let (other_id, own_place) = (self.table(other).id, self.pods[pod].place);
                    self.table(pod).add(other_id, Some(*place));
                    self.table(other).add(id, Some(own_place));
                    self.exchange(pod, other);
                }
            }
            Step::Follow(primary) => {
                let is_free =
                    table.me().flags.replica || (table.me().slots.is_empty() && !has_keys);
                if is_free && table.nodes.get(primary).is_some_and(|node| node.flags.primary) {
                    self.table(pod).set_role(id, Some(*primary));
                }
            }
            Step::Forget { ghost, on } => {
                for other in on.iter().filter_map(|id| self.running(*id)).collect::<Vec<_>>() {
                    let table = self.table(other);
                    if table.me().primary != Some(*ghost) && table.nodes.remove(ghost).is_some() {
                        table.banned.insert(*ghost);
                        table
                            .nodes
                            .values_mut()
                            .for_each(|n| n.primary = n.primary.filter(|p| p != ghost));
                    }
                }
            }
            Step::Reset { hard } => {
                assert!(
                    !has_keys && table.me().slots.is_empty(),
                    "reset of a node that is not empty"
                );
                let id = if *hard { self.new_id() } else { id };
                self.pods[pod].table = Some(Table::new(id, self.pods[pod].place));
            }
            Step::Elect(how) => self.elect(pod, *how),
        }
        self.repoint(pod);
    }

    /// A write that reaches every running member of the shard, or is not made.
    pub fn write(&mut self, shard: usize) {
        let members = || self.pods.iter().filter(|pod| pod.shard == shard).filter_map(Pod::run);
        let Some((_, primary)) = members().find(|(_, table)| table.me().serves_slots()) else {
            return;
        };
        let mut running = self.pods.iter().filter_map(Pod::run);
        let agreed =
            running.all(|(_, t)| t.nodes.get(&primary.id).is_some_and(|n| n.serves_slots()));
        let in_step = |(run, table): (&Run, &Table)| {
            table.id == primary.id || (run.link_up && table.me().primary == Some(primary.id))
        };
        let owners = || primary.nodes.values().filter(|node| node.serves_slots());
        let serving = primary.view().assigned() == SlotSet::all()
            && owners().all(|o| self.running(o.id).is_some());
        if agreed && serving && members().all(in_step) {
            self.acknowledged[shard] += 1;
            for pod in self.pods.iter_mut().filter(|pod| pod.shard == shard && pod.run().is_some())
            {
                pod.data = Data { shard, writes: pod.data.writes + 1 };
            }
        }
    }
}
