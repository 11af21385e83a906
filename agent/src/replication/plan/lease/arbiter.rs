//! One look of the sidecar at the Lease: when it is due, and what follows from it.

use std::time::{Duration, Instant};

use super::gate::term_as_chosen;
use super::primary::{Inputs, Plan, Primary, is_in_step, is_stranded, set_fence};
use super::takeover::{self, Choice};
use super::{copy_name, fence, follows, has_begun, has_chosen, holder, holds};
use crate::model::state::Pause;
use crate::model::state::lease::{Follower, LeaseRecord, LeaseState};
use crate::model::timers::NAMES_SETTLE;
use crate::model::{Endpoint, Group, StableFor};
use crate::replication::model::lease::{Fence, Lease, LeaseView, Login, OwnServer};
use crate::replication::model::{Failover, Node, Server, Step, Survey};
use crate::replication::plan::leader::{leader, term_under};

/// How often the sidecar reads its own server's `INFO`.
const POLL: Duration = Duration::from_millis(500);
const WHEN_SETTLED: Duration = Duration::from_secs(10);
const WHEN_UNSETTLED: Duration = Duration::from_secs(1);
const WITHOUT_A_PRIMARY: Duration = Duration::from_millis(50);
/// After this long with no primary, the group is waiting for a person or a node.
const HURRY_FOR: Duration = Duration::from_secs(10);
/// A takeover that was called off has stopped the followers, and they need time to connect again.
const AFTER_A_FALSE_ALARM: Duration = Duration::from_secs(5);

/// What the pod knows without asking other pods.
#[derive(Clone)]
pub struct Local {
    /// Absent at the gate.
    pub server: Option<Server>,
    pub me: Endpoint,
    pub group: Group,
    pub state: Option<LeaseState>,
    pub pause: Option<Pause>,
    pub draining: bool,
}

#[derive(Default)]
pub struct Arbiter {
    /// With whether the primary has gone unheard for `lease_down_after`.
    shape: Option<(Shape, bool)>,
    due: Option<Instant>,
    /// Since when this replica's offset has not moved.
    offset: StableFor<u64>,
    primary: Primary,
    /// Since when no primary has run, and since when the followers have been stopped.
    leaderless: StableFor<()>,
    stopped: StableFor<(u64, Vec<String>)>,
    /// The previous look ended by stopping every follower.
    has_stopped_all: bool,
    claim_seen_at: Option<Instant>,
    releasing: StableFor<()>,
}

type Shape = (Option<Server>, Vec<(Endpoint, bool)>, Group, bool, bool);

/// The steps of one look.
#[derive(Debug, Default)]
pub struct Steps {
    /// They are taken in order, and a failure ends them.
    pub chain: Vec<Step>,
    /// What to record afterwards. The written record replaces its own if the chain gets that far.
    pub state: Option<LeaseState>,
}

impl Local {
    fn shape(&self) -> Shape {
        let replicas = self.server.iter().flat_map(|server| &server.replicas);
        let replicas = replicas.map(|it| (it.endpoint.clone(), is_in_step(it))).collect();
        let server = self.server.clone().map(Server::without_counters);
        (server, replicas, self.group.clone(), self.pause.is_some(), self.draining)
    }

    fn down_after(&self) -> Duration {
        self.group.lease.as_ref().map_or(Duration::MAX, |lease| lease.down_after)
    }

    /// Whether this server is the record's primary, and refuses writes until the record changes.
    pub fn is_urgent(&self, record: &LeaseRecord, server: &Server) -> bool {
        let mut copy = self.state.iter().flat_map(|it| &it.record);
        record.primary == self.me
            && copy.all(|it| it.rank() <= record.rank())
            && server.is_primary()
            && server.failover == Failover::None
            && (!has_begun(record) || (record.history == server.id && is_stranded(record, server)))
    }

    /// The members that a follower's survey should not wait for: all but the other followers.
    pub fn suspects(&self, lease: &Result<Lease, String>) -> Option<Vec<Endpoint>> {
        let record = lease.as_ref().ok()?.record.as_ref().filter(|it| it.protected)?;
        let is_follower = |it: &Endpoint| record.followers.iter().any(|f| f.member == *it);
        let peers = self.group.peers.iter().map(|it| it.endpoint.clone());
        is_follower(&self.me).then(|| peers.filter(|it| !is_follower(it)).collect())
    }
}

