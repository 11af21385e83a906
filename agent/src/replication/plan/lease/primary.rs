//! How the primary keeps the record, its followers' users and its fence in line.
//!
//! Whatever tightens comes before the write, and whatever loosens comes after it.

use std::time::Duration;

use super::look::Look;
use super::{fence, follows};
use crate::model::state::lease::{Follower, LeaseRecord};
use crate::model::{AttachedReplica, Endpoint, StableFor};
use crate::replication::model::lease::{Fence, LeaseView, Login, OwnServer};
use crate::replication::model::{Node, Server, Step, Survey};
use crate::replication::plan::rejoin::check_follow;
use crate::replication::plan::repair::record_term;

/// The fence closes at a lag of 3, which leaves a second to change the record first.
const IN_STEP_LAG: u64 = 1;
/// A follower that is only busy keeps its link for this long.
const LOST_AT_LAG: u64 = 5;
/// A primary that loses several followers at once is likely the one that is cut off, so it leaves
/// them time to take over.
const YIELD_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Primary {
    /// The replication id and the admitted members, with the offset when they were first seen.
    latest_cut: Option<((String, Vec<Endpoint>), u64)>,
    outvoted: StableFor<()>,
}

#[derive(Default)]
pub struct Plan {
    pub before: Vec<Step>,
    /// Absent if the record must be left alone.
    pub record: Option<LeaseRecord>,
    pub after: Vec<Step>,
    pub is_settled: bool,
}

pub fn is_in_step(replica: &AttachedReplica) -> bool {
    // A replica is listed as online, at offset 0, while it still loads its snapshot.
    replica.online && replica.lag_seconds <= IN_STEP_LAG && replica.offset > 0
}

/// Whether writes are refused, or are about to be. That cannot wait for a survey.
pub fn is_stranded(record: &LeaseRecord, server: &Server) -> bool {
    record.protected && !server.replicas.iter().any(is_in_step)
}

impl Primary {
    pub fn plan(&mut self, record: &LeaseRecord, look: &Look, own: &OwnServer) -> Plan {
        let Look { view, configured, now, .. } = *look;
        let server = &own.server;
        let is_contested = record.claimed_by.is_some()
            || (is_stranded(record, server) && server.replicas.iter().any(|it| it.online));
        if !is_contested || record.followers.len() < 2 {
            self.outvoted.end();
        } else if self.outvoted.see((), now) < YIELD_FOR {
            return Plan::default();
        }
        let (history, pause) = (server.id.clone(), look.local.pause.clone());
        let mut wanted = LeaseRecord { history, pause, claimed_by: None, ..record.clone() };
        let Some(survey) = &view.survey else {
            wanted.protected = false;
            let after = set_fence(own, fence(configured, 0));
            return Plan { record: Some(wanted), after, ..Plan::default() };
        };
        let admitted = self.list_followers(&mut wanted, survey, own);
        let is_listed = |member: &Endpoint| record.followers.iter().any(|it| it.member == *member);
        let kept: Vec<_> = own
            .admitted
            .iter()
            .filter(|it| is_listed(it) && admitted.contains(it))
            .cloned()
            .collect();

        // The server counts every replica, so each outsider raises the number that it needs.
        let is_outsider =
            |replica: &&AttachedReplica| survey.members().all(|it| !it.is(&replica.endpoint));
        let outsiders = server.replicas.iter().filter(|it| is_in_step(it)).filter(is_outsider);
        let needed = if wanted.protected { 1 + outsiders.count() as u64 } else { 0 };
        let (mut before, mut after) = (Vec::new(), Vec::new());
        if record.history != server.id {
            // After a restart, only this shows that its files are later than a follower's.
            before.extend(record_term(survey));
        }
        if kept != own.admitted {
            before.push(Step::Admit(kept.clone()));
        }
        let fence = set_fence(own, fence(configured, needed));
        if wanted.protected {
            before.extend(fence)
        } else {
            after.extend(fence)
        }
        if admitted != kept || own.has_stale_user {
            after.push(Step::Admit(admitted.clone()));
        }
        for node in admitted.iter().filter_map(|it| survey.find(it)).chain([&survey.me]) {
            after.extend(connect(view, survey, node));
        }
        let is_in_place = |node: &Node| {
            survey.is_me(node)
                || wanted.followers.iter().any(|it| it.synced && it.member == node.endpoint)
        };
        let is_settled = survey.members().all(is_in_place)
            && wanted.followers.len() == admitted.len()
            && server.replicas.iter().all(is_in_step)
            && (wanted.protected || admitted.is_empty());
        Plan { before, record: Some(wanted), after, is_settled }
    }

