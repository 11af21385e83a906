//! Every member of a cluster, asked at about the same time.

use std::collections::{BTreeMap, BTreeSet};

use super::Server;
use crate::model::cluster::NodeId;
use crate::model::data_files::DataFiles;
use crate::model::state::cluster::{ClusterState, Departures, Roster};
use crate::model::status::Status;
use crate::model::{Cause, Endpoint, Member, Phase, Placement, Problem, Timestamp, Unreachable};

/// A linked replica that is further behind is still working off a backlog.
const CAUGHT_UP_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub at: Timestamp,
    /// Those of `peers` in their order, then the nodes that this one knows and the list lacks.
    pub peers: Vec<Peer>,
    /// Merged from all agents, and brought up to date with the answers.
    pub roster: Roster,
    pub departures: Departures,
    pub left_behind: Departures,
    pub own: OwnConfig,
    /// Only some shards were asked, and `peers` lacks the others.
    pub is_partial: bool,
}

/// Whom a survey asks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Everyone,
    /// These, and this pod's own.
    Shards(BTreeSet<String>),
}

/// What only this pod knows about its own config.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnConfig {
    pub auto_join: bool,
    /// The members were found through headless Services, and their shards are not known.
    pub discovers: bool,
    pub min_shards: usize,
    pub keeps_nothing: bool,
    pub spreads_primaries: bool,
    /// The user's config has `cluster-replica-no-failover yes`.
    pub bars_election: bool,
}

#[derive(Clone, Debug)]
pub struct Peer {
    pub member: Member,
    /// Whether `peers` holds it.
    pub listed: bool,
    pub is_me: bool,
    pub server: Result<Server, Unreachable>,
    /// Absent if its agent did not answer, or it has none.
    pub agent: Option<Status>,
}