impl Arbiter {
    /// How long to rest before the next call. Zero means that a look is due.
    pub fn rest(&mut self, local: &Local, now: Instant) -> Duration {
        let replica = local.server.as_ref().filter(|it| !it.is_primary());
        let left =
            replica.map(|it| local.down_after().saturating_sub(self.offset.see(it.offset, now)));
        let is_unheard =
            left == Some(Duration::ZERO) && replica.is_some_and(|it| it.unheard_for > 0);
        let shape = Some((local.shape(), is_unheard));
        let due = self.due.filter(|_| self.shape == shape);
        self.shape = shape;
        let rest = due.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        rest.min(POLL).min(left.filter(|it| !it.is_zero()).unwrap_or(POLL))
    }

    /// A peer's connection has closed or opened, or its agent has asked for a look.
    pub fn wake(&mut self) {
        self.due = None;
    }

    /// A step or the look itself has failed. After a conflict, the next look is due at once.
    pub fn retry(&mut self, is_conflict: bool, now: Instant) {
        self.has_stopped_all = false;
        self.due = Some(now + if is_conflict { WITHOUT_A_PRIMARY } else { WHEN_UNSETTLED });
    }

    pub fn decide(
        &mut self,
        local: &Local,
        mut view: LeaseView,
        configured: Fence,
        (began, now): (Instant, Instant),
    ) -> Steps {
        if local.group.lease.is_none() {
            self.due = Some(now + WHEN_UNSETTLED);
            return self.release(local, &view, configured, now);
        }
        let mut state = local.state.clone().unwrap_or_default();
        state.fault = view.lease.as_ref().err().cloned();
        let read = view.lease.as_ref().ok().and_then(|lease| lease.record.as_ref());
        state.record = state.record.iter().chain(read).max_by_key(|it| it.rank()).cloned();
        if let Some(agent) = view.survey.as_mut().and_then(|it| it.me.agent.as_mut()) {
            agent.persisted.lease = Some(state.clone());
        }
        let (chain, pause) = match &view.lease {
            Ok(lease) => {
                let pause = local.pause.clone();
                let look = Look { local, lease, view: &view, configured, pause, began, now };
                self.with_lease(&look, state.record.as_ref())
            }
            Err(_) => {
                (keep_fenced(local, &view, state.record.as_ref(), configured), WHEN_UNSETTLED)
            }
        };
        let has_acted = chain.iter().any(|step| !step.is_record());
        self.due = Some(now + if has_acted { pause.min(WITHOUT_A_PRIMARY / 5) } else { pause });
        Steps { chain, state: Some(state) }
    }

    fn with_lease(&mut self, look: &Look, own_copy: Option<&LeaseRecord>) -> (Vec<Step>, Duration) {
        let Look { local, lease, view, configured, now, .. } = *look;
        let newest = view.survey.as_ref().map_or(own_copy, Survey::lease);
        // A Lease that was deleted or restored is older than a member's copy.
        let record =
            lease.record.as_ref().filter(|it| Some(it.rank()) >= newest.map(LeaseRecord::rank));
        if record.is_some_and(|it| it.claimed_by.is_some()) {
            self.claim_seen_at = Some(now);
        }
        if let Some((base, own)) =
            view.own.as_ref().and_then(|own| Some((look.as_primary(record, newest, own)?, own)))
        {
            self.leaderless.end();
            let inputs = Inputs { view, own, configured, pause: look.pause.clone(), now };
            let Plan { before, record: wanted, after, is_settled } =
                self.primary.plan(&base, &inputs);
            let write = wanted.filter(|it| Some(it) != record).map(|it| look.write(it));
            let pause = if is_settled { WHEN_SETTLED } else { WHEN_UNSETTLED };
            return (before.into_iter().chain(write).chain(after).collect(), pause);
        }
        let mut steps = keep_fenced(local, view, newest, configured);
        let Some(survey) = &view.survey else { return (steps, WHEN_UNSETTLED) };
        let is_switching =
            |node: &Node| node.server().is_some_and(|it| it.failover != Failover::None);
        if leader(survey).is_ok() || survey.nodes().any(is_switching) {
            self.leaderless.end();
            self.stopped.end();
            let record = record.filter(|it| holder(survey, it).is_some_and(Node::is_primary));
            let is_linked = record
                .and_then(|it| holder(survey, it))
                .is_some_and(|it| survey.me.is_linked_to(it))
                && survey.me.server().is_some_and(Server::hears_primary);
            let false_alarm =
                record.filter(|it| it.claimed_by.is_some() && follows(survey, it, &survey.me));
            steps.extend(
                false_alarm.map(|it| look.write(LeaseRecord { claimed_by: None, ..it.clone() })),
            );
            return (steps, if is_linked { WHEN_SETTLED } else { WHEN_UNSETTLED });
        }
        let is_news = self.leaderless.see((), now) < HURRY_FOR;
        let takeover = self.take_over(look, survey, record);
        let pause = if is_news { WITHOUT_A_PRIMARY } else { WHEN_UNSETTLED };
        steps.extend(takeover);
        (steps, pause)
    }

