//! One pass of the sidecar. It watches this node's own view, and asks the other members only while
//! something is wrong.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};

use super::effect::{Effect, describe};
use super::records::{note, remember};
use super::scope::{self, Changes};
use super::{Next, Step, electable, fitness, founder, joining, overrides, spread};
use crate::cluster::model::{ClusterView, Scope, Survey};
use crate::model::cluster::{NodeId, Nodes};
use crate::model::overrides::Hold;
use crate::model::state::cluster::ClusterState;
use crate::model::status::cluster::ClusterReport;
use crate::model::status::{Status, peers_digest};
use crate::model::{
    Authority, Backoff, Cause, Decision, Endpoint, Info, Machine, Member, Problem, ReconcileResult,
    Role, RoleAssessment, Schedule, StableFor, Tick, Timestamp,
};

const STEADY_PERIOD: Duration = Duration::from_secs(2);

/// While the node's role or its fitness for an election may change at any moment. Also while a
/// replica syncs, so that the gate knows of it if this primary is the next to crash.
pub const ALERT_PERIOD: Duration = Duration::from_millis(250);

const RETRIES_UNREADY: Schedule = Schedule::millis(80, 1.5, 1000);
const RETRIES_WHILE_FOUNDED: Schedule = Schedule::millis(500, 1.5, 2000);
const RETRIES: Schedule = Schedule::millis(80, 1.5, 4000);
/// For a node that only watches another shard.
const RETRIES_PARTIAL: Schedule = Schedule::millis(1000, 2.0, 4000);
/// A rolling update rests for a moment between two pods, and that is no time to move a primary.
const SPREAD_AFTER: Duration = Duration::from_secs(8);
/// A restarted primary learns within this time that it was replaced, if gossip reaches it at all.
const NEWS_SECONDS: u64 = 3;

#[derive(Default)]
pub struct Reconciler {
    run_id: String,
    changes: Changes,
    role: Option<RoleFacts>,
    had_foreign_bar: Option<bool>,
    /// Until when this node, which started new in a large cluster, leaves forming to the founder.
    founding_until: Option<Instant>,
    pairs_met: usize,
    /// `None` while all is well.
    next_survey: Option<Backoff>,
    last_step: Option<Step>,
    /// The latest survey called for a step, so the next one is made under the action lock.
    wants_lock: bool,
    /// Why the latest survey found the node not ready, and what its plan waits for.
    unfit: Option<Problem>,
    waiting: Option<Problem>,
    /// The latest survey did not find this replica's primary.
    is_orphan: bool,
    spread: spread::Review,
    /// The replica that the surveys have named as the one to hand over to.
    spread_to: StableFor<Option<Endpoint>>,
    /// The replicas that this agent must bar as soon as they can be reached.
    pub to_bar: Vec<(NodeId, Endpoint)>,
}

/// What the pod knows without asking other pods.
pub struct Local<'a> {
    pub at: Timestamp,
    pub info: &'a Info,
    pub view: ClusterView,
    pub persisted: ClusterState,
    pub peers: &'a [Member],
    pub authority: Authority,
    pub draining: bool,
    /// The node is barred from elections, and not by its config.
    pub is_barred: bool,
}

pub struct Pass<'a> {
    state: &'a mut Reconciler,
    pub local: Local<'a>,
    has_new_role: bool,
    /// Whether the action lock was taken before the survey.
    pub has_lock: bool,
    /// The founder's steps. Each is for another node, and busy nodes are slow, so all go at once.
    pub founding_steps: Vec<Effect>,
}

#[derive(Debug)]
pub enum Seen {
    Survey(Survey),
    /// The node's role changed while the survey waited for silent members.
    NewRole(ClusterView),
}

/// What `/role` depends on: whether the node is a replica, and in touch with most primaries.
pub type RoleFacts = (bool, bool);

pub fn role_facts(nodes: &Nodes) -> RoleFacts {
    (nodes.me().flags.replica, fitness::in_majority(nodes))
}

