//! The events of a history: planned changes and faults. They overlap freely.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use redis_agent::internals::model::{Request, Topology};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::agent::Agent;
use crate::world::{Setup, Time, Volume, World};

#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// Since the event before.
    pub after: Time,
    pub target: Target,
    pub kind: Kind,
    /// Without a length, it lasts until the faults stop.
    pub lasts: Option<Time>,
}

/// It is resolved when the event begins, so that a history keeps its sense as it shrinks.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Primary,
    Replica(usize),
    /// Any pod, also a Sentinel or a node of another shard.
    Any(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Switchover,
    Promote,
    LeaveAndJoin,
    /// The pod is drained and deleted, and comes back.
    Restart,
    /// The same for all data pods at once.
    RestartAll,
    Snapshot,
    CrashServer,
    KillSidecar,
    DeletePod,
    LoseVolume,
    LoseNodesFile,
    /// It comes back on the address of a deleted pod, or a new one, while DNS has the old.
    NewAddress,
    FreezeServer,
    FreezePod,
    CutOff,
    /// It cannot open connections to this pod.
    Block(usize),
    BreakLink {
        needs_full_sync: bool,
    },
    SlowAnswers,
    DnsFails,
    StepClock(i64),
    DieAfterSteps {
        steps: u32,
        whole_pod: bool,
    },
    /// It is cut off from the other pods and from the API server.
    Isolate,
    LoseApi,
    ApiDown,
    ApiLosesAnswers,
    DeleteLease,
    RestoreLease,
}

/// Each history draws on a few kinds only, which makes their rare combinations common.
pub fn events(rng: &mut Rng, Setup { topology, operator, has_lease, .. }: Setup) -> Vec<Event> {
    let mut kinds = vec![
        Kind::Switchover,
        Kind::Switchover,
        Kind::Promote,
        Kind::LeaveAndJoin,
        Kind::Restart,
        Kind::Restart,
        Kind::Snapshot,
        Kind::CrashServer,
        Kind::CrashServer,
        Kind::KillSidecar,
        Kind::DeletePod,
        Kind::LoseVolume,
        Kind::LoseNodesFile,
        Kind::NewAddress,
        Kind::FreezeServer,
        Kind::FreezePod,
        Kind::CutOff,
        Kind::Block(rng.usize(..9)),
        Kind::BreakLink { needs_full_sync: rng.bool() },
        Kind::SlowAnswers,
        Kind::DnsFails,
        Kind::StepClock(rng.i64(-3_600_000..3_600_000)),
        Kind::DieAfterSteps { steps: rng.u32(..6), whole_pod: rng.bool() },
    ];
    // A cluster's histories are slower, so fewer are played. These faults confuse who a node is.
    if topology == Topology::Cluster {
        kinds.extend([Kind::LoseVolume, Kind::DnsFails, Kind::NewAddress].repeat(2));
    }
    // There every new pod has a new address, and adding a cluster's nodes is up to the operator.
    if operator.is_some() {
        let is_new_node = |it: &Kind| {
            matches!(it, Kind::LoseVolume | Kind::LoseNodesFile) && topology == Topology::Cluster
        };
        kinds.retain(|it| !matches!(it, Kind::NewAddress | Kind::LeaveAndJoin) && !is_new_node(it));
        kinds.extend([Kind::Restart, Kind::RestartAll, Kind::RestartAll, Kind::DeletePod]);
    }
    if has_lease {
        kinds.extend([
            Kind::Isolate,
            Kind::Isolate,
            Kind::CutOff,
            Kind::KillSidecar,
            Kind::RestartAll,
        ]);
        kinds.extend([Kind::LoseApi, Kind::ApiDown, Kind::ApiLosesAnswers]);
        kinds.extend([Kind::DeleteLease, Kind::RestoreLease]);
    }
    let chosen: Vec<_> = (0..rng.usize(2..6)).map(|_| kinds[rng.usize(..kinds.len())]).collect();
    // Its pace and its share of lasting faults vary too.
    let (slowest, lasting) = (rng.usize(2..=3), [1, 3][rng.usize(..2)]);
    let span = |rng: &mut Rng| {
        let longest = [300, 3000, 15_000][rng.usize(..slowest)];
        rng.u64(..longest)
    };
    let count = rng.usize(3..10);
    let event = |_| Event {
        after: span(rng),
        target: [
            Target::Primary,
            Target::Primary,
            Target::Replica(rng.usize(..2)),
            Target::Replica(rng.usize(..2)),
            Target::Any(rng.usize(..9)),
        ][rng.usize(..5)],
        kind: chosen[rng.usize(..chosen.len())],
        lasts: (rng.u8(..5) >= lasting).then(|| 2 * span(rng)),
    };
    let mut events: Vec<_> = (0..count).map(event).collect();
    // Faults are seldom independent: one often strikes while another lasts, and hits the same pod.
    for at in (1..count).filter(|_| rng.bool()).collect::<Vec<_>>() {
        let (earlier, later) = (events[at - 1], &mut events[at]);
        later.target = if rng.bool() { earlier.target } else { later.target };
        later.after = later.after.min(3000);
        events[at - 1].lasts =
            earlier.lasts.map(|own| own + later.after + later.lasts.unwrap_or(10_000));
    }
    events
}

