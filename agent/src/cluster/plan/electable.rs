//! Which replicas must be barred from elections with `cluster-replica-no-failover`, and why.
//!
//! Redis elects any replica whose link was up not long ago. That includes one that a full sync has
//! emptied, and one that lacks writes which a stopped primary has on its volume.

use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::{Node, NodeId};
use crate::model::{Endpoint, Info, Member, Role};

/// A replica that has acknowledged nothing for longer is not keeping up.
const IN_STEP_SECONDS: u64 = 5;

/// Whether a replica has nothing that may be elected. Keys that it loaded at its start are a whole
/// copy too, if an old one.
pub fn lacks_copy(info: &Info) -> bool {
    info.role() == Some(Role::Replica) && !info.holds_whole_copy(info.keys() > 0)
}

/// Whether the node's own agent must keep it out of elections. `fit` is whether it has passed
/// `fitness::admission`.
pub fn must_be_barred(survey: &Survey, me: &Peer, server: &Server, fit: bool) -> bool {
    let id = server.id();
    if !is_barred_by_its_agent(me) {
        // A left-behind record that is new to this agent counts even if it has ended. Another agent
        // may have set the override, and only this one knows the value to restore.
        return survey.is_left_behind(id) || lacks_record(survey, me, id);
    }
    !(fit || server.has_synced)
        || survey.departures.has_left(id)
        || survey.is_left_behind(id)
        || would_depose_its_primary(survey, me, server)
}

/// Whether its primary has just returned. The servers keep that node marked as failed for up to two
/// node timeouts, and electing a replica then would cause a split brain.
pub fn would_depose_its_primary(survey: &Survey, peer: &Peer, server: &Server) -> bool {
    let is_taking_back = |mate: &Peer| {
        mate.launching()
            && mate.persisted().is_some_and(|persisted| persisted.taking_back.is_some())
    };
    let is_misjudged = |primary: &Node| {
        survey.node(primary.id).is_some_and(|(_, it)| primary.flags.failed || it.me().flags.replica)
    };
    server.primary().is_some_and(is_misjudged)
        || survey.members_of(peer.shard().unwrap_or_default()).any(is_taking_back)
}

/// The replicas of `primary` that have caught up, and whose agents will not lift the bar: they are
/// down, or of a release that does not know the record.
pub fn still_barred<'a>(survey: &'a Survey, primary: &Server) -> Vec<(&'a Peer, &'a Server)> {
    let replicas = survey.present().filter(|(_, it)| it.me().primary == Some(primary.id()));
    let forgotten = replicas.filter(|(peer, it)| {
        it.me().flags.no_failover
            && it.link_up
            && !survey.is_left_behind(it.id())
            && lacks_record(survey, peer, it.id())
            && !is_barred_by_its_agent(peer)
    });
    forgotten.collect()
}

fn is_barred_by_its_agent(peer: &Peer) -> bool {
    peer.persisted().is_some_and(|persisted| persisted.overrides.election_barred)
}

fn lacks_record(survey: &Survey, peer: &Peer, id: NodeId) -> bool {
    survey.left_behind.left_at(id)
        > peer.persisted().and_then(|persisted| persisted.left_behind.left_at(id))
}

/// The replicas that are not known to have reached `offset`, which `primary` had a moment ago.
/// One that is not running needs no bar, because it starts with one.
pub fn behind(survey: &Survey, primary: &Server, offset: u64) -> Vec<NodeId> {
    let is_behind = |id: &NodeId| match survey.node(*id) {
        Some((_, replica)) => {
            replica.me().primary == Some(primary.id())
                && !(replica.link_up && replica.offset >= offset)
        }
        None => survey.is_silent(*id),
    };
    let listed = primary.nodes.replicas_of(primary.id()).map(|node| node.id);
    listed.filter(is_behind).collect()
}

/// The replicas that a voting primary's agent must bar as soon as they can be reached.
pub fn to_bar_on_sight(survey: &Survey, voter: &Server) -> Vec<(NodeId, Endpoint)> {
    let is_barred = |id| survey.node(id).is_some_and(|(_, it)| it.me().flags.no_failover);
    let is_orphan = |node: &&Node| {
        node.primary.and_then(|id| survey.node(id)).is_none_or(|(primary, _)| primary.draining())
    };
    let replicas = voter.nodes.others().filter(|_| voter.me().serves_slots()).filter(is_orphan);
    let unbarred = replicas.filter(|node| survey.is_left_behind(node.id) && !is_barred(node.id));
    let mut targets: Vec<_> =
        unbarred.filter_map(|node| Some((node.id, node.address.endpoint()?))).collect();
    targets.sort_by_key(|(id, _)| *id);
    targets
}

/// The replicas that keep up with this primary.
pub fn in_step(info: &Info) -> Vec<Endpoint> {
    let replicas = info.replicas().into_iter();
    let in_step = replicas.filter(|it| it.online && it.lag_seconds <= IN_STEP_SECONDS);
    in_step.map(|replica| replica.endpoint).collect()
}

/// The other primaries whose agents can bar a silent replica once this pod has gone.
pub fn watchers(survey: &Survey) -> Vec<&Member> {
    let stays = |it: &&Peer| !it.is_me && it.agent.is_some() && !it.draining() && !it.paused();
    let voters = survey.present().filter(|(_, server)| server.me().serves_slots());
    voters.map(|(peer, _)| peer).filter(stays).map(|peer| &peer.member).collect()
}
