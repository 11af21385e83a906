//! Watches this node's own view, and asks the other members only while something is amiss.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::act::{describe, take};
use super::left_behind::{self, Watcher};
use super::model::Survey;
use super::observe::{ClusterView, read_view, survey};
use super::plan::{self, Next, Step, electable, fitness};
use super::{borrowed, in_step, own, persist, take_back};
use crate::client::Link;
use crate::model::assessment::RoleAssessment;
use crate::model::cause::Cause;
use crate::model::cluster::{Node, Nodes};
use crate::model::info::{Info, Role};
use crate::model::pass::ReconcileResult;
use crate::model::problem::Problem;
use crate::model::snapshot::Snapshot;
use crate::model::state::cluster::ClusterState;
use crate::model::status::cluster::{ClusterReport, NodeHealth};
use crate::model::status::peers_digest;
use crate::pod::PodContext;
use crate::server::start_record;
use crate::store::clock;
use crate::store::run_dir::Mark;

const STEADY_PERIOD: Duration = Duration::from_secs(2);
/// While the node's role or its fitness for an election may change at any moment. Also while a
/// replica syncs, so that the gate knows of it if this primary is the next to crash.
const ALERT_PERIOD: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(80);
const LONGEST_RETRY_UNREADY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// A restarted primary hears within this time that it has been replaced, if it hears anything.
const NEWS_SECONDS: u64 = 3;

#[derive(Default)]
pub struct Reconciler {
    run_id: String,
    fingerprint: u64,
    role: Option<RoleFacts>,
    had_foreign_bar: Option<bool>,
    watcher: Watcher,
    /// `None` while nothing is amiss.
    survey_due: Option<Instant>,
    retry: Duration,
    last_step: Option<Step>,
    /// What the latest survey found in the way of the node's admission, and of its plan.
    unfit: Option<Problem>,
    waiting: Option<Problem>,
}

/// What `/role` depends on: whether the node is a replica, and in touch with most primaries.
type RoleFacts = (bool, bool);

fn role_facts(nodes: &Nodes) -> RoleFacts {
    (nodes.me().flags.replica, fitness::in_majority(nodes))
}

