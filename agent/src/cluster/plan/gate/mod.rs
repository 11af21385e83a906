//! Whether a cluster node may start, given what its volume holds and what the others say.
//!
//! Invariants:
//! 1. A returning primary does not start while its best replica is known to have a better copy. It
//!    has that replica elected, or waits (`returning::judge`).
//! 2. A primary that lost its keys does not start empty under its old ID (`returning::judge`),
//!    unless it has no persistence, a synced replica is empty too, or `--accept-data-loss` is
//!    given.
//! 3. A node with keys and no nodes.conf gets a rebuilt file, has its files set aside, or waits
//!    (`entry`, `adopt`), unless all other members are new or `--accept-data-loss` is given.
//! 4. If a replica that answers would sync from this address by mistake, the node waits, or starts
//!    with its full syncs held back (`addresses::start`).
//! 5. If an answering new primary is known to lack this node's writes, `following` takes the slots
//!    back or sets the files aside. The exception is an election that this gate called itself.

mod addresses;
pub mod machine;
mod new_file;
mod replaced;
mod returning;

use std::time::Duration;

use super::Election;
use super::follow::missing_owner;
use crate::cluster::model::{Peer, Survey};
use crate::model::cluster::{NodeId, Nodes, Place, SlotSet};
use crate::model::data_files::DataFiles;
use crate::model::state::cluster::ClusterState;
use crate::model::{Cause, Problem, Unreachable};

pub use addresses::{correction, may_release_syncs};
pub use new_file::new_file;
pub use replaced::{Following, following};
pub use returning::replicas_behind;

/// The node that wants to start.
pub struct StartContext<'a> {
    /// Its nodes.conf, if it has one.
    pub nodes: Option<&'a Nodes>,
    pub files: &'a DataFiles,
    pub persisted: &'a ClusterState,
    pub place: Option<Place>,
    /// False when it is paused, or under an operator where the pods cannot find each other.
    pub may_elect: bool,
    pub accept_data_loss: bool,
    pub waited: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateDecision {
    Start {
        identity: Identity,
        /// Some replica may still take this address for its primary's.
        hold_syncs: bool,
    },
    /// Have this replica replace the node, and ask again.
    Elect(NodeId, Election),
    Wait(Problem),
}

/// The node ID to start with. Given keys and no nodes.conf, a server would claim their slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// What nodes.conf says; without one, a new ID.
    AsFound,
    /// Its old ID as a primary, because its copy is the best.
    Restored(NodeId),
    /// A new ID, as a replica of this primary.
    ReplicaOf(NodeId),
}

pub fn entry(survey: &Survey, context: &StartContext) -> GateDecision {
    let identity = match returning::former_primary(survey, context) {
        Some(former) => returning::judge(survey, context, &former),
        None if has_stray_keys(survey, context) => Ok(Identity::AsFound),
        None if context.nodes.is_none() && context.files.has_usable_keys() => {
            adopt(survey, context)
        }
        None => Ok(Identity::AsFound),
    };
    match identity {
        Ok(identity) => addresses::start(survey, context, identity),
        Err(entry) => entry,
    }
}

/// Whether it has keys and no nodes.conf, while other shards serve every slot.
fn has_stray_keys(survey: &Survey, context: &StartContext) -> bool {
    let shard = survey.me().and_then(Peer::shard);
    let others = survey.present().filter(|(peer, _)| peer.shard() != shard);
    let served = SlotSet::from_ranges(others.flat_map(|(_, server)| server.me().slots.ranges()));
    context.nodes.is_none() && context.files.has_usable_keys() && served == SlotSet::all()
}

/// The identity for a node with keys and no nodes.conf, which no node lists as a primary.
fn adopt(survey: &Survey, context: &StartContext) -> Result<Identity, GateDecision> {
    let shard = survey.me().and_then(Peer::shard);
    let in_cluster = |owner: &&_| {
        survey.present().any(|(_, s)| !s.nodes.alone() && s.nodes.owners().any(|o| o == *owner))
    };
    if let Some(owner) = shard.and_then(|shard| missing_owner(survey, shard)).filter(in_cluster) {
        return Ok(Identity::ReplicaOf(owner.id));
    }
    // If every other member is new too, this is a restore of backups, which forms a new cluster.
    let is_new = |peer: &Peer| match &peer.server {
        Ok(server) => server.nodes.alone(),
        Err(Unreachable::Loading) => false,
        Err(_) => peer.launching() && peer.persisted().is_some_and(|m| m.starting_at.is_none()),
    };
    match survey.peers.iter().find(|peer| !peer.is_me && !is_new(peer)) {
        Some(peer) if !context.accept_data_loss => Err(GateDecision::Wait(Problem::new(
            Cause::KeysWithoutIdentity,
            format!(
                "the volume has keys and no nodes.conf, and {} {}",
                peer.name(),
                match &peer.server {
                    Ok(_) => "is in a cluster in which this shard has no slots".to_owned(),
                    Err(absence) => absence.to_string(),
                }
            ),
            "it starts once the members can say where it belongs; if its keys are not needed, empty the volume",
        ))),
        _ => Ok(Identity::AsFound),
    }
}
