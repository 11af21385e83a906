//! One member, as its server and its agent describe it.

use super::Server;
use crate::model::data_files::{DataFiles, Position, can_sync_from};
use crate::model::state::lease::LeaseState;
use crate::model::state::replication::{ReplicationState, Term};
use crate::model::{Endpoint, Placement, ServerVersion, Unreachable};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// As in `peers`, or as first heard of.
    pub endpoint: Endpoint,
    /// Where members are found by address: the pod's name, by which the records know it.
    pub name: Option<Endpoint>,
    /// Other addresses of the same server.
    pub aliases: Vec<Endpoint>,
    /// False for a server that only a Sentinel or another server named.
    pub listed: bool,
    pub presence: Presence,
    pub version: Option<ServerVersion>,
    pub agent: Option<Agent>,
    /// Why its agent gave no answer.
    pub agent_fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    /// No usable answer. Replication treats every reason alike.
    Silent(Unreachable),
    /// Its `launch` waits at the gate, so its server does not run.
    Gated,
    Running(Server),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agent {
    pub persisted: ReplicationState,
    /// What the volume held before the server started.
    pub files: DataFiles,
    /// Where clients and Sentinels are sent.
    pub announce: Option<Endpoint>,
    pub paused: bool,
    pub draining: bool,
    /// It answers `primary` to the role probe.
    pub says_primary: bool,
    /// The `replica-priority` that its config asks for.
    pub priority: Option<u32>,
    pub placement: Placement,
}

impl Node {
    pub fn new(endpoint: Endpoint, presence: Presence) -> Self {
        let (name, aliases, version, agent, agent_fault) = Default::default();
        Self { endpoint, name, aliases, listed: true, presence, version, agent, agent_fault }
    }

    /// What the records call it.
    pub fn recorded_as(&self) -> &Endpoint {
        self.name.as_ref().unwrap_or(&self.endpoint)
    }

    pub fn ordinal(&self) -> Option<u32> {
        self.recorded_as().host.ordinal()
    }

    /// Why it gave no answer, for a person to read.
    pub fn silence(&self) -> Option<String> {
        let Presence::Silent(why) = &self.presence else { return None };
        let agent = self.agent_fault.as_ref().map(|it| format!(", and {it}")).unwrap_or_default();
        Some(format!("{} {why}{agent}", self.endpoint))
    }

    pub fn is(&self, endpoint: &Endpoint) -> bool {
        self.endpoint == *endpoint
            || self.recorded_as() == endpoint
            || self.aliases.contains(endpoint)
            || self.announced() == endpoint
    }

    pub fn announced(&self) -> &Endpoint {
        self.agent.as_ref().and_then(|agent| agent.announce.as_ref()).unwrap_or(&self.endpoint)
    }

    /// Every address for which `is` holds.
    pub fn addresses(&self) -> Vec<Endpoint> {
        let own = [&self.endpoint, self.recorded_as(), self.announced()];
        own.into_iter().chain(&self.aliases).cloned().collect()
    }

    pub fn placement(&self) -> Option<&Placement> {
        self.agent.as_ref().map(|agent| &agent.placement)
    }

    pub fn is_silent(&self) -> bool {
        matches!(self.presence, Presence::Silent(_))
    }

    pub fn server(&self) -> Option<&Server> {
        match &self.presence {
            Presence::Running(server) => Some(server),
            _ => None,
        }
    }

    pub fn replica(&self) -> Option<&Server> {
        self.server().filter(|server| !server.is_primary())
    }

    pub fn is_primary(&self) -> bool {
        self.server().is_some_and(Server::is_primary)
    }

    pub fn is_gated(&self) -> bool {
        self.presence == Presence::Gated
    }

    pub fn follows(&self, primary: &Self) -> bool {
        self.server().and_then(|server| server.upstream.as_ref()).is_some_and(|to| primary.is(to))
    }

    pub fn is_linked_to(&self, primary: &Self) -> bool {
        self.follows(primary) && self.server().is_some_and(|server| server.link_up)
    }