impl Survey {
    pub fn me(&self) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.is_me)
    }

    /// This pod's server, or why there can be no action.
    pub fn own(&self) -> Result<(&Peer, &Server), Problem> {
        self.answering().find(|(peer, _)| peer.is_me).ok_or_else(|| {
            let why = self.me().and_then(|me| me.server.as_ref().err());
            let detail =
                format!("the server {}", why.map_or("is absent".into(), ToString::to_string));
            Problem::new(Cause::ServerAbsent, detail, "see `status`, and try again once it answers")
        })
    }

    /// The members whose servers answer.
    pub fn answering(&self) -> impl Iterator<Item = (&Peer, &Server)> {
        self.peers.iter().filter_map(|peer| Some((peer, peer.server.as_ref().ok()?)))
    }

    /// As `answering`, without those that have left.
    pub fn present(&self) -> impl Iterator<Item = (&Peer, &Server)> {
        self.answering().filter(|(_, server)| !self.departures.has_left(server.id()))
    }

    /// The node with this ID, if it answers.
    pub fn node(&self, id: NodeId) -> Option<(&Peer, &Server)> {
        self.answering().find(|(_, server)| server.id() == id)
    }

    /// The member that a user means by `text`: a pod name, a host, `host:port` or a node ID.
    pub fn named(&self, text: &str) -> Vec<&Peer> {
        let has_id = |peer: &Peer| peer.id().is_some_and(|id| text.parse() == Ok(id));
        self.peers.iter().filter(|peer| peer.member.answers_to(text) || has_id(peer)).collect()
    }

    /// The shards of `peers`, in the order of their first members.
    pub fn shards(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for name in self.peers.iter().filter(|peer| peer.listed).filter_map(Peer::shard) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    pub fn members_of<'a>(&'a self, shard: &str) -> impl Iterator<Item = &'a Peer> {
        self.peers.iter().filter(move |peer| peer.shard() == Some(shard))
    }

    pub fn shard_of(&self, id: NodeId) -> Option<&str> {
        self.roster.get(&id)?.shard.as_deref()
    }

    /// The answering member that claims the shard's slots. If two do, the higher epoch wins.
    pub fn owner_of(&self, shard: &str) -> Option<(&Peer, &Server)> {
        let in_shard = self.answering().filter(|(peer, _)| peer.shard() == Some(shard));
        in_shard.filter(|(_, server)| server.me().serves_slots()).max_by_key(|(_, s)| s.me().epoch)
    }

    /// Whether this survey has left out the node's shard.
    pub fn skips(&self, id: NodeId) -> bool {
        self.is_partial && self.shard_of(id).is_some_and(|it| self.members_of(it).next().is_none())
    }

    /// Whether the node does not answer, and nothing proves that it is down.
    pub fn is_silent(&self, id: NodeId) -> bool {
        let mut down =
            self.peers.iter().filter(|peer| matches!(peer.server, Err(Unreachable::NotListening)));
        self.node(id).is_none() && !down.any(|peer| self.roster.get(&id) == Some(&peer.member))
    }

    /// Whether it is a replica that lacks writes which its stopped primary has.
    pub fn is_left_behind(&self, id: NodeId) -> bool {
        self.left_behind.has_left(id)
    }

    /// The node's name in messages.
    pub fn name_of(&self, id: NodeId) -> String {
        match self.roster.get(&id) {
            Some(member) => member.endpoint.to_string(),
            None => format!("node {}", id.short()),
        }
    }

    /// The update that saves this survey to the state file. IDs that no node knows are dropped.
    pub fn merger(&self) -> impl Fn(&mut ClusterState) + use<> {
        let mut roster = self.roster.clone();
        roster.retain(|id, _| self.answering().any(|(_, server)| server.nodes.knows(*id)));
        let (departures, left_behind) = (self.departures.clone(), self.left_behind.clone());
        let shard = self.me().and_then(Peer::shard).unwrap_or_default();
        let mates = self.members_of(shard).filter(|peer| !peer.is_me);
        let keep: Vec<_> = mates.map(|peer| peer.persisted().map(|it| !it.keeps_nothing)).collect();
        move |persisted| {
            persisted.roster.clone_from(&roster);
            persisted.departures.merge(&departures);
            persisted.departures.trim(persisted.node);
            persisted.left_behind.merge(&left_behind);
            persisted.left_behind.trim(persisted.node);
            let before = persisted.shard_keeps_data;
            persisted.shard_keeps_data = keep.iter().any(|keeps| keeps.unwrap_or(before));
        }
    }

    /// Merges what the agents remember, then what the servers say.
    pub fn new(at: Timestamp, mut peers: Vec<Peer>) -> Self {
        let mut survey = Self { at, ..Self::default() };
        for persisted in peers.iter().filter_map(Peer::persisted) {
            survey.roster.extend(persisted.roster.iter().map(|(id, member)| (*id, member.clone())));
            survey.departures.merge(&persisted.departures);
            survey.left_behind.merge(&persisted.left_behind);
        }
        survey.discard_wrong_answers(&mut peers);
        discard_foreign_copies(&mut peers);
        let listed_last =
            peers.iter().filter(|p| !p.listed).chain(peers.iter().filter(|p| p.listed));
        for peer in listed_last {
            let (Some(id), former) = (peer.id(), peer.persisted().and_then(|m| m.node)) else {
                continue;
            };
            if peer.shard().is_some() {
                survey.roster.insert(id, peer.member.clone());
            }
            // Its agent has yet to notice the new ID.
            if former.is_some_and(|former| former != id && survey.departures.has_left(former))
                && survey.departures.left_at(id).is_none()
            {
                survey.departures.record_leave(id, Timestamp(0));
            }
        }
        survey.peers = peers;
        // A node that was elected just as it left serves slots, so it counts as a member again.
        let views = survey.present().flat_map(|(_, server)| server.nodes.owners());
        let owners: BTreeSet<_> = views.map(|owner| owner.id).collect();
        let elected = |id: &NodeId| survey.node(*id).is_some_and(|(_, s)| s.me().serves_slots());
        for id in owners.into_iter().filter(elected).collect::<Vec<_>>() {
            survey.departures.record_return(id);
        }
        let back = survey.answering().filter(|(_, server)| survey.has_caught_up(server));
        for id in back.map(|(_, server)| server.id()).collect::<Vec<_>>() {
            survey.left_behind.record_return(id);
        }
        survey
    }

    /// A stale name and a reused IP make one member answer for another. Where no agent says who
    /// answered, the node ID does.
    fn discard_wrong_answers(&self, peers: &mut [Peer]) {
        let listed: Vec<_> = peers.iter().filter(|p| p.listed).map(|p| p.name().clone()).collect();
        let is_name = |endpoint: &Endpoint| endpoint.host.ip().is_none();
        for peer in peers.iter_mut().filter(|peer| peer.listed && peer.agent.is_none()) {
            let owner = peer.id().and_then(|id| self.roster.get(&id)).map(|it| &it.endpoint);
            // An IP in `peers` passes from one node to another as a matter of course.
            if owner.is_some_and(|it| it != peer.name() && is_name(it) && listed.contains(it)) {
                peer.server = Err(Unreachable::stranger());
            }
        }
    }

    /// A link can still show as up after the primary has closed it. So if the primary is draining,
    /// the replica must have reached its exact offset.
    fn has_caught_up(&self, server: &Server) -> bool {
        let Some((peer, primary)) = server.me().primary.and_then(|id| self.node(id)) else {
            return server.me().flags.primary;
        };
        let allowed = if peer.draining() { 0 } else { CAUGHT_UP_BYTES };
        server.link_up
            && server.replication_id == primary.replication_id
            && primary.offset.saturating_sub(server.offset) <= allowed
    }
}

