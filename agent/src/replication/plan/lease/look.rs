//! What one decision on the Lease goes by.

use std::time::{Duration, Instant};

use super::primary::{is_in_step, is_stranded};
use super::{has_begun, holds};
use crate::model::state::Pause;
use crate::model::state::lease::{Follower, LeaseRecord, LeaseState};
use crate::model::{Endpoint, Group};
use crate::replication::model::lease::{Fence, Lease, LeaseView, OwnServer};
use crate::replication::model::{Failover, Node, Server, Step, Survey};
use crate::replication::plan::leader::{leader, term_under};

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

/// A change in any of this calls for a look.
pub type Shape = (Option<Server>, Vec<(Endpoint, bool)>, Group, bool, bool);

impl Local {
    pub fn shape(&self) -> Shape {
        let replicas = self.server.iter().flat_map(|server| &server.replicas);
        let replicas = replicas.map(|it| (it.endpoint.clone(), is_in_step(it))).collect();
        let server = self.server.clone().map(Server::without_counters);
        (server, replicas, self.group.clone(), self.pause.is_some(), self.draining)
    }

    pub fn down_after(&self) -> Duration {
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

/// One look at the Lease and the group.
pub struct Look<'a> {
    pub local: &'a Local,
    pub lease: &'a Lease,
    pub view: &'a LeaseView,
    pub configured: Fence,
    pub began: Instant,
    pub now: Instant,
}

impl Look<'_> {
    pub fn write(&self, record: LeaseRecord) -> Step {
        let copy = self.view.survey.as_ref().and_then(Survey::lease);
        let latest = self.lease.record.iter().chain(copy).map(|it| it.revision).max();
        let revision = latest.unwrap_or(0).saturating_add(1);
        Step::WriteLease {
            version: self.lease.version.clone(),
            record: LeaseRecord { revision, ..record },
        }
    }

    /// The record from which this server goes on, if it is the rightful primary.
    pub fn as_primary(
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
