//! Shards that switch over at the same time take turns.
//!
//! A primary votes once in an epoch. So of two replicas that stand at once, one loses, or both do,
//! and its shard takes no writes until the servers give up.

use std::time::{Duration, Instant};

use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::NodeId;
use crate::model::status::Status;
use crate::model::{ActionState, StableFor};

/// Another agent may have looked just before this one began. By now its election is on record.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// A shard that takes longer is waiting for something else.
const LONGEST_TURN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Turn {
    ready: StableFor<()>,
    others: StableFor<Vec<NodeId>>,
}

impl Turn {
    /// The primary to wait for. The lowest node ID goes first, unless another has already begun.
    pub fn awaited<'a>(
        &mut self,
        survey: &'a Survey,
        primary: &Server,
        now: Instant,
    ) -> Option<&'a Peer> {
        let hands_over = |agent: &Status| {
            let running = agent.action.as_ref().filter(|it| it.state == ActionState::Running);
            agent.draining || running.is_some_and(|it| it.action == "switchover")
        };
        let is_rival = |(peer, server): &(&Peer, &Server)| {
            server.id() != primary.id()
                && server.me().serves_slots()
                && peer.agent.as_ref().is_some_and(hands_over)
        };
        let others: Vec<_> = survey.present().filter(is_rival).collect();
        let is_new = self.ready.see((), now) < LOOK_AGAIN_AFTER;
        let is_moving =
            self.others.see(others.iter().map(|(_, it)| it.id()).collect(), now) < LONGEST_TURN;
        let has_begun = |peer: &Peer| {
            let both = peer.agent.as_ref().zip(peer.persisted());
            both.is_some_and(|(agent, persisted)| persisted.voted_on_at > agent.at)
        };
        let goes_first = |(peer, server): &(&Peer, &Server)| {
            is_new || server.id() < primary.id() || has_begun(peer)
        };
        others.into_iter().find(goes_first).filter(|_| is_moving).map(|(peer, _)| peer)
    }
}
