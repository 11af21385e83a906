//! The processes of one pod. Each is a thin loop around the agent's own code.

mod access;
mod steps;

use std::cell::{RefCell, RefMut};
use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis_agent::internals::cluster::plan::gate::machine::Starting;
use redis_agent::internals::health::plan::{Facts, Health, has_synced, judge};
use redis_agent::internals::launch::gate::BETWEEN_PASSES;
use redis_agent::internals::model::data_files::DataFiles;
use redis_agent::internals::model::status::sentinel::SentinelReport;
use redis_agent::internals::model::{
    ActionRecord, Authority, Backoff, Cause, Directive, Info, LaunchRecord, Outcome, Phase,
    PortState, Problem, ReconcileResult, Request, RoleAssessment, Schedule, ServerState, Settings,
    Snapshot, Topology, Verdict,
};
use redis_agent::internals::pod::access::PodAccess;
use redis_agent::internals::pod::drive::wait_until;
use redis_agent::internals::pod::progress::Progress;
use redis_agent::internals::sentinel::plan::Local;
use redis_agent::internals::sentinel::plan::reconciler::Own;
use redis_agent::internals::sidecar::plan::verdict::{self, Verdicts};
use redis_agent::internals::store::clock;
use redis_agent::internals::{cluster, replication, sentinel};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::world::{Pod, RunDir, Sidecar, World};

/// How often the health monitor looks at its server, at rest and just after a change.
const LOOKS: Schedule = Schedule::millis(100, 1.3, 1100);

/// One pod's view of the world.
#[derive(Clone)]
pub struct Agent {
    pub world: Rc<RefCell<World>>,
    pub me: usize,
    settings: Rc<Settings>,
    /// Only the sidecar lives long enough to keep connections.
    is_sidecar: bool,
}