impl Reconciler {
    /// Also gives the effects that need no survey.
    pub fn begin<'a>(&'a mut self, mut local: Local<'a>, now: Instant) -> (Pass<'a>, Vec<Effect>) {
        if self.run_id != local.info.run_id() {
            let is_new = local.view.nodes.alone() && local.peers.len() > founder::SMALL_CLUSTER;
            *self = Self {
                run_id: local.info.run_id().to_owned(),
                founding_until: is_new.then(|| now + founder::TIMEOUT),
                ..Self::default()
            };
        }
        self.founding_until.take_if(|until| {
            now > *until || local.persisted.formed || !local.authority.may_repair()
        });
        let mut effects = Vec::new();
        let release = self.release_syncs(&local);
        for effect in
            self.adopt_foreign_bar(&local).into_iter().chain(release).chain([note(&local)])
        {
            let before = local.persisted.clone();
            let effect = effect.applied_to(&mut local.persisted);
            effects.extend(
                (local.persisted != before && !local.authority.read_only).then_some(effect),
            );
        }
        // The view changes all the time while the founder is at work.
        let is_paced = self.founding_until.is_some() && self.next_survey.is_some();
        if self.changes.see(&local) && !is_paced {
            self.next_survey = Some(Backoff::default());
            self.spread_to.end();
        }
        let role = role_facts(&local.view.nodes);
        let has_new_role = self.role.replace(role) != Some(role);
        (
            Pass { state: self, local, has_new_role, has_lock: false, founding_steps: Vec::new() },
            effects,
        )
    }

    /// A peer has asked for a look at the whole cluster. In a small one, every agent looks anyway.
    pub fn nudge(&mut self, peers: &[Member]) {
        if peers.len() > founder::SMALL_CLUSTER {
            self.changes.reset(Scope::Everyone);
            self.next_survey.get_or_insert_default();
        }
    }

    /// The founder introduces a node only if all members are new, so none follows a wrong address.
    fn release_syncs(&self, local: &Local) -> Option<Effect> {
        let is_due = self.founding_until.is_some()
            && local.persisted.overrides.syncs_held
            && !local.view.nodes.alone();
        Some(Effect::GiveBack(Hold::Syncs, local.info.version().filter(|_| is_due)?))
    }

    /// Another agent can bar this replica from elections, and then be gone before it says why. This
    /// agent takes the override over, and ends it when the replica has caught up.
    fn adopt_foreign_bar(&mut self, local: &Local) -> Vec<Effect> {
        let (me, at, persisted) = (local.view.nodes.me(), local.at, &local.persisted);
        let is_foreign = local.is_barred
            && local.authority.may_override()
            && !persisted.overrides.election_barred;
        let is_new = self.had_foreign_bar.replace(is_foreign) == Some(false) && is_foreign;
        let (id, was_behind) = (me.id, persisted.left_behind.left_at(me.id).is_some());
        let record =
            Effect::record("being left behind", move |it| it.left_behind.record_leave(id, at));
        let adopts = is_new && (was_behind || (me.flags.replica && !local.info.link_up()));
        if adopts { vec![record, Effect::BarOwnElection] } else { Vec::new() }
    }

    fn retry_later(&mut self, schedule: Schedule, now: Instant) {
        self.next_survey.get_or_insert_default().delay(schedule, now);
    }
}