/// Replication checks no node ID, so a replica copies whoever has its primary's address. A copy of
/// a primary with other slots is none of its own shard's: it is neither ready nor electable.
fn discard_foreign_copies(peers: &mut [Peer]) {
    let servers = peers.iter().filter_map(|peer| peer.server.as_ref().ok());
    let primaries = servers.filter(|server| server.me().flags.primary);
    let sources: BTreeMap<_, _> =
        primaries.map(|it| (it.replication_id.clone(), it.me().clone())).collect();
    for server in peers.iter_mut().filter_map(|peer| peer.server.as_mut().ok()) {
        let ends = server.primary().zip(sources.get(&server.replication_id));
        if ends.is_some_and(|(own, source)| {
            own.id != source.id
                && own.serves_slots()
                && own.slots.intersection(&source.slots).is_empty()
        }) {
            (server.link_up, server.has_synced, server.whole) = (false, false, false);
        }
    }
}

impl Peer {
    /// What its server says, else what its agent remembers.
    pub fn id(&self) -> Option<NodeId> {
        self.server.as_ref().ok().map(Server::id).or_else(|| self.persisted()?.node)
    }

    pub fn name(&self) -> &Endpoint {
        &self.member.endpoint
    }

    /// Where its server last answered, or `None` for this pod's own.
    pub fn at(&self) -> Option<Endpoint> {
        (!self.is_me).then(|| self.server.as_ref().map_or(self.name(), |it| &it.via).clone())
    }

    pub fn shard(&self) -> Option<&str> {
        self.member.shard.as_deref()
    }

    pub fn persisted(&self) -> Option<&ClusterState> {
        Some(&self.agent.as_ref()?.state.as_ref()?.cluster)
    }

    pub fn placement(&self) -> Option<&Placement> {
        self.agent.as_ref().map(|agent| &agent.placement)
    }

    pub fn draining(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.draining)
    }

    pub fn paused(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.paused.is_some())
    }

    /// Whether its `launch` has inspected the volume, and is still running.
    pub fn launching(&self) -> bool {
        let phase = |agent: &Status| agent.launch.as_ref().map(|launch| launch.phase);
        self.agent.as_ref().is_some_and(|agent| {
            agent.launch_running && matches!(phase(agent), Some(Phase::Gated | Phase::Started))
        })
    }

    /// What its volume held when it last started, or holds while it waits to.
    pub fn files(&self) -> Option<&DataFiles> {
        self.agent.as_ref()?.launch.as_ref()?.data.as_ref()
    }
}
