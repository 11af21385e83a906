//! A group reduced to what the planners reason about: logs of writes, volumes and one Sentinel
//! whose view lags.

use std::time::Duration;

use crate::model::address::Endpoint;
use crate::model::data_files::Position;
use crate::model::info::Role;
use crate::model::problem::Problem;
use crate::model::state::replication::ReplicationState;
use crate::replication::model::{Step, nowhere};
use crate::replication::plan::gate::{self, Decision, GateInputs};
use crate::replication::plan::switchover::{self, Next};
use crate::replication::plan::{assessment, failover, repair};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log {
    pub id: String,
    pub writes: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub run_id: String,
    pub log: Log,
    /// The earlier id, and where the log left it.
    pub fork: Option<(String, usize)>,
    pub upstream: Option<usize>,
    pub link_up: bool,
    pub synced: bool,
    pub has_backlog: bool,
    /// A full sync has dropped its keys, and has not ended.
    pub emptied: bool,
    pub priority: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub persisted: ReplicationState,
    pub volume: Option<Log>,
    pub written_at: u64,
    pub set_aside: Vec<Log>,
    pub at_gate: bool,
    pub run: Option<Run>,
    pub sidecar_dead: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Sentinel {
    pub named: Option<usize>,
    pub epoch: u64,
    pub held: bool,
    /// By member: the priority and offset at its latest `INFO`.
    pub seen: Vec<Option<(u32, usize)>>,
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub members: Vec<Member>,
    pub sentinel: Option<Sentinel>,
    pub append_only: bool,
    pub clock: u64,
    pub acknowledged: Vec<u32>,
    /// `FAILOVER` times out for as long as this is set.
    pub targets_lag: bool,
    counter: u32,
}

pub fn endpoint(index: usize) -> Endpoint {
    format!("m{index}:1").parse().unwrap()
}

pub fn index_of(server: &Endpoint) -> usize {
    server.host.to_string()[1..].parse().unwrap()
}

impl World {
    /// Formed, and at rest.
    pub fn new(members: usize, sentinel: bool, append_only: bool) -> Self {
        let sentinel =
            sentinel.then(|| Sentinel { seen: vec![None; members], ..Sentinel::default() });
        let members = vec![Member::default(); members];
        let mut world = Self { members, sentinel, append_only, ..Self::default() };
        world.settle().unwrap();
        world
    }

    pub fn run(&self, index: usize) -> Option<&Run> {
        self.members[index].run.as_ref()
    }

    pub fn is_primary(&self, index: usize) -> bool {
        self.run(index).is_some_and(|run| run.upstream.is_none())
    }

    /// What the member holds: in memory, else on its volume.
    pub fn writes(&self, index: usize) -> &[u32] {
        let log = self.run(index).map(|run| &run.log).or(self.members[index].volume.as_ref());
        log.map_or(&[], |log| &log.writes)
    }

    pub fn confirmed(&self) -> Vec<usize> {
        let says = |index: usize| assessment::judge(&self.survey(index), true).confirmed_role;
        let primaries = (0..self.members.len()).filter(|&index| self.is_primary(index));
        primaries.filter(|&index| says(index) == Some(Role::Primary)).collect()
    }

    pub fn write(&mut self, index: usize) {
        self.counter += 1;
        self.acknowledged.push(self.counter);
        let member = &mut self.members[index];
        let log = &mut member.run.as_mut().unwrap().log;
        log.writes.push(self.counter);
        let (replication_id, offset) = (log.id.clone(), log.writes.len() as u64);
        member.persisted.written = Some(Position { replication_id, offset, exact: false });
        self.persist(index);
    }

    /// A replica takes whatever its upstream has, as a real one does.
    pub fn replicate(&mut self, index: usize) {
        let source = self.run(index).and_then(|run| self.run(run.upstream?));
        let source = source.filter(|it| it.upstream.is_none() || it.link_up).cloned();
        // The first replica gives a primary a backlog, and one that had none gets a new id.
        if let (Some(Run { upstream: None, has_backlog: false, .. }), Some(at)) =
            (&source, self.run(index).and_then(|run| run.upstream))
        {
            let id = self.new_id();
            let primary = self.members[at].run.as_mut().unwrap();
            (primary.log.id, primary.fork, primary.has_backlog) = (id, None, true);
            return self.replicate(index);
        }
        let Some(run) = self.members[index].run.as_mut().filter(|it| it.upstream.is_some()) else {
            return;
        };
        run.link_up = source.is_some();
        if let Some(source) = source {
            (run.log, run.fork, run.synced) = (source.log, source.fork, true);
            (run.has_backlog, run.emptied) = (true, false);
            self.persist(index);
        }
    }

    /// The first half of a full sync that drops the keys before it loads. The volume stays.
    pub fn begin_full_sync(&mut self, index: usize) {
        let fed =
            self.run(index).and_then(|run| run.upstream).is_some_and(|it| self.is_primary(it));
        if let Some(run) = self.members[index].run.as_mut().filter(|_| fed) {
            run.log.writes.clear();
            (run.link_up, run.synced, run.has_backlog, run.emptied) = (false, false, false, true);
            self.reconcile(index, Duration::ZERO);
        }
    }

    /// A `drain --stop` that hands nothing over.
    pub fn stop_without_handover(&mut self, index: usize) {
        self.reconcile(index, Duration::ZERO);
        let survey = self.survey(index);
        self.apply(index, &failover::before_stop(&survey));
        self.save(index);
        self.crash(index);
    }

    pub fn save(&mut self, index: usize) {
        if let Some(run) = self.run(index) {
            let log = Some(run.log.clone());
            self.counter += 1;
            let member = &mut self.members[index];
            if member.volume != log {
                (member.volume, member.written_at) = (log, self.counter.into());
            }
        }
    }

    pub fn crash(&mut self, index: usize) {
        (self.members[index].run, self.members[index].at_gate) = (None, false);
        let runs = self.members.iter_mut().filter_map(|member| member.run.as_mut());
        runs.filter(|run| run.upstream == Some(index)).for_each(|run| run.link_up = false);
    }

    /// Gives the reason if the member stays at its gate.
    pub fn gate_pass(&mut self, index: usize, inputs: GateInputs) -> Option<Problem> {
        if self.run(index).is_some() {
            return None;
        }
        self.members[index].at_gate = true;
        let upstream = match gate::decide(&self.survey(index), inputs) {
            Decision::Lead(term) => {
                self.apply(index, &[Step::Record(term), Step::RecordSwitchover(None)]);
                None
            }
            Decision::TakeRoleBack(steps) => {
                self.members[index].persisted.handover = None;
                self.apply(index, &steps);
                None
            }
            Decision::Follow(primary, set_aside) => {
                let member = &mut self.members[index];
                member.set_aside.extend(member.volume.take_if(|_| set_aside.is_some()));
                member.persisted.handover = None;
                Some(index_of(&primary))
            }
            Decision::Act(steps, problem) => {
                self.apply(index, &steps);
                return Some(problem);
            }
            Decision::Wait(problem) => return Some(problem),
        };
        let (run_id, id) = (self.new_id(), self.new_id());
        let writes = self.writes(index).to_vec();
        let member = &mut self.members[index];
        let (synced, priority) = (upstream.is_none(), if upstream.is_none() { 100 } else { 0 });
        let log = Log { id, writes };
        member.run = Some(Run { run_id, log, upstream, synced, priority, ..Run::default() });
        member.at_gate = false;
        None
    }

    /// One pass of the sidecar. Returns the steps that it took.
    pub fn reconcile(&mut self, index: usize, zero_for: Duration) -> Vec<Step> {
        if self.run(index).is_none() || self.members[index].sidecar_dead {
            return Vec::new();
        }
        let survey = self.survey(index);
        let (server, persisted) = (survey.me.server().unwrap(), &self.members[index].persisted);
        let mut steps = failover::bar(&endpoint(index), server, persisted);
        steps.extend(repair::records(&survey));
        let stop = Problem::new("cancelled".into(), "", "");
        match survey.my_switchover().map(|record| switchover::next(&survey, record, Some(&stop))) {
            Some(Next::Do(more) | Next::Finish(more) | Next::Unwind(more, _)) => steps.extend(more),
            Some(Next::Wait(_)) => {}
            None => {
                steps.extend(failover::unbar(&survey, zero_for, Duration::ZERO));
                steps.extend(failover::release(&survey));
                steps.extend(repair::topology(&survey));
            }
        }
        self.apply(index, &steps);
        steps
    }

    /// Sentinel's round of `INFO`, and its own agent's registering of a confirmed primary.
    pub fn sentinel_looks(&mut self) {
        let Some(mut sentinel) = self.sentinel.clone() else { return };
        let owed = self.members.iter().any(|member| member.persisted.handover.is_some());
        sentinel.named = sentinel.named.or_else(|| self.confirmed().pop().filter(|_| !owed));
        for (index, seen) in sentinel.seen.iter_mut().enumerate() {
            let Some(run) = self.run(index).filter(|run| run.upstream.is_some()) else { continue };
            let listed = run.link_up && run.upstream == sentinel.named;
            if (listed || seen.is_some()) && Some(index) != sentinel.named {
                *seen = Some((run.priority, run.log.writes.len()));
            }
        }
        self.sentinel = Some(sentinel);
    }

    /// Promotes the best replica by what Sentinel last saw, whatever its role is now.
    pub fn sentinel_fails_over(&mut self) {
        let Some(Sentinel { named: Some(old), seen, .. }) = self.sentinel.clone() else { return };
        let ranked = seen.iter().enumerate().filter_map(|(index, seen)| {
            let (priority, offset) = seen.filter(|(priority, _)| *priority > 0)?;
            self.run(index).map(|_| (priority, usize::MAX - offset, index))
        });
        let Some((.., new)) = ranked.min() else { return };
        self.promote(new);
        for index in (0..seen.len()).filter(|&index| index != new && seen[index].is_some()) {
            self.follow(index, new);
        }
        let sentinel = self.sentinel.as_mut().unwrap();
        (sentinel.named, sentinel.epoch) = (Some(new), sentinel.epoch + 1);
        (sentinel.seen[new], sentinel.seen[old]) = (None, Some((100, 0)));
    }

    /// Runs everything until the group is whole and plans nothing, or gives why it stays down.
    pub fn settle(&mut self) -> Result<usize, Vec<Problem>> {
        let all = 0..self.members.len();
        let mut reasons = Vec::new();
        for round in 0..30 {
            self.clock += 5000;
            let inputs = GateInputs { permit: None, sentinel_overdue: round > 8 };
            reasons = all.clone().filter_map(|index| self.gate_pass(index, inputs)).collect();
            all.clone().for_each(|index| self.replicate(index));
            self.sentinel_looks();
            let zero_for = Duration::from_secs(round * 5);
            let steps: usize = all.clone().map(|index| self.reconcile(index, zero_for).len()).sum();
            let named = self.sentinel.as_ref().filter(|it| !it.held).and_then(|it| it.named);
            if round > 3 && named.is_some_and(|named| !self.is_primary(named)) {
                self.sentinel_fails_over();
            }
            if let ([primary], 0) = (&self.confirmed()[..], steps)
                && self.is_whole(*primary)
            {
                self.sentinel_looks();
                return Ok(*primary);
            }
        }
        Err(reasons)
    }

    fn is_whole(&self, primary: usize) -> bool {
        let held = self.sentinel.as_ref().is_some_and(|sentinel| sentinel.held);
        !held
            && self.members.iter().enumerate().all(|(index, member)| {
                let in_step =
                    |run: &Run| run.priority == 100 && run.link_up && run.upstream == Some(primary);
                member.persisted.handover.is_none()
                    && (index == primary || member.run.as_ref().is_some_and(in_step))
            })
    }

    pub fn apply(&mut self, by: usize, steps: &[Step]) {
        for step in steps {
            let persisted = &mut self.members[by].persisted;
            match step {
                Step::Record(term) => persisted.record(term),
                Step::RecordSwitchover(handover) => persisted.handover.clone_from(handover),
                Step::RecordMembership(entry) => persisted.learn(entry),
                Step::RecordElectable { run_id } => persisted.record_electable(run_id),
                Step::RecordBarred { run_id } => persisted.record_barred(run_id),
                Step::RecordStoppedAhead(ahead) => persisted.stopped_ahead = *ahead,
                Step::KeepFiles { replication_id, .. } => {
                    persisted.files_kept.clone_from(replication_id);
                    let log = self.run(by).unwrap().log.clone();
                    self.members[by].set_aside.push(log);
                }
                Step::SetHold { held, .. } => self.sentinel.as_mut().unwrap().held = *held,
                Step::TakeRole { from, to, .. } => self.follow(index_of(from), index_of(to)),
                Step::SetPriority { server, priority, .. } => {
                    self.members[index_of(server)].run.as_mut().unwrap().priority = *priority;
                }
                Step::Demote { server, primary } if *primary == nowhere(server) => {
                    self.follow(index_of(server), index_of(server));
                }
                Step::Follow { server, primary } | Step::Demote { server, primary } => {
                    self.follow(index_of(server), index_of(primary));
                }
                Step::Promote { server } => self.promote(index_of(server)),
                Step::FailOver { from, to, .. } if !self.targets_lag => {
                    let (from, to) = (index_of(from), index_of(to));
                    self.replicate(to);
                    self.promote(to);
                    self.follow(from, to);
                    self.replicate(from);
                }
                Step::AskFailover { .. } => self.sentinel_fails_over(),
                Step::Forget { .. } => {
                    let seen = vec![None; self.members.len()];
                    self.sentinel = Some(Sentinel { seen, ..Sentinel::default() });
                }
                Step::Register { primary, .. } => {
                    self.sentinel.as_mut().unwrap().named = Some(index_of(primary))
                }
                Step::FailOver { .. } | Step::AbortFailover { .. } | Step::DropClients { .. } => {}
            }
        }
    }

    fn promote(&mut self, index: usize) {
        let id = self.new_id();
        if let Some(run) = self.members[index].run.as_mut().filter(|run| run.upstream.is_some()) {
            run.fork = Some((std::mem::replace(&mut run.log.id, id), run.log.writes.len()));
            (run.upstream, run.link_up, run.synced) = (None, false, true);
            run.emptied = false;
        }
    }

    fn follow(&mut self, index: usize, primary: usize) {
        if let Some(run) =
            self.members[index].run.as_mut().filter(|it| it.upstream != Some(primary))
        {
            (run.upstream, run.link_up) = (Some(primary), false);
        }
    }

    fn persist(&mut self, index: usize) {
        if self.append_only {
            self.save(index);
        }
    }

    fn new_id(&mut self) -> String {
        self.counter += 1;
        format!("id{}", self.counter)
    }
}
