//! What a Sentinel's agent has learned from every Sentinel and data member of its group.

use super::views::{Monitor, SentinelView, SentinelViews};
use crate::model::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    pub me: SentinelPeer,
    /// The other listed Sentinels.
    pub others: Vec<SentinelPeer>,
    /// The listed data members, except those that the primary records as having left.
    pub members: Vec<DataMember>,
    /// Whether the server that the Sentinels name answers this agent. `None` if it refuses the
    /// login, which shows only that something runs there.
    pub named_primary_answers: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentinelPeer {
    pub view: SentinelView,
    /// `None` if its agent may exist and did not answer.
    pub agent: Option<PeerAgent>,
    /// Listed before this Sentinel, so its turn comes first.
    pub goes_first: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataMember {
    pub listed: Endpoint,
    pub agent: Option<PeerAgent>,
    /// Its server says so, and its agent does not place it in another group.
    pub is_primary: bool,
    /// The replicas that are attached to it, members or not.
    pub replicas: Vec<Endpoint>,
}

/// The default describes a pod that has no agent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerAgent {
    pub announce: Option<Endpoint>,
    /// It is draining, runs an action, or is waiting for its turn to reset or restart.
    pub busy: bool,
    /// It is moving the primary, and may be rewriting the Sentinels' monitors.
    pub hands_over: bool,
    /// It goes by a Lease, so no Sentinel may monitor its group.
    pub has_lease: bool,
    pub departed: Vec<String>,
}

impl Survey {
    pub fn own(&self) -> Option<&Monitor> {
        self.me.view.monitor()
    }

    pub fn everyone(&self) -> impl Iterator<Item = &SentinelPeer> {
        self.others.iter().chain([&self.me])
    }

    pub fn views(&self) -> SentinelViews {
        SentinelViews(self.everyone().map(|peer| peer.view.clone()).collect())
    }

    pub fn member_at(&self, endpoint: &Endpoint) -> Option<&DataMember> {
        self.members.iter().find(|member| member.is_at(endpoint))
    }

    /// Whether the address is no member's. False unless every member's address is known.
    pub fn is_no_member(&self, endpoint: &Endpoint) -> bool {
        !self.members.is_empty()
            && self.members.iter().all(|member| member.agent.is_some() && !member.is_at(endpoint))
    }

    /// A Sentinel can be listed at one address and announce another.
    pub fn is_same_sentinel(&self, one: &Endpoint, other: &Endpoint) -> bool {
        one == other || self.everyone().any(|peer| peer.is_at(one) && peer.is_at(other))
    }

    pub fn member_agents(&self) -> impl Iterator<Item = (&Endpoint, &PeerAgent)> {
        self.members.iter().filter_map(|member| Some((&member.listed, member.agent.as_ref()?)))
    }

    pub fn has_departed(&self, run_id: &str) -> bool {
        let agents = self.everyone().filter_map(|peer| peer.agent.as_ref());
        agents.flat_map(|agent| &agent.departed).any(|departed| departed == run_id)
    }
}

impl SentinelPeer {
    pub fn is_at(&self, endpoint: &Endpoint) -> bool {
        self.view.sentinel == *endpoint || announced(&self.agent) == Some(endpoint)
    }

    pub fn is_busy(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.busy)
    }
}

impl DataMember {
    /// Where Sentinels and clients should reach it.
    pub fn address(&self) -> &Endpoint {
        announced(&self.agent).unwrap_or(&self.listed)
    }

    pub fn is_at(&self, endpoint: &Endpoint) -> bool {
        self.listed == *endpoint || self.address() == endpoint
    }
}

fn announced(agent: &Option<PeerAgent>) -> Option<&Endpoint> {
    agent.as_ref()?.announce.as_ref()
}
