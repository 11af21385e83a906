//! When the sidecar looks at the Lease, and what follows for its server's role.

use std::time::{Duration, Instant};

use super::look::{Local, Look, Shape};
use super::primary::{Plan, Primary, set_fence};
use super::takeover::{Takeover, give_up_on_helpless_holder};
use super::{fence, follows, holder, holds};
use crate::model::StableFor;
use crate::model::state::lease::{LeaseRecord, LeaseState};
use crate::model::timers::NAMES_SETTLE;
use crate::replication::model::lease::{Fence, LeaseView, Login};
use crate::replication::model::{Node, Server, Step, Survey};
use crate::replication::plan::leader::leader;

/// How often the sidecar reads its own server's `INFO`.
const POLL: Duration = Duration::from_millis(500);
const WHEN_SETTLED: Duration = Duration::from_secs(10);
const WHEN_UNSETTLED: Duration = Duration::from_secs(1);
const WITHOUT_A_PRIMARY: Duration = Duration::from_millis(50);
/// After this long with no primary, the group is waiting for a person or a node.
const HURRY_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Arbiter {
    /// With whether the primary has gone unheard for `lease_down_after`.
    shape: Option<(Shape, bool)>,
    due: Option<Instant>,
    latest_chain: Vec<Step>,
    primary: Primary,
    takeover: Takeover,
    releasing: StableFor<()>,
}

/// The steps of one look.
#[derive(Debug, Default)]
pub struct Steps {
    /// They are taken in order, and a failure ends them.
    pub chain: Vec<Step>,
    /// What to record afterwards. The written record replaces its own if the chain gets that far.
    pub state: Option<LeaseState>,
}

impl Arbiter {
    /// How long to rest before the next call. Zero means that a look is due.
    pub fn rest(&mut self, local: &Local, now: Instant) -> Duration {
        let replica = local.server.as_ref().filter(|it| !it.is_primary());
        let left = replica
            .map(|it| local.down_after().saturating_sub(self.takeover.offset.see(it.offset, now)));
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
        self.takeover.has_stopped_all = false;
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
        if let Some((survey, record)) = view.survey.as_mut().zip(state.record.as_ref()) {
            give_up_on_helpless_holder(survey, record);
        }
        let (chain, pause) = match &view.lease {
            Ok(lease) => {
                let look = Look { local, lease, view: &view, configured, began, now };
                self.with_lease(&look, state.record.as_ref())
            }
            Err(_) => {
                (keep_fenced(local, &view, state.record.as_ref(), configured), WHEN_UNSETTLED)
            }
        };
        // Steps that did not help the first time must not flood the API server.
        let pause = match chain.is_empty() {
            true => pause,
            false if chain == self.latest_chain => pause.min(WHEN_UNSETTLED),
            false => Duration::ZERO,
        };
        self.due = Some(now + pause);
        self.latest_chain.clone_from(&chain);
        Steps { chain, state: Some(state) }
    }

    fn with_lease(&mut self, look: &Look, own_copy: Option<&LeaseRecord>) -> (Vec<Step>, Duration) {
        let Look { local, lease, view, configured, now, .. } = *look;
        let newest = view.survey.as_ref().map_or(own_copy, Survey::lease);
        // A Lease that was deleted or restored is older than a member's copy.
        let record =
            lease.record.as_ref().filter(|it| Some(it.rank()) >= newest.map(LeaseRecord::rank));
        if record.is_some_and(|it| it.claimed_by.is_some()) {
            self.takeover.claim_seen_at = Some(now);
        }
        if let Some((base, own)) =
            view.own.as_ref().and_then(|own| Some((look.as_primary(record, newest, own)?, own)))
        {
            self.takeover.end();
            let Plan { before, record: wanted, after, is_settled } =
                self.primary.plan(&base, look, own);
            let write = wanted.filter(|it| Some(it) != record).map(|it| look.write(it));
            let pause = if is_settled { WHEN_SETTLED } else { WHEN_UNSETTLED };
            return (before.into_iter().chain(write).chain(after).collect(), pause);
        }
        let mut steps = keep_fenced(local, view, newest, configured);
        let Some(survey) = &view.survey else { return (steps, WHEN_UNSETTLED) };
        if leader(survey).is_ok() || survey.nodes().any(Node::is_switching) {
            self.takeover.end();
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
        let is_news = self.takeover.leaderless.see((), now) < HURRY_FOR;
        steps.extend(self.takeover.next(look, survey, record));
        (steps, if is_news { WITHOUT_A_PRIMARY } else { WHEN_UNSETTLED })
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