    fn take_over(
        &mut self,
        look: &Look,
        survey: &Survey,
        record: Option<&LeaseRecord>,
    ) -> Vec<Step> {
        let (me, now) = (&survey.me, look.now);
        let has_stopped_all = std::mem::take(&mut self.has_stopped_all);
        if let Some(record) = record.filter(|record| has_chosen(survey, record, me)) {
            return promote(survey, record);
        }
        let is_starting = |record: &LeaseRecord| {
            holder(survey, record)
                .is_some_and(|it| it.agent.is_some() && has_chosen(survey, record, it))
        };
        let choice =
            takeover::choose(survey, record).ok().filter(|_| !record.is_some_and(is_starting));
        let Some(Choice { winner, to_stop, wait }) = choice.filter(|it| !it.winner.is_draining())
        else {
            self.stopped.end();
            return Vec::new();
        };
        let is_claimed = record.is_some_and(|it| it.claimed_by.is_some());
        if !survey.is_me(winner) || !(is_claimed || self.has_given_up(look, survey, record)) {
            self.stopped.end();
            return Vec::new();
        }
        let is_running = |node: &&&Node| {
            look.view.login(&node.endpoint) != Some(Login::Locked)
                || node.server().is_some_and(|it| it.link_up || it.syncing)
        };
        let lock =
            |node: &&Node| Step::SetLogin { server: node.endpoint.clone(), login: Login::Locked };
        let claim = record.filter(|_| !is_claimed && !to_stop.is_empty());
        let claim = claim.map(|it| {
            look.write(LeaseRecord { claimed_by: Some(me.endpoint.clone()), ..it.clone() })
        });
        let steps: Vec<_> =
            claim.into_iter().chain(to_stop.iter().filter(is_running).map(lock)).collect();
        if !steps.is_empty() {
            self.stopped.end();
            self.has_stopped_all = true;
            return steps;
        }
        let key = (
            record.map_or(0, |it| it.revision),
            to_stop.iter().map(|it| copy_name(it)).collect::<Vec<_>>(),
        );
        if has_stopped_all {
            self.stopped.see(key.clone(), look.began);
        }
        if self.stopped.see(key, now) < wait {
            return Vec::new();
        }
        let epoch = survey.nodes().map(Node::epoch).chain(survey.lease().map(|it| it.epoch)).max();
        let chosen = LeaseRecord::new(
            me.endpoint.clone(),
            epoch.unwrap_or(0).saturating_add(1),
            copy_name(me),
        );
        let promotion = promote(survey, &chosen);
        [look.write(chosen)].into_iter().chain(promotion).collect()
    }

    /// Whether the recorded primary is known to be down, or has been silent for long enough.
    fn has_given_up(&self, look: &Look, survey: &Survey, record: Option<&LeaseRecord>) -> bool {
        let (now, down_after) = (look.now, look.local.down_after());
        let Some(holder) = record.and_then(|it| holder(survey, it)) else { return true };
        let is_heard = |node: &Node| {
            node.is_linked_to(holder) && node.server().is_some_and(Server::hears_primary)
        };
        let unheard_for = match survey.me.replica() {
            Some(server) if server.link_up && holder.server().is_none() => {
                self.offset.of(&server.offset, now)
            }
            _ => self.leaderless.of(&(), now),
        };
        takeover::has_stopped(holder)
            || (unheard_for >= Some(down_after)
                && (holder.server().is_some() || !survey.others.iter().any(is_heard))
                && self.claim_seen_at.is_none_or(|at| now - at > AFTER_A_FALSE_ALARM))
    }

