//! Every member of a cluster, asked at about the same time.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::address::Endpoint;
use crate::model::cluster::{Node, NodeId, Nodes, Place};
use crate::model::data_files::{DataFiles, Position};
use crate::model::launch::Phase;
use crate::model::settings::Member;
use crate::model::state::cluster::{ClusterState, Departures, Roster};
use crate::model::status::Status;
use crate::model::time::Timestamp;
use crate::model::version::ServerVersion;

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
}

#[derive(Clone, Debug)]
pub struct Peer {
    pub member: Member,
    /// Whether `peers` holds it.
    pub listed: bool,
    pub is_me: bool,
    pub server: Result<Server, Absence>,
    /// Absent if its agent did not answer, or it has none.
    pub agent: Option<Status>,
}

/// What a node says about itself.
#[derive(Clone, Debug)]
pub struct Server {
    pub nodes: Nodes,
    /// Where it answered.
    pub via: Endpoint,
    /// Where the other nodes should have it.
    pub place: Option<Place>,
    pub version: Option<ServerVersion>,
    pub run_id: String,
    pub cluster_ok: bool,
    pub current_epoch: u64,
    pub node_timeout: Duration,
    /// How long it refuses a node that it has forgotten.
    pub ban: Duration,
    /// Whether it has asked for votes since it started.
    pub has_stood: bool,
    /// Whether it has heard of a failed node since it started, and so may have planned to stand.
    pub has_seen_a_failure: bool,
    pub keys: u64,
    pub used_memory: u64,
    pub maxmemory: u64,
    pub replication_id: String,
    pub offset: u64,
    /// The address that it replicates from, or tries to.
    pub follows: Option<Endpoint>,
    pub link_up: bool,
    /// Whether it is a replica that holds a whole copy from a sync in this run.
    pub has_synced: bool,
    /// As `has_synced`, but keys that it loaded at its start or had as a primary count too.
    pub whole: bool,
    pub in_full_sync: bool,
    /// Where it left its primary's history when it was promoted.
    pub fork: Option<Position>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absence {
    /// Nothing listens at its address.
    #[error("is not running")]
    Down,
    /// Its pod is probably gone, but DNS also drops the name of a pod that is not ready.
    #[error("has no address in DNS")]
    Nameless,
    #[error("is loading its data")]
    Loading,
    #[error("has an address at which something else answers")]
    Stranger,
    /// It may well be running.
    #[error("{0}")]
    Unknown(String),
}

impl Survey {
    pub fn me(&self) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.is_me)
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

    /// The member that answers and says that it has the shard's slots. Of two, the later elected.
    pub fn owner_of(&self, shard: &str) -> Option<(&Peer, &Server)> {
        let in_shard = self.answering().filter(|(peer, _)| peer.shard() == Some(shard));
        in_shard.filter(|(_, server)| server.me().serves_slots()).max_by_key(|(_, s)| s.me().epoch)
    }

    /// Whether the node does not answer, and nothing proves that it is down.
    pub fn is_silent(&self, id: NodeId) -> bool {
        let mut down = self.peers.iter().filter(|peer| matches!(peer.server, Err(Absence::Down)));
        self.node(id).is_none() && !down.any(|peer| self.roster.get(&id) == Some(&peer.member))
    }

    /// Whether it is a replica that lacks writes which its stopped primary has.
    pub fn is_left_behind(&self, id: NodeId) -> bool {
        self.left_behind.has_left(id)
    }

    /// How to speak of a node to a person.
    pub fn name_of(&self, id: NodeId) -> String {
        match self.roster.get(&id) {
            Some(member) => member.endpoint.to_string(),
            None => format!("node {}", id.short()),
        }
    }

    /// Passes on what is worth keeping. A name is dropped once no node knows its ID.
    pub fn merge_into(&self, persisted: &mut ClusterState) {
        persisted.roster.clone_from(&self.roster);
        persisted
            .roster
            .retain(|id, _| self.answering().any(|(_, server)| server.nodes.knows(*id)));
        persisted.departures.merge(&self.departures);
        persisted.departures.trim(persisted.node);
        persisted.left_behind.merge(&self.left_behind);
        persisted.left_behind.trim(persisted.node);
        let shard = self.me().and_then(Peer::shard).unwrap_or_default();
        let mates = self.members_of(shard).filter(|peer| !peer.is_me);
        let kept = mates.map(|peer| peer.persisted().map(|it| !it.keeps_nothing));
        let before = persisted.shard_keeps_data;
        persisted.shard_keeps_data = kept.into_iter().any(|keeps| keeps.unwrap_or(before));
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
        // One that was elected just as it left is needed again.
        let views = survey.present().flat_map(|(_, server)| server.nodes.owners());
        let owners: Vec<_> = views.map(|owner| owner.id).collect();
        let elected = |id: &NodeId| survey.node(*id).is_some_and(|(_, s)| s.me().serves_slots());
        for id in owners.into_iter().filter(elected).collect::<BTreeSet<_>>() {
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
                peer.server = Err(Absence::Stranger);
            }
        }
    }

    /// A link can look up after the primary has closed it, so a primary that is about to stop must
    /// be matched exactly.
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

impl Peer {
    /// What its server says, else what its agent remembers.
    pub fn id(&self) -> Option<NodeId> {
        self.server.as_ref().ok().map(Server::id).or_else(|| self.persisted()?.node)
    }

    pub fn name(&self) -> &Endpoint {
        &self.member.endpoint
    }

    pub fn shard(&self) -> Option<&str> {
        self.member.shard.as_deref()
    }

    pub fn persisted(&self) -> Option<&ClusterState> {
        Some(&self.agent.as_ref()?.state.as_ref()?.cluster)
    }

    pub fn draining(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.draining)
    }

    pub fn paused(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.paused.is_some())
    }

    /// Whether its `launch` has passed its first look at the volume, and has not ended.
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

impl Server {
    pub fn me(&self) -> &Node {
        self.nodes.me()
    }

    pub fn id(&self) -> NodeId {
        self.me().id
    }

    /// It has never been part of anything, or has been reset.
    pub fn blank(&self) -> bool {
        self.nodes.alone() && self.me().slots.is_empty() && self.keys == 0
    }

    /// Whether, as a replica, it has anything that is worth electing.
    pub fn holds_copy(&self) -> bool {
        self.whole && (self.has_synced || self.keys > 0)
    }

    /// Whom it follows, as it sees that node.
    pub fn primary(&self) -> Option<&Node> {
        self.nodes.get(self.me().primary?)
    }
}