    pub fn persisted(&self) -> Option<&ReplicationState> {
        self.agent.as_ref().map(|agent| &agent.persisted)
    }

    /// `None` if its agent does not answer, or uses no Lease.
    pub fn lease(&self) -> Option<&LeaseState> {
        self.persisted()?.lease.as_ref()
    }

    /// `None` if it has never been in a group.
    pub fn term(&self) -> Option<&Term> {
        self.persisted().map(|persisted| &persisted.term).filter(|term| term.epoch > 0)
    }

    /// Whether its agent has recorded any replication id.
    pub fn has_history(&self) -> bool {
        self.term().is_some_and(|term| !term.history.is_empty())
    }

    /// Whether it was drained as the primary while a replica was behind.
    pub fn stopped_ahead(&self) -> bool {
        self.persisted().is_some_and(|persisted| persisted.stopped_ahead)
    }

    /// Whether its server is running `FAILOVER`.
    pub fn is_switching(&self) -> bool {
        self.server().is_some_and(|server| server.failover != super::Failover::None)
    }

    pub fn epoch(&self) -> u64 {
        self.term().map_or(0, |term| term.epoch)
    }

    /// Whether its own latest record names itself as the primary.
    pub fn was_primary(&self) -> bool {
        let is_itself =
            |term: &Term, primary| self.is(primary) || term.known_as.as_ref() == Some(primary);
        self.term().is_some_and(|term| term.primary.as_ref().is_some_and(|it| is_itself(term, it)))
    }

    pub fn files(&self) -> Option<&DataFiles> {
        self.agent.as_ref().map(|agent| &agent.files)
    }

    /// True too if a version is unknown.
    pub fn can_sync_from(&self, primary: &Self) -> bool {
        // A member at its gate has no server to ask, so assume it has the same data as the other.
        let field_ttls = [self, primary].iter().any(|it| it.server().is_some_and(|s| s.field_ttls));
        let versions = self.version.zip(primary.version);
        versions.is_none_or(|(mine, theirs)| can_sync_from(mine, theirs, field_ttls))
    }

    pub fn is_paused(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.paused)
    }

    pub fn is_draining(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.draining)
    }

    /// Its `replica-priority` when the agent is not overriding it with zero.
    pub fn wanted_priority(&self) -> u32 {
        let configured = self.agent.as_ref().and_then(|agent| agent.priority);
        configured.or_else(|| self.server()?.priority).unwrap_or(super::DEFAULT_PRIORITY)
    }

    /// `Server::fork`, unless its own election has recorded where its files end.
    pub fn fork(&self) -> Option<Position> {
        let is_recorded = |id: &String| self.term().is_some_and(|term| term.elected_as == *id);
        self.server()?.fork().filter(|fork| fork.exact || !is_recorded(&fork.replication_id))
    }

    /// It was promoted while empty and before any sync, so its recorded history does not apply.
    pub fn was_promoted_while_empty(&self) -> bool {
        self.server().zip(self.term()).is_some_and(|(server, term)| {
            server.is_primary()
                && server.keys == 0
                && term.primary.as_ref().is_some_and(|recorded| !self.is(recorded))
                && !term.shares(&[&server.previous_id, &server.id])
        })
    }

    /// Every id of its data: the recorded ones, plus those of the running server or of its files.
    pub fn ids(&self) -> Vec<&str> {
        let term = self.term().filter(|_| !self.was_promoted_while_empty());
        let mut ids: Vec<&str> =
            term.iter().flat_map(|term| &term.history).map(String::as_str).collect();
        match (self.server().filter(|server| server.synced), self.files()) {
            (Some(server), _) => ids.extend([server.previous_id.as_str(), server.id.as_str()]),
            (None, Some(files)) => {
                ids.extend(files.position.iter().map(|at| at.replication_id.as_str()));
                ids.push(&files.fingerprint);
            }
            (None, None) => {}
        }
        ids.retain(|id| !id.is_empty());
        ids
    }
}
