//! Replication goes by address and checks no node ID, so a reused IP can fill a replica with the
//! wrong node's keys. The gate protects both a starting replica and the replicas of other nodes.

use std::time::Duration;

use super::{GateDecision, Identity, StartContext};
use crate::cluster::model::nodes_file::Correction;
use crate::cluster::model::{Peer, Server, Survey};
use crate::cluster::plan::elect::Voters;
use crate::cluster::plan::follow::missing_owner;
use crate::model::cluster::{Node, NodeId, Nodes, Place};
use crate::model::{Cause, Problem, Unreachable};

/// Added to the time that the cluster takes to detect a failed primary.
const ELECTION_MARGIN: Duration = Duration::from_secs(5);

/// Where the starting node, whose file is `nodes`, should look for `node`.
pub fn correction(survey: &Survey, nodes: &Nodes, node: &Node, cloned: bool) -> Correction {
    if node.id == nodes.me().id {
        return Correction::Keep;
    }
    let starting = || {
        let peer =
            survey.peers.iter().find(|peer| peer.id() == Some(node.id) && peer.launching())?;
        peer.persisted()?.starting_at
    };
    // A former primary follows its successor as soon as it hears of the election.
    let will_follow = || {
        let owner =
            survey.me().and_then(Peer::shard).and_then(|shard| missing_owner(survey, shard));
        owner.is_some_and(|owner| owner.id == node.id && owner.epoch > nodes.me().epoch)
    };
    match survey.node(node.id).and_then(|(_, server)| server.place).or_else(starting) {
        Some(place) => Correction::MoveTo(place),
        None if cloned || nodes.me().primary == Some(node.id) || will_follow() => Correction::Blank,
        None => Correction::Keep,
    }
}

pub(super) fn start(survey: &Survey, context: &StartContext, identity: Identity) -> GateDecision {
    // A primary that has been replaced must not serve a full sync to its old replicas either.
    let stays_primary = super::returning::former_primary(survey, context).is_some();
    let id = match identity {
        Identity::Restored(id) => Some(id),
        Identity::AsFound => context.nodes.map(|nodes| nodes.me().id).filter(|_| stays_primary),
        Identity::ReplicaOf(_) => None,
    };
    let Some((peer, replica)) = misled(survey, context.place, id) else {
        let mut views = survey.present().map(|(_, server)| &server.nodes).chain(context.nodes);
        let was_here = |owner: &Node| {
            Some(owner.id) != id && context.place.is_some_and(|place| owner.address.is_at(place))
        };
        let hold_syncs = survey.is_partial
            || (context.nodes.is_none() && unsure(survey))
            || views.any(|view| has_silent_orphan(survey, view, was_here));
        return GateDecision::Start { identity, hold_syncs };
    };
    // Once this node answers there, Redis would never find that primary failed.
    let will_be_elected = replica.has_synced
        && !survey.is_left_behind(replica.id())
        && Voters::of(survey, &replica.nodes).have_majority();
    let patient = context.waited < replica.node_timeout * 2 + ELECTION_MARGIN;
    if will_be_elected && patient && !context.accept_data_loss {
        return GateDecision::Wait(Problem::new(
            Cause::AddressInUse,
            format!("{} still takes this address for its primary's", peer.name()),
            "this node starts once that shard has elected a primary or found its old one",
        ));
    }
    GateDecision::Start { identity, hold_syncs: true }
}

/// Whether a node that started with its full syncs held can serve them now.
pub fn may_release_syncs(survey: &Survey, server: &Server) -> bool {
    let in_its_place = server.me().serves_slots() || server.link_up;
    // The servers drop a node's address once another has answered there.
    let was_here = |owner: &Node| {
        owner.flags.no_address || server.place.is_some_and(|place| owner.address.is_at(place))
    };
    misled(survey, server.place, Some(server.id())).is_none()
        && (in_its_place || !unsure(survey))
        && !has_silent_orphan(survey, &server.nodes, was_here)
}

/// Whether a primary that had this address is away, and a silent node may be following it. The
/// primary that it replaced is not listed as its replica yet, so its whole shard counts.
fn has_silent_orphan(survey: &Survey, view: &Nodes, was_here: impl Fn(&Node) -> bool) -> bool {
    let own_id = survey.me().and_then(Peer::id);
    let may_follow = |node: &Node, owner: &Node| {
        let shard = survey.shard_of(owner.id);
        node.primary == Some(owner.id)
            || (shard.is_some() && survey.shard_of(node.id) == shard && node.id != owner.id)
    };
    let mut away = view.owners().filter(|it| was_here(it) && survey.node(it.id).is_none());
    away.any(|owner| {
        let mut others = view.iter().filter(|node| Some(node.id) != own_id);
        others.any(|node| may_follow(node, owner) && survey.is_silent(node.id))
    })
}

/// A replica that takes `place` for the address of a node other than `id`. A full sync from there
/// would overwrite its keys, or pass another node's keys off as a valid copy.
fn misled(survey: &Survey, place: Option<Place>, id: Option<NodeId>) -> Option<(&Peer, &Server)> {
    let endpoint = place?.endpoint();
    survey.present().find(|(_, it)| it.follows.as_ref() == Some(&endpoint) && it.me().primary != id)
}

/// Whether a member of this node's shard does not answer, but may be running.
fn unsure(survey: &Survey) -> bool {
    let shard = survey.me().and_then(Peer::shard);
    let mut mates = survey.peers.iter().filter(|peer| !peer.is_me && peer.shard() == shard);
    mates.any(|peer| {
        peer.server.as_ref().is_err_and(|absence| *absence != Unreachable::NotListening)
    })
}
