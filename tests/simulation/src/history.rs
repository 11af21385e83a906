//! One history: a setup and its events. It is made from a seed, played, and shrunk if it fails.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use redis_agent::internals::model::state::lease::{Follower, LeaseRecord};
use redis_agent::internals::model::{Cause, Problem, Request, Topology};
use redis_agent::internals::pod::drive::wait_until;
use redis_agent::internals::store::clock;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use crate::agent::Agent;
use crate::faults::Event;
use crate::operator::{self, Habits};
use crate::promises::Writes;
use crate::world::network::Faults;
use crate::world::{Pod, Setup, TICK, Time, World};

const WRITE_PERIOD: Time = 1000;
/// Sentinel waits twice `failover-timeout` after a failed attempt, and a ban lasts a minute.
const FAILOVER_WITHIN: Time = 150_000;
const RECOVERY_WITHIN: Time = 300_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Standalone,
    Replication,
    Sentinel,
    Lease,
    Cluster,
    /// Large enough for a founder and for partial surveys.
    LargeCluster,
    OperatorReplication,
    OperatorCluster,
}

#[derive(Clone, Debug)]
pub struct History {
    seed: u64,
    setup: Setup,
    /// The events begin with the first start, and not once the group has formed.
    begins_at_once: bool,
    events: Vec<Event>,
}

/// A world with running pods, whose time passes only when it is told to.
pub struct Run(pub Rc<RefCell<World>>);

impl History {
    pub fn new(layout: Layout, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (topology, shards, members, sentinels) = match layout {
            Layout::Standalone => (Topology::Standalone, 1, 1, 0),
            Layout::Replication | Layout::Lease => (Topology::Replication, 1, rng.usize(2..4), 0),
            Layout::Sentinel => (Topology::Replication, 1, rng.usize(2..4), 3),
            Layout::Cluster => (Topology::Cluster, 3, if rng.u8(..8) == 0 { 3 } else { 2 }, 0),
            Layout::LargeCluster => (Topology::Cluster, 7, 2, 0),
            Layout::OperatorReplication => {
                (Topology::Replication, 1, rng.usize(2..4), 3 * rng.usize(..2))
            }
            Layout::OperatorCluster => (Topology::Cluster, 3, 2, 0),
        };
        let is_operated = matches!(layout, Layout::OperatorReplication | Layout::OperatorCluster);
        let operator = is_operated.then(|| Habits {
            is_ordered: rng.u8(..3) > 0,
            dns_ttl: [1000, 5000, 30_000][rng.usize(..3)],
        });
        let setup = Setup {
            topology,
            shards,
            members,
            sentinels,
            has_lease: layout == Layout::Lease,
            append_only: rng.u8(..3) > 0 || is_operated,
            flushes_first: rng.bool(),
            sync_time: [200, 2000, 8000][rng.usize(..3)],
            load_time: [0, 0, 1000, 8000][rng.usize(..4)],
            operator,
        };
        Self {
            seed,
            setup,
            begins_at_once: rng.u8(..10) == 0 && !is_operated,
            events: crate::faults::events(&mut rng, setup),
        }
    }

    /// The first broken promise, if any.
    pub fn violation(&self) -> Option<String> {
        self.play(false).0
    }

    /// Drops events for as long as some promise is still broken, and tells the story that is left.
    pub fn shrink(mut self) -> String {
        while let Some(shorter) = (0..self.events.len())
            .rev()
            .map(|at| self.without(at))
            .find(|it| it.violation().is_some())
        {
            self = shorter;
        }
        let (violation, log) = self.play(true);
        format!("{}\n{:?}\n{}", violation.unwrap(), self.setup, log.join("\n"))
    }

    fn without(&self, at: usize) -> Self {
        let mut shorter = self.clone();
        let dropped = shorter.events.remove(at);
        shorter.events.get_mut(at).into_iter().for_each(|next| next.after += dropped.after);
        shorter
    }

    pub fn play(&self, keeps_log: bool) -> (Option<String>, Vec<String>) {
        simulate(self.setup, self.seed, async |run| {
            if !self.begins_at_once {
                run.form().await;
            }
            run.0.borrow_mut().log = keeps_log.then(Vec::new);
            let mut playing = Vec::new();
            for event in &self.events {
                sleep(Duration::from_millis(event.after)).await;
                playing.push(spawn_local(event.play(run.0.clone())));
            }
            run.until(120_000, |_| playing.iter().all(JoinHandle::is_finished)).await;
            sleep(Duration::from_secs(2)).await;
            run.fail_over().await;
            run.recover(self.begins_at_once).await;
            let mut world = run.0.borrow_mut();
            (world.ledger.violation.take(), world.log.take().unwrap_or_default())
        })
    }
}

