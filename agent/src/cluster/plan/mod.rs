//! Decisions about a Redis Cluster's membership. Slots are moved by [`super::slots::plan`].

pub mod dismiss;
pub mod effect;
mod elect;
pub mod electable;
pub mod fitness;
mod follow;
mod form;
pub mod founder;
pub mod gate;
mod ghosts;
pub mod join;
pub mod leave;
mod meet;
pub mod overrides;
pub mod power_loss;
pub mod promote;
pub mod reconciler;
mod records;
pub mod scope;
pub mod spread;
pub mod switchover;

use std::time::Duration;

use super::model::{Peer, Server, Survey};
use crate::model::cluster::{NodeId, Place, SlotSet};
use crate::model::{Cause, Problem};

pub use follow::head_of;

/// One change to one node. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Founds a shard. The epoch is taken only by a node that has none and knows nobody.
    Claim {
        epoch: u64,
        add: SlotSet,
        release: SlotSet,
    },
    /// Takes slots from an owner that is gone, with an epoch above all others.
    Seize(SlotSet),
    /// A node that knows nobody first takes the epoch, if there is one.
    Meet {
        places: Vec<Place>,
        epoch: Option<u64>,
    },
    Follow(NodeId),
    /// The only step that runs on other nodes, since one that is missed gossips the ID back.
    Forget {
        ghost: NodeId,
        on: Vec<NodeId>,
    },
    /// Only ever for a node with no keys and no slots. A hard reset changes its ID.
    Reset {
        hard: bool,
    },
    Elect(Election),
}

/// How a replica replaces a primary that is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// By a majority of the primaries, without waiting for the node timeout.
    Force,
    /// Without a vote.
    Takeover,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    Take(Step),
    Wait(Problem),
    Settled,
}

/// The node that a plan is for.
#[derive(Clone, Copy)]
struct PlannedNode<'a> {
    survey: &'a Survey,
    peer: &'a Peer,
    server: &'a Server,
}

/// What `peer` needs next, to be in its place in one cluster with the others.
///
/// `digest` is that of the list that every agent must have before a cluster is founded.
pub fn next(survey: &Survey, peer: &Peer, digest: Option<&str>) -> Next {
    next_with(survey, peer, digest, ghosts::next(survey))
}

/// `forget` is the same for every member, and takes a look at every view.
fn next_with(survey: &Survey, peer: &Peer, digest: Option<&str>, forget: Next) -> Next {
    let server = match &peer.server {
        Ok(server) => server,
        Err(_) => return Next::Wait(absent(peer, "it joins once it answers")),
    };
    let subject = PlannedNode { survey, peer, server };
    if survey.departures.has_left(server.id()) {
        return leave::after_leaving(survey, server);
    }
    if survey.own.discovers {
        return meet::moved(survey, server);
    }
    let founding = form::next(subject, digest);
    if founding != Next::Settled && survey.present().all(|(_, server)| server.nodes.alone()) {
        return founding;
    }
    // Any step goes ahead of a wait. If there is no step, the first wait is reported.
    let mut waiting = None;
    for next in [founding, meet::next(subject), follow::next(subject), forget] {
        match next {
            Next::Take(_) => return next,
            Next::Wait(_) => waiting = waiting.or(Some(next)),
            Next::Settled => {}
        }
    }
    waiting.unwrap_or(Next::Settled)
}

pub(super) fn absent(peer: &Peer, cure: &str) -> Problem {
    let why = peer.server.as_ref().err().map(ToString::to_string).unwrap_or_default();
    Problem::new(Cause::MemberAbsent, format!("{} {why}", peer.name()), cure)
}

fn joining(detail: impl Into<String>) -> Problem {
    Problem::new(
        Cause::Joining,
        detail,
        "this passes in seconds; if not, check that the bus ports are reachable, and that a Service \
         in front of them has `publishNotReadyAddresses`",
    )
}

/// The one member that a user means by `text`.
pub fn member_named<'a>(survey: &'a Survey, text: &str) -> Result<&'a Peer, Problem> {
    match survey.named(text)[..] {
        [peer] => Ok(peer),
        [] => Err(Problem::new(
            Cause::UnknownMember,
            format!("{text:?} is not a member of this cluster"),
            "name one that `status` lists",
        )),
        _ => Err(Problem::new(
            Cause::AmbiguousMember,
            format!("{text:?} fits several members"),
            "write it as host:port, or give its node ID",
        )),
    }
}

/// Between the surveys of an action. The servers talk to each other ten times a second.
pub const POLL: Duration = Duration::from_millis(100);

fn stopped() -> Problem {
    Problem::new(
        Cause::Cancelled,
        "the action was cancelled, or stopped because the pod is draining",
        "run it again to finish",
    )
}