    /// Updates the followers and `protected`, and returns the members that may replicate.
    fn list_followers(
        &mut self,
        record: &mut LeaseRecord,
        survey: &Survey,
        own: &OwnServer,
    ) -> Vec<Endpoint> {
        let (me, server) = (&survey.me, &own.server);
        let key = (server.id.clone(), own.admitted.clone());
        self.latest_cut.take_if(|(known, _)| *known != key);
        let cut_at = self.latest_cut.get_or_insert((key, server.offset)).1;
        let link = |node: &Node| server.replicas.iter().find(|it| node.is(&it.endpoint));
        let may_follow = |node: &&Node| match link(node) {
            Some(link) => !link.online || link.lag_seconds < LOST_AT_LAG,
            None => {
                node.replica().is_some()
                    && (node.follows(me) || check_follow(survey, node, me).is_ok())
            }
        };
        let is_known = |node: &&Node| node.lease().is_some() || follows(survey, record, node);
        let members = survey.members().filter(|node| !survey.is_me(node));
        let members: Vec<_> = members.filter(is_known).filter(may_follow).collect();

        let was_synced =
            |node: &Node| record.followers.iter().any(|it| it.synced && it.member == node.endpoint);
        let has_caught_up =
            |node: &Node| link(node).is_some_and(|it| is_in_step(it) && it.offset >= cut_at);
        let may_succeed =
            |node: &&&Node| node.wanted_priority() > 0 && (!node.is_draining() || me.is_draining());
        let protects = |node: &&Node| {
            has_caught_up(node)
                || (record.protected && was_synced(node) && link(node).is_some_and(is_in_step))
        };
        // A member that has yet to get the setting may still obey Sentinel.
        let has_rival =
            own.has_sentinels || survey.members().any(|it| link(it).is_some() && !is_known(&it));
        let protected = !has_rival && members.iter().filter(may_succeed).any(protects);
        let is_covered =
            !protected || members.iter().filter(may_succeed).any(|it| has_caught_up(it));

        let follower = |node: &&Node| {
            let is_syncing = link(node).is_some_and(|it| !it.online);
            let synced = has_caught_up(node) || (protected && was_synced(node) && !is_syncing);
            let known = record.followers.iter().find(|it| it.member == node.endpoint);
            let unknown = known.map(|it| it.unknown.clone()).unwrap_or_default();
            Follower { member: node.endpoint.clone(), synced, unknown }
        };
        let must_stay = |it: &&Follower| {
            let is_cut = !own.admitted.contains(&it.member)
                && survey.find(&it.member).and_then(link).is_none();
            !(is_cut && is_covered) && members.iter().all(|node| node.endpoint != it.member)
        };
        let leaving = record.followers.iter().filter(must_stay).cloned();
        let mut followers: Vec<_> = members.iter().map(follower).chain(leaving).collect();
        followers.sort_by(|one, other| one.member.cmp(&other.member));
        (record.followers, record.protected) = (followers, protected);
        let mut admitted: Vec<_> = members.iter().map(|node| node.endpoint.clone()).collect();
        admitted.sort();
        admitted
    }
}

pub fn set_fence(own: &OwnServer, fence: Fence) -> Vec<Step> {
    Vec::from_iter((own.fence != fence).then_some(Step::SetFence(fence)))
}

/// Unlocks a follower, and points it at this primary if it may be overwritten.
fn connect(view: &LeaseView, survey: &Survey, node: &Node) -> Vec<Step> {
    let (me, server) = (&survey.me, || node.endpoint.clone());
    let unlock = match view.login(&node.endpoint) {
        Some(Login::Locked) => true,
        // An agent that has given up the Lease has also gone back to the shared user.
        Some(Login::Shared) => node.agent.is_none() || node.lease().is_some(),
        Some(Login::Own) | None => false,
    };
    let strays = node.replica().is_some()
        && !node.follows(me)
        && !node.is_paused()
        && survey.foreign_switchovers().next().is_none()
        && check_follow(survey, node, me).is_ok();
    let unlock = unlock.then(|| Step::SetLogin { server: server(), login: Login::Own });
    let follow = strays.then(|| Step::Follow { server: server(), primary: me.endpoint.clone() });
    unlock.into_iter().chain(follow).collect()
}