/// Starts every pod, the servers' own work and the writer, and runs `script` beside them.
pub fn simulate<T>(setup: Setup, seed: u64, script: impl AsyncFnOnce(&Run) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let tasks = tokio::task::LocalSet::new();
    let result = tasks.block_on(&runtime, async {
        let run = Run(Rc::new(RefCell::new(World::new(setup, seed))));
        run.start_all();
        setup.operator.map(|habits| spawn_local(operator::run(run.0.clone(), habits)));
        let world = run.0.clone();
        let ticks = spawn_local(async move {
            for tick in 1.. {
                sleep(Duration::from_millis(TICK)).await;
                let mut world = world.borrow_mut();
                world.tick();
                if tick % (WRITE_PERIOD / TICK) == 0 {
                    world.write_everywhere();
                }
                world.check_promises();
            }
        });
        let result = script(&run).await;
        assert!(!ticks.is_finished(), "the model has panicked");
        result
    });
    assert!(!PANICKED.take(), "a task has panicked with seed {seed}");
    result
}

thread_local! {
    /// The runtime swallows the panic of a task, so the panic hook notes it here.
    pub static PANICKED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

impl Run {
    pub fn agent(&self, pod: usize) -> Agent {
        Agent::new(&self.0, pod)
    }

    fn start_all(&self) {
        let count = self.0.borrow().pods.len();
        (0..count).for_each(|pod| self.agent(pod).start());
    }

    /// False if the time runs out first. A broken promise ends the wait too.
    pub async fn until(&self, limit: Time, condition: impl Fn(&World) -> bool) -> bool {
        let is_over =
            async || self.0.borrow().ledger.violation.is_some() || condition(&self.0.borrow());
        wait_until(clock::instant() + Duration::from_millis(limit), Duration::from_secs(1), is_over)
            .await
    }

    /// Waits for a whole group in which every member has some writes.
    pub async fn form(&self) {
        let has_formed = self
            .until(RECOVERY_WITHIN, |it| {
                is_settled(it) && it.ledger.shards.iter().all(|it| it.acknowledged > 1)
            })
            .await;
        if !has_formed {
            self.give_up("the group did not form");
        }
    }

    /// Once the network is whole, Sentinel replaces a crashed primary without the pods that are down.
    async fn fail_over(&self) {
        self.0.borrow_mut().note(0, || "=== the network and all frozen servers recover".into());
        for pod in &mut self.0.borrow_mut().pods {
            pod.faults = Faults { clock_offset: pod.faults.clock_offset, ..Faults::default() };
        }
        let api = |world: &mut World| (world.api.is_down, world.api.loses_answers) = (false, false);
        api(&mut self.0.borrow_mut());
        // The survivors get time to elect, and to take writes.
        self.until(12_000, |world| world.data_pods().all(|pod| world.server(pod).is_some())).await;
        if !self.until(FAILOVER_WITHIN, |world| !is_owed_a_failover(world)).await {
            self.give_up("a replica with a whole copy was never elected");
        }
    }

    async fn recover(&self, is_new: bool) {
        self.0.borrow_mut().note(0, || "=== everything is started".into());
        for round in 0..RECOVERY_WITHIN / 10_000 {
            self.start_all();
            if self.until(10_000, is_settled).await {
                return self.0.borrow_mut().check_nothing_was_lost();
            }
            let causes = self.0.borrow().causes();
            causes.iter().for_each(|(pod, problem)| self.follow_advice(*pod, problem));
            // A ban after a `leave` lasts a minute.
            if round > 6
                && causes.iter().any(|(_, it)| needs_a_person(&self.0.borrow(), &it.cause, is_new))
            {
                return;
            }
        }
        self.give_up("the group did not recover");
    }

    /// Does what the problem says, where that loses nothing.
    fn follow_advice(&self, pod: usize, problem: &Problem) {
        match problem.cause {
            Cause::Left => self.agent(pod).request(Request::Join { member: None, peers: None }),
            _ if problem.cure.contains("podManagementPolicy: Parallel") => {
                self.0.borrow_mut().setup.operator.iter_mut().for_each(|it| it.is_ordered = false)
            }
            Cause::NewestCopyUnreadable => {
                let mut world = self.0.borrow_mut();
                let is_emptied = |it: &usize| {
                    world.server(*it).is_some() && !world.info(*it).holds_whole_copy(true)
                };
                world
                    .data_pods()
                    .filter(is_emptied)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|it| world.crash(it));
            }
            _ => {}
        }
    }

    fn give_up(&self, what: &str) {
        let mut world = self.0.borrow_mut();
        let why =
            (0..world.setup.shards).find_map(|shard| world.unsettled(shard)).unwrap_or_default();
        let causes = world.causes();
        causes.iter().for_each(|(pod, problem)| {
            world.note(*pod, || format!("reports {}: {}", problem.cause, problem.detail))
        });
        let causes: BTreeSet<_> =
            causes.iter().map(|(_, problem)| problem.cause.as_str()).collect();
        world.ledger.violate(format!("{what} {causes:?}: {why}"));
    }
}