impl Reconciler {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        may_act: bool,
    ) -> Result<ReconcileResult> {
        let info = snapshot.info().ok_or_else(|| anyhow::anyhow!("the server does not answer"))?;
        if self.run_id != info.run_id() {
            *self = Self { run_id: info.run_id().to_owned(), ..Self::default() };
        }
        let link = pod.local().await?;
        let mut view = read_view(&link).await?;
        let mut troubles = Vec::new();
        if let Err(error) = self.mind_the_bar(pod, &link, info, view.nodes.me()).await {
            troubles.push(Problem::from_error(
                &error,
                Cause::ClusterStep,
                "the agent keeps trying",
            ));
        }
        // A full disk must not hide what the node is.
        let mut persisted = match persist(pod, |persisted| note(pod, info, &view.nodes, persisted))
        {
            Ok(persisted) => persisted,
            Err(problem) => {
                troubles.push(problem);
                pod.state.read()?.cluster
            }
        };
        let fingerprint = fingerprint(pod, &view, info, &persisted, may_act);
        if std::mem::replace(&mut self.fingerprint, fingerprint) != fingerprint {
            (self.survey_due, self.retry) = (Some(Instant::now()), FIRST_RETRY);
        }
        // A survey can take seconds, and the news of a new role does not wait for it.
        let role = role_facts(&view.nodes);
        let new_role = self.role.replace(role) != Some(role);
        let is_due = self.survey_due.is_some_and(|due| due <= Instant::now());
        if is_due && !(new_role && self.admitted(&persisted)) {
            let learnt = tokio::select! {
                survey = survey(pod) => self.act_on(survey, pod, &link, may_act).await,
                changed = next_role(pod, &link, role) => {
                    self.role = Some(role_facts(&changed.nodes));
                    view = changed;
                    Ok(persisted.clone())
                }
            };
            match learnt {
                Ok(learnt) => persisted = learnt,
                Err(error) => {
                    self.retry_later(LONGEST_RETRY_UNREADY);
                    let problem =
                        Problem::from_error(&error, Cause::ClusterStep, "the agent keeps trying");
                    self.unfit = Some(problem.clone());
                    self.waiting = Some(problem);
                }
            }
        }
        // A cluster that is still forming is down as a matter of course.
        if persisted.formed {
            troubles.extend(fitness::troubles(&view.nodes, view.cluster_ok(), &persisted.roster));
        }
        let syncing = info.replicas().iter().any(|replica| !replica.online);
        let me = view.nodes.me();
        let may_begin_sync = me.flags.replica && !info.link_up() && !me.flags.no_failover;
        let may_be_cut_off = me.serves_slots() && view.awaits_a_primary;
        let period =
            if syncing || may_begin_sync || may_be_cut_off { ALERT_PERIOD } else { STEADY_PERIOD };
        let until_survey = self.survey_due.map(|due| due.saturating_duration_since(Instant::now()));
        Ok(ReconcileResult {
            assessment: self.assessment(pod, info, &view, &persisted, troubles),
            again_in: until_survey.map_or(period, |wait| wait.min(period)),
        })
    }

    async fn mind_the_bar(
        &mut self,
        pod: &PodContext,
        link: &Link,
        info: &Info,
        me: &Node,
    ) -> Result<()> {
        borrowed::bar_if_copy_is_gone(pod, link, info).await?;
        let is_foreign = me.flags.no_failover && borrowed::has_foreign_bar(pod, link).await?;
        // Another agent can set the bar, but with its sidecar gone it cannot tell why. Taken over,
        // the bar ends once this replica has caught up.
        if self.had_foreign_bar.replace(is_foreign) == Some(false) && is_foreign {
            let was_behind = pod.state.peek()?.cluster.left_behind.left_at(me.id).is_some();
            if me.flags.replica && (was_behind || !info.link_up()) {
                persist(pod, |persisted| persisted.left_behind.record_leave(me.id, clock::now()))?;
                borrowed::bar_own_election(pod, link).await?;
            }
        }
        Ok(())
    }

    async fn act_on(
        &mut self,
        survey: Survey,
        pod: &PodContext,
        link: &Link,
        may_act: bool,
    ) -> Result<ClusterState> {
        let (me, server) = own(&survey)?;
        ensure!(server.run_id == self.run_id, "the server has restarted");
        let has_left = survey.departures.has_left(server.id());
        let next = plan::next(&survey, me, Some(&peers_digest(&pod.settings.group.peers)));
        let may_step = may_act && (pod.settings.group.auto_join || has_left);
        // A step that is not this agent's to take is no reason to hold a working node back.
        let judged = if may_step || matches!(next, Next::Wait(_)) { &next } else { &Next::Settled };
        self.unfit = fitness::admission(&survey, server, judged).err();
        let fit = self.unfit.is_none() && !has_left;

        let mut has_bar_to_lift = false;
        if borrowed::may_hold(pod) {
            let targets = electable::to_bar_on_sight(&survey, server);
            self.watcher.watch(pod, if me.paused() { Vec::new() } else { targets });
            borrowed::review(pod, link, &survey, (me, server), fit).await?;
            has_bar_to_lift = !left_behind::lift_forgotten_bars(pod, &survey, server).await?;
            take_back::finish(pod, &survey, me, server).await?;
        }
        let persisted = persist(pod, |persisted| {
            survey.merge_into(persisted);
            persisted.keeps_nothing = start_record::keeps_nothing(&pod.run_dir);
            if fit {
                persisted.formed = true;
                persisted.admitted_run.clone_from(&self.run_id);
            } else if has_left {
                persisted.admitted_run.clear();
                persisted.borrowed.election_barred = true;
            }
        })?;

        // No election would tell a replica that a primary without slots has left, and the flag that
        // `leave` sets goes unnoticed if it was cleared only a moment before.
        let primary_may_leave = server.primary().is_some_and(|primary| !primary.serves_slots());
        has_bar_to_lift |= persisted.borrowed.election_barred && borrowed::may_hold(pod);
        let calm = self.admitted(&persisted)
            && !primary_may_leave
            && !persisted.borrowed.syncs_held
            && persisted.taking_back.is_none()
            && !has_bar_to_lift
            && server.nodes.others().all(|it| it.healthy() && !survey.is_left_behind(it.id));
        let longest = if self.admitted(&persisted) || has_left {
            LONGEST_RETRY
        } else {
            LONGEST_RETRY_UNREADY
        };
        self.waiting = None;
        match next {
            Next::Take(step) if may_step => {
                if let Some(_lock) = pod.run_dir.try_lock_action()? {
                    if self.last_step.replace(step.clone()).as_ref() != Some(&step) {
                        tracing::info!("{}", describe(&survey, me, &step));
                        self.retry = FIRST_RETRY;
                    }
                    take(pod, &survey, me, &step).await?;
                }
            }
            Next::Wait(problem) => self.waiting = Some(problem),
            _ if calm => {
                (self.survey_due, self.last_step) = (None, None);
                return Ok(persisted);
            }
            _ => {}
        }
        self.retry_later(longest);
        Ok(persisted)
    }

    fn retry_later(&mut self, longest: Duration) {
        self.survey_due = Some(Instant::now() + self.retry);
        self.retry = self.retry.mul_f32(1.5).clamp(FIRST_RETRY, longest);
    }

    fn admitted(&self, persisted: &ClusterState) -> bool {
        persisted.admitted_run == self.run_id
    }

    fn assessment(
        &self,
        pod: &PodContext,
        info: &Info,
        view: &ClusterView,
        persisted: &ClusterState,
        mut troubles: Vec<Problem>,
    ) -> RoleAssessment {
        let (me, admitted) = (view.nodes.me(), self.admitted(persisted));
        // An operator joins and heals only pods that are ready, so it must not be waited for.
        let is_operators = !pod.settings.group.auto_join || !pod.run_dir.managed();
        let unfit = match persisted.has_left() {
            true => Some(fitness::left()),
            false if admitted || is_operators => None,
            false => self.unfit.clone(),
        };
        let has_had_news = info.number("uptime_in_seconds") >= Some(NEWS_SECONDS);
        let is_primary = match (admitted, me.serves_slots()) {
            _ if persisted.has_left() => false,
            (true, serves_slots) => !serves_slots || fitness::in_majority(&view.nodes),
            (false, _) => is_operators && (view.nodes.alone() || has_had_news),
        };
        let is_news = |problem: &Problem| {
            problem.cause != Cause::Joining
                && unfit.as_ref() != Some(problem)
                && !(is_operators && problem.cause == Cause::Forming)
        };
        troubles.extend(self.waiting.clone().filter(is_news));
        if persisted.borrowed.syncs_held {
            troubles.push(Problem::new(
                Cause::SyncsHeld,
                "this node serves no full sync: a replica may take its address for another primary's",
                "it does again once that replica has a primary; see `status` in the other pods",
            ));
        }
        RoleAssessment {
            confirmed_role: match me.flags.replica {
                true => Some(Role::Replica),
                false => is_primary.then_some(Role::Primary),
            },
            unfit,
            troubles,
            cluster: Some(ClusterReport::new(&view.nodes, view.cluster_ok(), &persisted.roster)),
            ..RoleAssessment::default()
        }
    }
}