impl Agent {
    pub fn new(world: &Rc<RefCell<World>>, me: usize) -> Self {
        let settings = world.borrow().pods[me].settings.clone();
        Self { world: world.clone(), me, settings, is_sidecar: false }
    }

    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn pod(&self) -> RefMut<'_, Pod> {
        RefMut::map(self.world(), |world| &mut world.pods[self.me])
    }

    fn run_dir(&self) -> RefMut<'_, RunDir> {
        RefMut::map(self.pod(), |pod| pod.run_dir.as_mut().unwrap())
    }

    fn sidecar(&self) -> RefMut<'_, Sidecar> {
        RefMut::map(self.pod(), |pod| pod.sidecar.as_mut().unwrap())
    }

    fn authority(&self) -> Authority {
        let action_running = self.pod().sidecar.as_ref().is_some_and(|it| it.action.is_some());
        let (auto_join, discovers) =
            (self.settings.group.auto_join, self.settings.group.discovery.is_some());
        Authority { launched: true, auto_join, discovers, action_running, ..Authority::default() }
    }

    /// Starts whatever does not run: the pod, its Redis container and its sidecar.
    pub fn start(&self) {
        let is_deleted = self.pod().run_dir.is_none();
        let habits = self.world().setup.operator.filter(|_| is_deleted);
        if habits.is_none_or(|habits| self.world().create(self.me, habits)) {
            Self::new(&self.world, self.me).start_processes();
        }
    }

    fn start_processes(&self) {
        let now = self.world().now();
        self.pod().run_dir.get_or_insert_default();
        if self.pod().container.is_empty() {
            let launch = spawn_local(self.clone().launch()).abort_handle();
            self.pod().container.push(launch);
        }
        if self.pod().sidecar.is_none() {
            let sidecar = || Self { is_sidecar: true, ..self.clone() };
            let tasks = [
                spawn_local(sidecar().reconcile()),
                spawn_local(sidecar().monitor()),
                spawn_local(sidecar().fence()),
                spawn_local(sidecar().keep_lease()),
            ];
            let (assessment, synced_run, action, wake, nudge, links) = Default::default();
            let tasks = tasks.iter().map(JoinHandle::abort_handle).collect();
            self.pod().sidecar = Some(Sidecar {
                tasks,
                assessment,
                assessed_at: now,
                synced_run,
                action,
                wake,
                nudge,
                links,
            });
        }
    }

    async fn launch(self) {
        let (data, version) = (Some(self.pod().volume.files.clone()), "redis-8.8.0".parse().ok());
        let mut record =
            LaunchRecord { data, version, since: self.wall_clock(), ..LaunchRecord::default() };
        self.run_dir().draining = false;
        let (mut gates, mut backoff) = (<(_, _)>::default(), Backoff::default());
        let lines = loop {
            self.run_dir().launch = Some(record.clone());
            let verdict = match self.settings.topology {
                Topology::Replication => replication::gate(&self, &mut gates.0, &record).await,
                Topology::Cluster => {
                    cluster::gate::run(&self, &mut gates.1, self.starting(&record)).await
                }
                Topology::Standalone | Topology::Sentinel => Ok(Verdict::Start(Vec::new())),
            };
            let problem = match verdict {
                Ok(Verdict::Start(lines)) => break lines,
                Ok(Verdict::StartEmpty(why, lines)) => {
                    self.world().note(self.me, || format!("sets its files aside: {}", why.detail));
                    let volume = &mut self.pod().volume;
                    volume.set_aside.push(mem::take(&mut volume.data));
                    (volume.files, record.data) =
                        (DataFiles::default(), Some(DataFiles::default()));
                    break lines;
                }
                Ok(Verdict::Wait(problem) | Verdict::Refuse(problem)) => problem,
                Err(error) => Problem::from_error(&error, Cause::GateError, ""),
            };
            if record.problem.as_ref().is_none_or(|known| known.cause != problem.cause) {
                self.world()
                    .note(self.me, || format!("waits with {}: {}", problem.cause, problem.detail));
                backoff = Backoff::default();
            }
            (record.phase, record.problem) = (Phase::Gated, Some(problem));
            self.run_dir().launch = Some(record.clone());
            sleep(backoff.next(BETWEEN_PASSES)).await;
        };
        self.run_dir().launch = Some(LaunchRecord {
            phase: Phase::Started,
            problem: None,
            since: self.wall_clock(),
            ..record
        });
        self.exec(&lines);
    }

    fn starting(&self, record: &LaunchRecord) -> Starting {
        let mut world = self.world();
        Starting {
            file: world.pods[self.me]
                .volume
                .nodes_file
                .clone()
                .map(|text| (text.clone(), text.parse().unwrap())),
            files: record.data.clone().unwrap(),
            place: Some(world.place(self.me)),
            version: record.version.unwrap(),
            tls: false,
            new_id: world.new_id().parse().unwrap(),
        }
    }

    fn exec(&self, lines: &[Directive]) {
        let word =
            |line: &Directive, at: usize| String::from_utf8_lossy(&line.args[at]).into_owned();
        let upstream = lines.iter().find(|line| line.name == "replicaof");
        let upstream =
            upstream.map(|line| format!("{}:{}", word(line, 0), word(line, 1)).parse().unwrap());
        let (mut world, me) = (self.world(), self.me);
        match self.settings.topology {
            Topology::Cluster => world.start_node(me),
            _ => world.start_server(me, upstream),
        }
        world.excuse_a_blind_start(me);
        let (now, upstream) = (world.now(), world.at(me).upstream.clone());
        world.note(me, || {
            upstream.map_or("starts".into(), |it| format!("starts as a replica of {it}"))
        });
        world.pods[me].volume.monitor.iter_mut().for_each(|watch| watch.forget(false, now));
        lines.iter().for_each(|line| steps::configure(&mut world, me, &line.name, &word(line, 0)));
    }

    /// Wakes the reconciler at each change of the server, and bars a replica in a full sync.
    async fn monitor(self) {
        let (mut known, mut backoff) = (None, Backoff::default());
        loop {
            let info = self.info(None, "default").await.ok();
            let shape = info.as_ref().map(|it| {
                (
                    it.run_id().to_owned(),
                    it.primary(),
                    it.link_up(),
                    it.in_full_sync(),
                    it.loading(),
                )
            });
            if known != shape {
                (known, backoff) = (shape, Backoff::default());
                self.sidecar().wake.notify_one();
            }
            let mut pause = backoff.next(LOOKS);
            if let Some(info) = &info {
                let is_synced = has_synced(info, self.sidecar().synced_run == info.run_id());
                self.sidecar().synced_run =
                    if is_synced { info.run_id().into() } else { String::new() };
                if self.settings.topology == Topology::Replication
                    && replication::sync_bar::check(&self, info).await
                {
                    pause = pause.min(replication::sync_bar::PERIOD_UNLINKED);
                }
            }
            sleep(pause).await;
        }
    }

    async fn fence(self) {
        let (mut is_paused, group) = (false, &self.settings.group);
        while self.settings.topology == Topology::Replication && !group.sentinels.is_empty() {
            let succession = self.sidecar().assessment.succession.clone();
            if succession.is_some() || is_paused {
                let check = replication::fence::check(
                    &self,
                    succession.as_ref(),
                    || group.fence,
                    is_paused,
                );
                if let Ok(reason) = check.await {
                    if let Some(why) = reason.as_ref().filter(|_| !is_paused) {
                        self.world().note(self.me, || why.detail.clone());
                    }
                    is_paused = reason.is_some();
                }
            }
            sleep(replication::plan::fence::PERIOD).await;
        }
    }

    async fn keep_lease(self) {
        let (mut keeper, nudge) =
            (replication::lease::Keeper::default(), self.sidecar().nudge.clone());
        let copy = || self.pod().volume.state.replication.lease.clone();
        while self.settings.group.lease.is_some() {
            let (before, rest) = (copy(), keeper.round(&self).await);
            if copy() != before {
                self.sidecar().wake.notify_one();
            }
            if timeout(rest, nudge.notified()).await.is_ok() {
                keeper.arbiter.wake();
            }
        }
    }

    async fn reconcile(self) {
        let (mut of_replication, mut of_cluster) =
            (replication::Reconciler::default(), cluster::Reconciler::default());
        let (mut of_sentinel, mut verdicts) = (Default::default(), Verdicts::new(clock::instant()));
        let wake = self.sidecar().wake.clone();
        let nudge = self.sidecar().nudge.clone();
        loop {
            if self.settings.topology == Topology::Cluster && pin!(nudge.notified()).enable() {
                of_cluster.nudge(&self);
            }
            let (mut again_in, authority) = (Duration::from_secs(10), self.authority());
            match self.info(None, "default").await {
                Ok(info) if !info.loading() => {
                    let pass = match self.settings.topology {
                        Topology::Replication => {
                            of_replication.reconcile(&self, &info, authority).await
                        }
                        Topology::Cluster => of_cluster.reconcile(&self, &info, authority).await,
                        Topology::Sentinel => {
                            sentinel::reconciler::reconcile(
                                &self,
                                &mut of_sentinel,
                                self.own_sentinel(&info),
                                authority,
                            )
                            .await
                        }
                        Topology::Standalone => {
                            Ok(ReconcileResult { assessment: RoleAssessment::default(), again_in })
                        }
                    };
                    let now = self.world().now();
                    let sidecar = &mut *self.sidecar();
                    ReconcileResult { assessment: sidecar.assessment, again_in } =
                        verdicts.after(pass, &sidecar.assessment, info.run_id(), clock::instant());
                    sidecar.assessed_at = now;
                }
                Ok(info) if self.settings.topology == Topology::Cluster => {
                    again_in = verdict::RETRY_AFTER;
                    cluster::while_loading(&self, &info, authority).await.ok();
                }
                _ => {}
            }
            timeout(again_in, wake.notified()).await.ok();
        }
    }

    fn own_sentinel(&self, info: &Info) -> Own {
        let monitor = self.world().sentinel_answer(self.me).monitor().cloned();
        let quorum_ok =
            monitor.as_ref().is_some_and(|it| it.sentinels.iter().any(|other| !other.down));
        let local = Local { run_id: info.run_id().into(), quorum_ok, ..Local::default() };
        Own { monitor, report: SentinelReport { quorum_ok, ..SentinelReport::default() }, local }
    }

    /// Asks the sidecar for an action, unless it is down or busy.
    pub fn request(&self, request: Request) {
        if self.pod().sidecar.as_ref().is_none_or(|it| it.action.is_some()) {
            return;
        }
        let (agent, progress) = (self.clone(), Progress::default());
        let record = ActionRecord::started("", &request, self.wall_clock());
        self.sidecar().action = Some((record, progress.clone()));
        let task = spawn_local(async move {
            let outcome = match (
                agent.await_lock(clock::instant() + Duration::from_secs(15)).await,
                agent.settings.topology,
            ) {
                (None, _) | (_, Topology::Standalone) => Ok(Outcome::Done("nothing".into())),
                (Some(_lock), Topology::Replication) => {
                    replication::perform(&agent, &request, &progress).await
                }
                (Some(_lock), Topology::Cluster) => {
                    cluster::perform(&agent, &request, &progress).await
                }
                (Some(_lock), Topology::Sentinel) => {
                    sentinel::perform(&agent, &request, &progress).await
                }
            };
            agent
                .world()
                .note(agent.me, || format!("{}: {:?}", request.name(), Outcome::of(outcome)));
            agent.sidecar().action = None;
            agent.sidecar().wake.notify_one();
        });
        self.sidecar().tasks.push(task.abort_handle());
    }

    /// `drain --stop`, as the hook of a pod that is deleted. Returns once the pod has gone.
    pub async fn drain_and_delete(&self) {
        if self.pod().run_dir.as_ref().is_none_or(|it| it.draining) {
            return;
        }
        self.run_dir().draining = true;
        self.pod()
            .sidecar
            .iter()
            .flat_map(|it| &it.action)
            .for_each(|(_, progress)| progress.cancel());
        let (agent, deadline) = (
            self.clone(),
            clock::instant() + self.settings.agent.drain_timeout - Duration::from_secs(20),
        );
        let hook = spawn_local(async move {
            let outcome = agent.hand_over(deadline).await;
            agent.world().note(agent.me, || format!("drain: {:?}", Outcome::of(outcome)));
            if agent.settings.topology == Topology::Replication {
                replication::hold_failover(&agent, agent.authority()).await.ok();
            }
            let mut world = agent.world();
            match world.awake(agent.me) {
                Ok(_) => world.shut_down(agent.me),
                Err(_) => world.crash(agent.me),
            }
            world.note(agent.me, || "stops".into());
            world.delete_pod(agent.me);
        });
        self.pod().container.push(hook.abort_handle());
        hook.await.ok();
    }

    async fn hand_over(&self, deadline: Instant) -> Result<Outcome> {
        anyhow::ensure!(!self.info(None, "default").await?.loading(), "the server is loading");
        let (_lock, progress) =
            (self.await_lock(deadline).await.context("an action runs")?, Progress::default());
        match self.settings.topology {
            Topology::Replication => replication::hand_over(self, deadline, &progress).await,
            Topology::Cluster => {
                cluster::hand_over(self, self.authority(), deadline, &progress).await
            }
            Topology::Sentinel => Ok(sentinel::hand_over(self, deadline, &progress).await),
            Topology::Standalone => Ok(Outcome::Done("nothing".into())),
        }
    }

    async fn await_lock(&self, deadline: Instant) -> Option<Rc<()>> {
        let mut lock = None;
        wait_until(deadline, Duration::from_millis(50), async || {
            lock = self.try_lock_action().unwrap();
            lock.is_some()
        })
        .await;
        lock
    }
}

impl World {
    /// What the pod's probes say. `None` if its sidecar or its server does not answer.
    pub fn health(&self, pod: usize) -> Option<Health> {
        let Pod { sidecar, settings, run_dir, .. } = &self.pods[self.awake(pod).ok()?];
        let (sidecar, info) = (sidecar.as_ref()?, self.info(pod));
        let synced = has_synced(&info, sidecar.synced_run == info.run_id());
        let (at, server) = (self.wall_clock(pod), ServerState::Answering(info));
        Some(judge(Facts {
            settings,
            snapshot: &Snapshot {
                at,
                server,
                port: PortState::Serving,
                served_certificate: None,
                synced,
                min_replicas: None,
            },
            assessment: &sidecar.assessment,
            assessment_age: Duration::from_millis(self.now() - sidecar.assessed_at),
            signs: Default::default(),
            launch: None,
            launch_running: true,
            draining: run_dir.as_ref()?.draining,
            unconfigured: None,
        }))
    }
}
