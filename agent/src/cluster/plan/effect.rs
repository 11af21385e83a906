//! What the cluster's gate, reconciler and actions ask their pod to do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Election, Step};
use crate::cluster::model::{Peer, Survey};
use crate::model::cluster::NodeId;
use crate::model::overrides::{ELECTION_BAR, Hold};
use crate::model::state::cluster::ClusterState;
use crate::model::{Endpoint, Member, Problem, ServerVersion};

/// Where a server answers, or `None` for this pod's own.
pub type At = Option<Endpoint>;

/// The write pause times out, in case the returning server never starts.
pub const WRITE_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub enum Effect {
    /// A planned step on one node. `what` says it in words.
    Take {
        on: At,
        step: Step,
        what: String,
    },
    Record(Change),
    Configure {
        on: At,
        name: &'static str,
        value: &'static str,
    },
    /// Sets `cluster-replica-no-failover`. It is recorded first, so that it is still undone after a
    /// sidecar crash. It is set even if the volume cannot be written.
    BarOwnElection,
    /// Ends an override. An election bar stays if a full sync has begun since the survey.
    GiveBack(Hold, ServerVersion),
    PauseWrites(At),
    /// As `PauseWrites`, but it fails with `Written` if a client has written to that primary since
    /// its election.
    PauseIfUnwritten(Endpoint),
    Unpause(At),
    WriteNodesFile(String),
    /// It fails with `open_slot` while an atomic migration runs there.
    CheckNoMigration(At, Option<ServerVersion>),
    /// Sends `CLUSTER FAILOVER`, and fails with `candidate_refused` if that is refused.
    AskToStand(At),
    /// Waits until the old primary is a replica, and else fails with `lost`.
    AwaitDemotion {
        old: At,
        version: Option<ServerVersion>,
        max_wait: Duration,
        lost: Problem,
    },
    /// Finishes this server's open slots, or rolls them back.
    CloseOwnSlots,
    /// Asks that member's agent to survey everyone. It is only a hint.
    Nudge(Member),
}

/// A change to the state file. It is a function, because other processes change the file too.
#[derive(Clone)]
pub struct Change {
    what: &'static str,
    pub apply: Arc<dyn Fn(&mut ClusterState) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
#[error("a client has written to the new primary")]
pub struct Written;

impl Effect {
    pub fn record(
        what: &'static str,
        change: impl Fn(&mut ClusterState) + Send + Sync + 'static,
    ) -> Self {
        Self::Record(Change { what, apply: Arc::new(change) })
    }

    /// Applies this effect's change to an in-memory copy of the state.
    pub fn applied_to(self, state: &mut ClusterState) -> Self {
        match &self {
            Self::Record(change) => (change.apply)(state),
            Self::BarOwnElection => state.overrides.election_barred = true,
            Self::GiveBack(hold, _) => hold.clear(&mut state.overrides),
            _ => {}
        }
        self
    }

    pub fn take(survey: &Survey, peer: &Peer, step: &Step) -> Vec<Self> {
        let take = |on: &Peer| Self::Take {
            on: on.at(),
            step: step.clone(),
            what: describe(survey, peer, step),
        };
        match step {
            Step::Forget { on, .. } => {
                on.iter().filter_map(|id| Some(take(survey.node(*id)?.0))).collect()
            }
            _ => vec![take(peer)],
        }
    }

    /// `None` if the node does not answer.
    pub fn bar(survey: &Survey, id: NodeId) -> Option<Self> {
        Some(Self::Configure { on: survey.node(id)?.0.at(), name: ELECTION_BAR, value: "yes" })
    }

    pub fn record_left_behind(survey: &Survey, replicas: &[NodeId]) -> Self {
        let mut records = survey.left_behind.clone();
        replicas.iter().for_each(|id| records.record_leave(*id, survey.at));
        Self::record("who is left behind", move |state| state.left_behind.merge(&records))
    }

    pub fn record_departures(survey: &Survey) -> Self {
        let departures = survey.departures.clone();
        Self::record("who has left", move |state| state.departures.merge(&departures))
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.what)
    }
}

/// For logs and progress.
pub fn describe(survey: &Survey, peer: &Peer, step: &Step) -> String {
    let name = peer.name();
    match step {
        Step::Claim { add, .. } if add.is_empty() => format!("taking back the slots of {name}"),
        Step::Claim { add, .. } => format!("giving {name} its first {} slots", add.len()),
        Step::Seize(slots) => format!("giving {name} the {} slots of a lost shard", slots.len()),
        Step::Meet { places, .. } => format!("introducing {name} to {} other nodes", places.len()),
        Step::Follow(id) => format!("making {name} a replica of {}", survey.name_of(*id)),
        Step::Forget { ghost, .. } => {
            format!("forgetting node {} ({})", ghost.short(), survey.name_of(*ghost))
        }
        Step::Reset { .. } => format!("resetting {name}, which has no keys and no slots"),
        Step::Elect(Election::Force) => {
            format!("calling an election of {name}, whose primary is gone")
        }
        Step::Elect(Election::Takeover) => format!("making {name} a primary without a vote"),
    }
}