impl Event {
    pub async fn play(self, world: Rc<RefCell<World>>) {
        let me = world.borrow().resolve(self.target);
        let agent = Agent::new(&world, me);
        agent.world().note(me, || format!(">>> {:?}", self.kind));
        match self.kind {
            Kind::Switchover => {
                agent.request(Request::Switchover { to: None, expect_primary: None, peers: None })
            }
            Kind::Promote => agent.request(Request::Promote { accept_data_loss: false }),
            Kind::LeaveAndJoin => {
                agent.request(Request::Leave { member: None, shard: None, peers: None })
            }
            Kind::Restart => agent.drain_and_delete().await,
            Kind::RestartAll => {
                let agents: Vec<_> =
                    world.borrow().data_pods().map(|pod| Agent::new(&world, pod)).collect();
                let restart = |agent: Agent| {
                    spawn_local(async move {
                        agent.drain_and_delete().await;
                        agent.start();
                    })
                };
                for pod in agents.into_iter().map(restart).collect::<Vec<_>>() {
                    pod.await.unwrap();
                }
            }
            fault => agent.world().begin(me, fault),
        }
        let Some(length) = self.lasts else { return };
        sleep(Duration::from_millis(length)).await;
        if self.kind == Kind::LeaveAndJoin {
            agent.request(Request::Join { member: None, peers: None });
        }
        if agent.world().end(me, self.kind) {
            agent.start();
        }
    }
}

impl World {
    /// The primary is that of the first shard, or the pod that last was.
    fn resolve(&self, target: Target) -> usize {
        let primary = self
            .shard(0)
            .max_by_key(|pod| (self.is_primary(*pod), self.pods[*pod].was_primary))
            .unwrap();
        match target {
            Target::Primary => primary,
            Target::Replica(number) => {
                (primary + 1 + number % (self.setup.members - 1).max(1)) % self.setup.members
            }
            Target::Any(number) => number % self.pods.len(),
        }
    }

