//! When a replica that has restarted may replace a primary that stays away.
//!
//! Redis never elects such a replica, as it cannot tell how old its copy is. The agents can.
//!
//! Invariants:
//! 1. The replica and every answering voter last saw it running beside that primary. A primary
//!    takes writes only while it reaches a majority, so some voter would have seen it go on alone.
//! 2. Its AOF is whole, and neither it nor its primary was drained ahead of the other.

use std::collections::BTreeMap;

use super::elect::Voters;
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::{Node, NodeId};
use crate::model::data_files::Source;
use crate::model::timers::NAMES_SETTLE;

/// For each node that `server` knows, whether it follows a primary. Nodes whose primary does not
/// answer are left out, so that their records stay as they were.
pub fn followers(survey: &Survey, server: &Server) -> BTreeMap<NodeId, bool> {
    let is_draining = survey.me().is_some_and(Peer::draining);
    let follows = |node: &Node| match node.primary {
        None => Some(false),
        // A shard is left out of a survey only while it looks well.
        Some(primary) if survey.skips(primary) => {
            (node.healthy() && server.nodes.get(primary)?.healthy()).then_some(true)
        }
        Some(primary) => survey.node(primary).map(|_| match node.id == server.id() {
            true => server.link_up && !is_draining,
            false => node.healthy() || survey.node(node.id).is_some(),
        }),
    };
    server.nodes.iter().filter_map(|node| Some((node.id, follows(node)?))).collect()
}

pub(super) fn stopped_together(
    survey: &Survey,
    (peer, replica): (&Peer, &Server),
    owner: &Node,
    voters: &Voters,
) -> bool {
    let id = replica.id();
    let saw_it = |it: &Peer| it.persisted().is_some_and(|known| known.followers.contains(&id));
    let has_failed = |voter: &Server| voter.nodes.get(owner.id).is_some_and(|it| it.flags.failed);
    // One that waits at its gate or loads is about to return.
    let is_away = survey.peers.iter().all(|it| it.id() != Some(owner.id));
    let launch = peer.agent.as_ref().and_then(|agent| agent.launch.as_ref());
    !replica.has_synced
        && is_away
        && !survey.is_left_behind(id)
        && peer.files().is_some_and(|files| files.source == Source::Aof)
        && launch.is_some_and(|it| survey.at.since(it.since) >= NAMES_SETTLE)
        && saw_it(peer)
        && voters.answering.iter().all(|(voter, _)| saw_it(voter))
        && voters.most(has_failed)
}
