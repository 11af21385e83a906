//! What every member and Sentinel of the group answered.

use super::{Node, Presence};
use crate::model::sentinel::Followers;
use crate::model::state::lease::LeaseRecord;
use crate::model::state::replication::{Membership, ReplicationState, SwitchoverRecord};
use crate::model::{Endpoint, Timestamp, Unreachable};
use crate::sentinel::model::{Answer, SentinelViews};

#[derive(Clone, Debug, PartialEq)]
pub struct Survey {
    pub at: Timestamp,
    /// This member.
    pub me: Node,
    /// How many of `others` come before it in `peers`.
    pub my_place: usize,
    /// In the order of `peers`, then the unlisted.
    pub others: Vec<Node>,
    pub sentinels: SentinelViews,
    pub unwritten: Unwritten,
    /// An operator owns the topology, and the members are the pods that could be found.
    pub discovered: bool,
    /// A Lease decides who the primary is.
    pub has_lease: bool,
    /// A Service selects the primary by the label that its agent sets.
    pub has_role_label: bool,
    /// Why each Sentinel that was found is left out, such as for its password.
    pub ignored_sentinels: Vec<String>,
    /// The record of each Sentinel's agent that answered. Only a gate asks for them.
    pub followers: Vec<Followers>,
}

/// Whether each backlog proves that no client has written since this member and the primary
/// diverged. They are read only while this member seems to hold writes that the primary lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unwritten {
    pub primary: bool,
    pub own: bool,
}

/// What the Sentinels agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SentinelConsensus<'a> {
    NoSentinels,
    /// A majority answers that it monitors nothing.
    Unmonitored,
    /// A majority agrees, and none that answers knows of a later failover.
    Names {
        primary: &'a Endpoint,
        epoch: u64,
    },
    Unknown,
}

impl Survey {
    /// In the order of `peers`, which breaks every tie.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        let (before, after) = self.others.split_at(self.my_place.min(self.others.len()));
        before.iter().chain([&self.me]).chain(after)
    }

    /// A stale name and a reused IP can make one server answer for two members. The answer then
    /// counts for this pod, or for the only one whose agent also answered, or else for neither.
    /// Returns the members whose answers were discarded.
    pub fn discard_repeated_answers(&mut self) -> Vec<Endpoint> {
        let run_id = |node: &Node| node.server().map(|server| server.run_id.clone());
        let is_doubtful = |node: &Node| {
            let same =
                |other: &&Node| other.endpoint != node.endpoint && run_id(other) == run_id(node);
            let mut twins = self.nodes().filter(same).filter(|_| node.server().is_some());
            twins.any(|twin| node.agent.is_none() || twin.agent.is_some())
        };
        let doubtful = self.others.iter().filter(|node| is_doubtful(node));
        let doubtful: Vec<_> = doubtful.map(|node| node.endpoint.clone()).collect();
        for node in self.others.iter_mut().filter(|node| doubtful.contains(&node.endpoint)) {
            let why = Unreachable::Foreign("leads to the server of another member".into());
            (node.presence, node.version, node.agent) = (Presence::Silent(why), None, None);
        }
        doubtful
    }

    /// The listed members that have not left.
    pub fn members(&self) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|node| node.listed && !self.has_left(node))
    }

    pub fn find(&self, endpoint: &Endpoint) -> Option<&Node> {
        let by_name = self.nodes().find(|node| node.endpoint == *endpoint);
        by_name.or_else(|| self.nodes().find(|node| node.is(endpoint)))
    }

    /// As `find`, for an address from a record: its member may have moved since.
    pub fn find_recorded(&self, endpoint: &Endpoint) -> Option<&Node> {
        let was_it =
            |node: &&Node| node.term().is_some_and(|t| t.known_as.as_ref() == Some(endpoint));
        let found = self.find(endpoint);
        found.filter(|node| node.listed).or_else(|| self.nodes().find(was_it)).or(found)
    }

    pub fn is_me(&self, node: &Node) -> bool {
        node.endpoint == self.me.endpoint
    }

    pub fn persisted_states(&self) -> impl Iterator<Item = &ReplicationState> {
        self.nodes().filter_map(Node::persisted)
    }

    /// The latest `leave` or `join` of a member that any agent knows of.
    pub fn membership(&self, member: &Endpoint) -> Option<&Membership> {
        self.persisted_states()
            .filter_map(|persisted| persisted.membership(member))
            .max_by_key(|m| m.rank())
    }

    pub fn has_left(&self, node: &Node) -> bool {
        self.membership(&node.endpoint).is_some_and(|entry| entry.left)
    }

    /// The newest copy of the Lease's record. Another installation's volume does not count.
    pub fn lease(&self) -> Option<&LeaseRecord> {
        let is_ours = |(node, record): &(&Node, &LeaseRecord)| {
            self.is_me(node) || self.find_recorded(&record.primary).is_some_and(|it| it.listed)
        };
        let copies = self.nodes().filter_map(|node| Some((node, node.lease()?.record.as_ref()?)));
        let newest = copies.filter(is_ours).map(|(_, record)| record).max_by_key(|it| it.rank());
        newest.filter(|_| self.has_lease)
    }

    pub fn my_switchover(&self) -> Option<&SwitchoverRecord> {
        self.me.persisted()?.handover.as_ref()
    }

    /// Switchovers that other agents are running. An agent whose server is down is left out.
    pub fn foreign_switchovers(&self) -> impl Iterator<Item = (&Node, &SwitchoverRecord)> {
        let running = self.others.iter().filter(|node| node.server().is_some());
        running.filter_map(|node| Some((node, node.persisted()?.handover.as_ref()?)))
    }

    pub fn consensus(&self) -> SentinelConsensus<'_> {
        let views = &self.sentinels;
        if views.0.is_empty() {
            return SentinelConsensus::NoSentinels;
        }
        let idle = views.0.iter().filter(|view| view.answer == Answer::NotMonitoring).count();
        if idle >= views.majority() {
            return SentinelConsensus::Unmonitored;
        }
        let latest = views.latest().map_or(0, |monitor| monitor.epoch);
        // While the group is being registered, a Sentinel that monitors nothing does not object.
        let support = |primary: &Endpoint| {
            let same = |other| other == primary || self.find(primary).is_some_and(|n| n.is(other));
            let naming = views.monitors().filter(|monitor| same(&monitor.primary)).count();
            if naming == views.monitors().count() { naming + idle } else { naming }
        };
        views
            .monitors()
            .find(|monitor| {
                monitor.epoch == latest && support(&monitor.primary) >= views.majority()
            })
            .map_or(SentinelConsensus::Unknown, |monitor| SentinelConsensus::Names {
                primary: &monitor.primary,
                epoch: latest,
            })
    }

    /// Sentinel's epoch, as far as any Sentinel answers.
    pub fn sentinel_epoch(&self) -> Option<u64> {
        self.sentinels.latest().map(|monitor| monitor.epoch)
    }

    /// The address for `REPLICAOF`. Sentinel repoints a replica that uses any form but its own.
    pub fn address_of(&self, primary: &Node) -> Endpoint {
        let named = self.sentinels.latest().map(|monitor| &monitor.primary);
        named.filter(|named| primary.is(named)).unwrap_or(&primary.endpoint).clone()
    }
}