    pub fn begin(&mut self, pod: usize, fault: Kind) {
        let (now, count) = (self.now(), self.pods.len());
        let (is_running, faults) = (self.server(pod).is_some(), &mut self.pods[pod].faults);
        match fault {
            Kind::FreezeServer => faults.server_frozen = is_running,
            Kind::FreezePod => faults.pod_frozen = is_running,
            Kind::Block(other) => {
                faults.blocked.extend(Some(other % count).filter(|it| *it != pod))
            }
            Kind::SlowAnswers => faults.delay = 200 + self.rng.u64(..2200),
            Kind::DnsFails => faults.dns_fails_after = Some(if self.rng.bool() { 2 } else { 3000 }),
            Kind::StepClock(by) => faults.clock_offset += by,
            Kind::DieAfterSteps { steps, whole_pod } => {
                faults.dies_after = Some((steps, whole_pod))
            }
            Kind::LoseApi => faults.lacks_api = true,
            Kind::ApiDown => self.api.is_down = true,
            Kind::ApiLosesAnswers => self.api.loses_answers = true,
            Kind::DeleteLease => self.api.lease = Default::default(),
            Kind::RestoreLease if !self.api.written.is_empty() => {
                let older = self.api.written[self.rng.usize(..self.api.written.len())].clone();
                self.ledger.was_lease_restored = true;
                self.api.put(older);
            }
            Kind::CutOff | Kind::Isolate => {
                faults.lacks_api |= fault == Kind::Isolate;
                for other in (0..count).filter(|other| *other != pod) {
                    self.pods[pod].faults.blocked.push(other);
                    self.pods[other].faults.blocked.push(pod);
                }
            }
            Kind::Snapshot
                if self.server(pod).is_some_and(|it| !it.emptied) && !self.setup.append_only =>
            {
                self.save(pod)
            }
            Kind::BreakLink { needs_full_sync } if is_running => {
                self.at(pod).drop_link(now);
                self.at(pod).overrun |= needs_full_sync && self.at(pod).upstream.is_some();
            }
            Kind::CrashServer => self.crash(pod),
            Kind::KillSidecar => self.kill_sidecar(pod),
            Kind::LoseVolume => {
                self.destroy(pod, |volume| *volume = Volume::default());
                self.kill_sidecar(pod);
            }
            Kind::LoseNodesFile => self.destroy(pod, |volume| volume.nodes_file = None),
            Kind::DeletePod | Kind::NewAddress => {
                self.crash(pod);
                self.delete_pod(pod);
            }
            _ => {}
        }
        if fault == Kind::NewAddress && !self.pods[pod].is_sentinel {
            let (old, new) = (self.pods[pod].ip, (self.rng.u32(..) | 1 << 31).to_be_bytes().into());
            let gone =
                self.data_pods().find(|other| *other != pod && self.pods[*other].run_dir.is_none());
            self.pods[pod].ip =
                gone.map_or(new, |other| mem::replace(&mut self.pods[other].ip, old));
            self.pods[pod].faults.stale_ip = Some(old);
        }
    }

    /// Returns whether the pod is started again.
    pub fn end(&mut self, pod: usize, fault: Kind) -> bool {
        let faults = &mut self.pods[pod].faults;
        match fault {
            Kind::FreezeServer => faults.server_frozen = false,
            Kind::FreezePod => faults.pod_frozen = false,
            Kind::SlowAnswers => faults.delay = 0,
            Kind::DnsFails => faults.dns_fails_after = None,
            Kind::Block(_) => faults.blocked.clear(),
            Kind::LoseApi => faults.lacks_api = false,
            Kind::ApiDown => self.api.is_down = false,
            Kind::ApiLosesAnswers => self.api.loses_answers = false,
            Kind::CutOff | Kind::Isolate => {
                faults.lacks_api &= fault != Kind::Isolate;
                faults.blocked.clear();
                self.pods.iter_mut().for_each(|other| other.faults.blocked.retain(|it| *it != pod));
            }
            Kind::Switchover
            | Kind::Promote
            | Kind::LeaveAndJoin
            | Kind::Snapshot
            | Kind::DeleteLease
            | Kind::RestoreLease
            | Kind::BreakLink { .. }
            | Kind::StepClock(_) => return false,
            _ => {
                self.note(pod, || "<<< is started".into());
                return true;
            }
        }
        self.note(pod, || format!("<<< {fault:?} ends"));
        false
    }
}