impl Pass<'_> {
    /// A survey can take seconds, so a new role is reported first.
    pub fn wants_survey(&self, now: Instant) -> bool {
        self.state.next_survey.as_ref().is_some_and(|it| it.is_due(now))
            && !(self.has_new_role && self.is_admitted(&self.local.persisted))
    }

    pub fn scope(&self) -> Scope {
        self.state.changes.scope(&self.local)
    }

    /// The agents to ask instead of a survey. The founder is the first.
    pub fn members_to_ask(&self, me: &Endpoint) -> &[Member] {
        let first = self.local.peers.get(..founder::MEMBERS_ASKED).unwrap_or_default();
        let is_founder = first.first().is_some_and(|it| it.endpoint == *me);
        if self.state.founding_until.is_some() && !is_founder { first } else { &[] }
    }

    /// Takes the answers of `members_to_ask`, and tells whether the survey can wait.
    pub fn awaits_founder(&mut self, statuses: &[Option<Status>], now: Instant) -> bool {
        let peers = self.local.peers;
        let Some(first) = peers.first().filter(|_| !statuses.is_empty()) else { return false };
        self.state.unfit = founder::awaited(first, statuses, &peers_digest(peers));
        match self.state.unfit {
            Some(_) => self.state.retry_later(RETRIES_WHILE_FOUNDED, now),
            None => {
                self.state.founding_until = None;
                self.state.unfit = Some(joining("this node is joining the cluster"));
                if founder::has_checked(statuses, &self.local.view.nodes) {
                    self.state.changes.reset(scope::with_founder(peers));
                }
            }
        }
        self.state.founding_until.is_some()
    }

    /// False unless this agent is the founder, and the cluster still needs one.
    fn plan_as_founder(&mut self, survey: &Survey, now: Instant) -> bool {
        let (state, digest) = (&mut *self.state, peers_digest(self.local.peers));
        state.founding_until.take_if(|_| founder::is_called_off(survey));
        let next =
            state.founding_until.and_then(|_| founder::next(survey, &digest, &mut state.pairs_met));
        let Some((effects, problem)) = next else { return false };
        (state.unfit, state.wants_lock) = (Some(problem), true);
        if self.has_lock && !effects.is_empty() {
            tracing::info!("forming the cluster: {} steps for its members", effects.len());
            (self.founding_steps, state.next_survey) = (effects, None);
        }
        state.retry_later(RETRIES_UNREADY, now);
        true
    }

    pub fn wants_lock(&self) -> bool {
        self.state.wants_lock && self.local.authority.may_act()
    }

    /// Takes the outcome of the survey and its effects.
    pub fn learn(&mut self, learnt: Result<ClusterState>, now: Instant) {
        match learnt {
            Ok(persisted) => self.local.persisted = persisted,
            Err(error) => {
                self.state.retry_later(RETRIES_UNREADY, now);
                (self.state.unfit, self.state.waiting) =
                    (Some(failure(&error)), Some(failure(&error)));
            }
        }
    }

    pub fn end(self, mut troubles: Vec<Problem>, now: Instant) -> ReconcileResult {
        let Local { info, view, persisted, .. } = &self.local;
        // A cluster that is still forming is expected to be down.
        if persisted.formed {
            troubles.extend(fitness::troubles(&view.nodes, view.cluster_ok(), &persisted.roster));
        }
        // The others may be absent only because the operator has yet to start them.
        let outage = troubles.iter_mut().find(|it| it.cause == Cause::ClusterDown);
        if let Some(outage) = outage.filter(|_| self.local.authority.discovers) {
            outage.cure = "the nodes find each other once their pods are ready; see `status` in \
                           a pod that is not"
                .into();
        }
        let me = view.nodes.me();
        let syncing = info.replicas().iter().any(|replica| !replica.online);
        let may_begin_sync = me.flags.replica && !info.link_up() && !me.flags.no_failover;
        let may_be_cut_off = me.serves_slots() && view.awaits_a_primary;
        let is_alert = syncing || may_begin_sync || may_be_cut_off;
        let period = if is_alert && self.state.founding_until.is_none() {
            ALERT_PERIOD
        } else {
            STEADY_PERIOD
        };
        let again_in =
            self.state.next_survey.as_ref().map_or(period, |it| it.remaining(now).min(period));
        let spread = &self.state.spread;
        troubles.extend(spread.troubles.iter().cloned());
        let is_due = self.state.spread_to.of(&spread.hand_over_to, now) >= Some(SPREAD_AFTER);
        let spread_to = spread.hand_over_to.clone().filter(|_| is_due);
        let assessment = RoleAssessment { spread_to, ..self.assessment(troubles) };
        ReconcileResult { assessment, again_in }
    }

    fn is_admitted(&self, persisted: &ClusterState) -> bool {
        persisted.admitted_run == self.state.run_id
    }

    fn assessment(&self, mut troubles: Vec<Problem>) -> RoleAssessment {
        let (Local { info, view, persisted, authority, .. }, state) = (&self.local, &self.state);
        let (me, admitted) = (view.nodes.me(), self.is_admitted(persisted));
        // An operator joins and heals only ready pods, so readiness must not wait for it.
        let is_operators = !authority.auto_join || !authority.launched;
        let unfit = match persisted.has_left() {
            true => Some(fitness::left()),
            false if admitted || is_operators => None,
            false => state.unfit.clone(),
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
        troubles.extend(state.waiting.clone().filter(is_news));
        if persisted.overrides.syncs_held && state.founding_until.is_none() {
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
            awaits_operator: authority.discovers && state.is_orphan,
            troubles,
            cluster: Some(ClusterReport::new(&view.nodes, view.cluster_ok(), &persisted.roster)),
            ..RoleAssessment::default()
        }
    }
}