/// The waits that the manual leaves to a person, each only after the faults that can lead to it.
fn needs_a_person(world: &World, cause: &Cause, is_new: bool) -> bool {
    let any = |test: fn(&Writes) -> bool| world.ledger.shards.iter().any(test);
    match cause {
        Cause::ShardLost | Cause::NoMajority => any(|it| it.has_lost_a_copy),
        // A node that had left has copied the empty successor of its primary.
        Cause::PrimaryAway => {
            any(|it| it.has_lost_a_copy)
                && world
                    .pods
                    .iter()
                    .any(|it| it.volume.state.cluster.departures != Default::default())
        }
        // A member that has left holds keys that the group may lack, so `join` refuses it.
        Cause::Left | Cause::StrayKeys => any(|it| it.has_failed),
        // Under an operator, a first pod with a new volume cannot know that the others have data.
        Cause::EmptyPrimary | Cause::UnrelatedPrimary | Cause::UnrelatedData
            if world.setup.operator.is_some() =>
        {
            any(|it| it.has_lost_a_copy)
        }
        // A restored Lease chose a member that had lost its volume, while the others were away.
        Cause::UnrelatedPrimary if world.ledger.was_lease_restored => any(|it| it.has_lost_a_copy),
        // The first primary crashed before it had recorded the id that it shares with its replicas.
        Cause::UnrelatedPrimary => is_new && any(|it| it.has_failed),
        _ => false,
    }
}

pub fn is_settled(world: &World) -> bool {
    (0..world.setup.shards).all(|shard| world.unsettled(shard).is_none())
}

/// Whether all Sentinels find their primary dead, and know a running replica that was linked to it.
/// Under a Lease: whether its holder is dead, and all its followers run with whole copies.
fn is_owed_a_failover(world: &World) -> bool {
    let is_running = |pod: usize| world.server(pod).is_some() && world.pods[pod].sidecar.is_some();
    if let Some(record) = &world.api.lease.record {
        let pod_of =
            |member| world.pods.iter().position(|it| it.member.endpoint == member).unwrap();
        let is_whole = |it: &Follower| {
            let pod = pod_of(it.member.clone());
            is_running(pod)
                && world.info(pod).holds_whole_copy(false)
                && !world.pods[pod].volume.state.replication.has_left(&it.member)
        };
        let is_latest = |pod: &Pod| {
            let copy = pod.volume.state.replication.lease.iter().flat_map(|it| &it.record);
            copy.map(LeaseRecord::rank).all(|rank| rank <= record.rank())
        };
        return record.protected
            && world.pods.iter().all(is_latest)
            && world.pods[pod_of(record.primary.clone())].container.is_empty()
            && record.followers.iter().all(is_whole);
    }
    let is_candidate = |pod: usize| {
        let (Some(server), Pod { member, volume, .. }) = (world.server(pod), &world.pods[pod])
        else {
            return false;
        };
        let watches = |sentinel: usize| {
            let monitor = world
                .sentinel_answer(sentinel)
                .monitor()
                .cloned()
                .filter(|it| !it.held && it.voters() == 3);
            is_running(sentinel)
                && monitor.is_some_and(|it| {
                    Some(&it.primary) == server.upstream.as_ref()
                        && it.replica(&member.endpoint).is_some()
                })
        };
        is_running(pod)
            && server.has_place
            && server.down_since.is_some()
            && !volume.state.replication.has_left(&member.endpoint)
            && (world.data_pods().end..world.pods.len()).all(watches)
    };
    let others_are_down = |pod: usize| {
        world.data_pods().all(|other| other == pod || world.pods[other].container.is_empty())
    };
    world.setup.sentinels > 0
        && world.setup.operator.is_none()
        && world.data_pods().any(|pod| is_candidate(pod) && others_are_down(pod))
}