    /// Gives the server its own settings back. A primary first waits until no follower could take
    /// over, which a silent one leaves open for a while.
    fn release(
        &mut self,
        local: &Local,
        view: &LeaseView,
        configured: Fence,
        now: Instant,
    ) -> Steps {
        let waited = self.releasing.see((), now);
        let is_protected = local.state.iter().flat_map(|it| &it.record).any(|it| it.protected);
        let may_take_over = |node: &Node| match &node.agent {
            Some(_) => node.lease().is_some() && !node.is_primary(),
            None => node.listed && is_protected && waited < NAMES_SETTLE,
        };
        let (Some(own), Some(survey)) = (&view.own, &view.survey) else {
            return Steps { chain: Vec::new(), state: None };
        };
        if own.server.is_primary() && survey.others.iter().any(may_take_over) {
            return Steps { chain: Vec::new(), state: local.state.clone() };
        }
        self.releasing.end();
        let login = Step::SetLogin { server: local.me.clone(), login: Login::Shared };
        let chain = vec![
            login,
            Step::SetFence(configured),
            Step::Admit(Vec::new()),
            Step::RecordLease(None),
        ];
        Steps { chain, state: local.state.clone() }
    }
}

struct Look<'a> {
    local: &'a Local,
    lease: &'a Lease,
    view: &'a LeaseView,
    configured: Fence,
    pause: Option<Pause>,
    began: Instant,
    now: Instant,
}

impl Look<'_> {
    fn write(&self, record: LeaseRecord) -> Step {
        let copy = self.view.survey.as_ref().and_then(Survey::lease);
        let latest = self.lease.record.iter().chain(copy).map(|it| it.revision).max();
        let revision = latest.unwrap_or(0).saturating_add(1);
        Step::WriteLease {
            version: self.lease.version.clone(),
            record: LeaseRecord { revision, ..record },
        }
    }

    /// The record from which this server goes on, if it is the rightful primary.
    fn as_primary(
        &self,
        record: Option<&LeaseRecord>,
        newest: Option<&LeaseRecord>,
        own: &OwnServer,
    ) -> Option<LeaseRecord> {
        let Some(survey) = &self.view.survey else {
            return record.filter(|it| self.local.is_urgent(it, &own.server)).cloned();
        };
        let me = &survey.me;
        if !me.is_primary() || !own.server.is_primary() || own.server.failover != Failover::None {
            return None;
        }
        let leader = leader(survey).ok();
        let held = newest.filter(|it| holds(survey, it, me));
        if leader.map_or(held.and(record).is_none(), |it| !survey.is_me(it)) {
            return None;
        }
        // With the Lease lost, a primary that may have been replaced must first hear from the others.
        let is_unsure = record.is_none() && newest.is_some_and(|it| is_stranded(it, &own.server));
        if is_unsure && survey.members().any(Node::is_silent) {
            return None;
        }
        let (primary, epoch) = (me.endpoint.clone(), term_under(survey, me).epoch);
        Some(match held {
            Some(held) => LeaseRecord { primary, epoch: epoch.max(held.epoch), ..held.clone() },
            None => {
                let next = newest.map_or(0, |it| it.epoch).saturating_add(1);
                let first = LeaseRecord::new(primary, epoch.max(next), String::new());
                // After a switchover, the old primary is already attached.
                let followers = own.admitted.iter().cloned().map(Follower::new).collect();
                LeaseRecord { followers, ..first }
            }
        })
    }
}

/// A gate opens by itself once it finds the record.
fn promote(survey: &Survey, record: &LeaseRecord) -> Vec<Step> {
    let server = survey.me.endpoint.clone();
    let steps = [Step::Record(term_as_chosen(survey, record)), Step::Promote { server }];
    steps.into_iter().filter(|_| survey.me.server().is_some()).collect()
}

/// What a server needs that is not the record's running primary. It only tightens.
fn keep_fenced(
    local: &Local,
    view: &LeaseView,
    record: Option<&LeaseRecord>,
    configured: Fence,
) -> Vec<Step> {
    let (Some(own), Some(record)) = (&view.own, record) else { return Vec::new() };
    let is_holder = record.primary == local.me
        || view.survey.as_ref().is_some_and(|it| holds(it, record, &it.me));
    if is_holder && own.server.is_primary() && !record.protected {
        return Vec::new();
    }
    let needed = own.fence.min_replicas.max(1);
    let mut steps = set_fence(
        own,
        fence(configured, if is_holder && own.server.is_primary() { needed } else { 1 }),
    );
    let holder = vec![record.primary.clone()];
    if !is_holder && (own.admitted != holder || own.has_stale_user) {
        steps.push(Step::Admit(holder));
    }
    steps
}