/// What cannot wait for the end of a load, which may take minutes or break off.
pub async fn while_loading(pod: &PodContext, info: &Info) -> Result<()> {
    take_back::renew_pause(pod).await?;
    borrowed::bar_if_copy_is_gone(pod, &pod.local().await?, info).await
}

/// Watches the node while a survey waits for silent members, and ends if its role changes.
async fn next_role(pod: &PodContext, link: &Link, known: RoleFacts) -> ClusterView {
    loop {
        tokio::time::sleep(ALERT_PERIOD).await;
        let (info, view) = tokio::join!(link.info("default"), read_view(link));
        if let Ok(info) = info {
            // The next pass tries again, and reports a failure.
            let _ = borrowed::bar_if_copy_is_gone(pod, link, &info).await;
        }
        if let Some(view) = view.ok().filter(|view| role_facts(&view.nodes) != known) {
            return view;
        }
    }
}

fn note(pod: &PodContext, info: &Info, nodes: &Nodes, persisted: &mut ClusterState) {
    // After a planned stop, the AOF has every write, and no replica can have more.
    let in_step = if pod.run_dir.has(Mark::Draining) { Vec::new() } else { in_step(info) };
    let misses_a_replica = nodes.replicas_of(nodes.me().id).count() > in_step.len();
    let history = info.get("master_replid").unwrap_or_default();
    persisted.note(nodes.me(), history, info.keys(), in_step, clock::now());
    if let Some(term) = persisted.term.as_mut().filter(|_| misses_a_replica) {
        term.written = info.offset();
    }
}

/// Changes with whatever may call for a step. Slots on the move between owners do not.
fn fingerprint(
    pod: &PodContext,
    view: &ClusterView,
    info: &Info,
    persisted: &ClusterState,
    may_act: bool,
) -> u64 {
    let group = &pod.settings.group;
    let mut hasher = DefaultHasher::new();
    (&group.peers, group.auto_join, may_act, persisted.has_left()).hash(&mut hasher);
    // `leave` sets this flag on the leaver, which tells its agent and those of its replicas.
    let me = view.nodes.me();
    let primary = me.primary.and_then(|id| view.nodes.get(id));
    let barred = (me.flags.no_failover, primary.map(|node| node.flags.no_failover));
    (view.cluster_ok(), info.link_up(), info.in_full_sync(), barred).hash(&mut hasher);
    // The server lists nodes in no fixed order.
    view.nodes.iter().fold(hasher.finish(), |sum, node| {
        let mut hasher = DefaultHasher::new();
        (node.id, node.primary, node.serves_slots(), &node.address.host).hash(&mut hasher);
        NodeHealth::of(node).as_str().hash(&mut hasher);
        sum.wrapping_add(hasher.finish())
    })
}