impl Machine for Pass<'_> {
    type Seen = Seen;
    type Step = Effect;
    /// What the state file holds once the effects are taken.
    type Verdict = ClusterState;

    fn decide(&mut self, seen: Result<Seen>, tick: Tick) -> Result<Decision<Effect, ClusterState>> {
        let survey = &match seen? {
            Seen::Survey(survey) => survey,
            Seen::NewRole(view) => {
                (self.state.role, self.local.view) = (Some(role_facts(&view.nodes)), view);
                return Ok(Decision::end(self.local.persisted.clone()));
            }
        };
        let ((me, server), authority) = (survey.own()?, self.local.authority);
        ensure!(server.run_id == self.state.run_id, "the server has restarted");
        if self.plan_as_founder(survey, tick.now) {
            return Ok(Decision::end(self.local.persisted.clone()));
        }
        let has_founded = self.state.founding_until.take().is_some();
        let has_left = survey.departures.has_left(server.id());
        let next = super::next(survey, me, Some(&peers_digest(self.local.peers)));
        let needs_everyone = scope::needs_everyone(survey, server, &next);
        if needs_everyone && survey.is_partial {
            self.state.changes.reset(Scope::Everyone);
            self.state.next_survey = Some(Backoff::default());
            return Ok(Decision::end(self.local.persisted.clone()));
        }
        let may_step = authority.may_repair() || (authority.may_act() && has_left);
        // A step that this agent may not take must not keep a working node unready.
        let judged = if may_step || matches!(next, Next::Wait(_)) { &next } else { &Next::Settled };
        self.state.unfit = fitness::admission(survey, server, judged).err();
        self.state.is_orphan = fitness::is_orphan(survey, me, server);
        let fit = self.state.unfit.is_none() && !has_left;

        let mut effects = Vec::new();
        if authority.may_override() {
            self.state.to_bar = electable::to_bar_on_sight(survey, server);
            self.state.to_bar.retain(|_| !me.paused());
            effects = overrides::review(survey, me, server, fit)?;
        }
        self.state.spread = spread::review(survey);
        let spread = &self.state.spread;
        let is_spread = !spread.is_pending && !spread.is_crowded;
        let founded = has_founded && is_spread && server.me().serves_slots();
        effects.push(remember(survey, server, fit, founded));
        let is_large = self.local.peers.len() > founder::SMALL_CLUSTER;
        effects.extend(spread.mover.clone().filter(|_| is_large).map(Effect::Nudge));
        let mut persisted = me.persisted().unwrap_or(&self.local.persisted).clone();
        let mut effects: Vec<_> =
            effects.into_iter().map(|it| it.applied_to(&mut persisted)).collect();

        // Keep surveying under a primary without slots, as no election shows that it has left. The
        // flag that `leave` sets also goes unnoticed if it was cleared only a moment before.
        let primary_may_leave = server.primary().is_some_and(|primary| !primary.serves_slots());
        let has_bar_to_lift = persisted.overrides.election_barred
            || !overrides::bars_to_lift(survey, server).is_empty();
        self.state.spread_to.see(self.state.spread.hand_over_to.clone(), tick.now);
        let is_in_place = self.is_admitted(&persisted)
            && !primary_may_leave
            && !persisted.overrides.syncs_held
            && persisted.taking_back.is_none()
            && !(has_bar_to_lift && authority.may_override());
        let is_bystander = survey.is_partial || (is_in_place && is_spread && !needs_everyone);
        self.state.changes.reset(match is_bystander {
            true => Scope::Shards(Default::default()),
            false => Scope::Everyone,
        });
        let calm = is_in_place
            && server.nodes.others().all(|it| it.healthy() && !survey.is_left_behind(it.id));
        let schedule = match self.is_admitted(&persisted) || has_left {
            false => RETRIES_UNREADY,
            true if is_in_place && survey.is_partial => RETRIES_PARTIAL,
            true => RETRIES,
        };
        let state = &mut *self.state;
        let wanted_lock =
            mem::replace(&mut state.wants_lock, may_step && matches!(next, Next::Take(_)));
        state.waiting = None;
        match next {
            Next::Take(step) if may_step && self.has_lock => {
                if state.last_step.replace(step.clone()).as_ref() != Some(&step) {
                    tracing::info!("{}", describe(survey, me, &step));
                    state.next_survey = None;
                }
                effects.extend(Effect::take(survey, me, &step));
                state.retry_later(schedule, tick.now);
            }
            Next::Take(_) if may_step && !wanted_lock => {
                state.next_survey = Some(Backoff::default())
            }
            Next::Wait(problem) => {
                state.waiting = Some(problem);
                state.retry_later(schedule, tick.now);
            }
            _ if calm && !state.wants_lock && !state.spread.is_pending => {
                (state.next_survey, state.last_step) = (None, None)
            }
            _ => state.retry_later(schedule, tick.now),
        }
        effects.retain(|_| !authority.read_only);
        Ok(Decision::end(persisted).after(effects))
    }
}

pub fn failure(error: &Error) -> Problem {
    Problem::from_error(error, Cause::ClusterStep, "the agent keeps trying")
}
