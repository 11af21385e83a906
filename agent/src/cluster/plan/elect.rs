//! Who can vote, and which replica should replace a primary that is gone.
//!
//! Redis holds its own elections. The agent asks for one only where Redis would never start it.
//!
//! Invariants:
//! 1. `rescue` never skips the vote. It calls an election only if a majority of the primaries know
//!    the replica and would vote for it (`Voters::would_elect`).
//! 2. `rescue` acts only if the replica's link is down, and its primary has come back under a new
//!    ID or looks unhealthy to a majority. A replica that has not synced since its start also needs
//!    `power_loss`.
//! 3. `best_replica` picks only a replica with a whole copy, and `rank` puts one that a stopped
//!    primary left behind after all other whole copies.
//! 4. `rescue` elects no unsynced replica while a member of its shard is starting with keys.

use super::{Election, Next, PlannedNode, Step, ghosts, power_loss};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::{Node, NodeId, Nodes};
use crate::model::{Cause, Problem, Unreachable};

/// Files that were last written this close together count as equally new, as clocks differ.
pub(super) const SAME_AGE_SECONDS: u64 = 5;

/// The primaries with slots, by one node's view.
pub(super) struct Voters<'a> {
    pub answering: Vec<(&'a Peer, &'a Server)>,
    pub all: usize,
}

impl<'a> Voters<'a> {
    pub fn of(survey: &'a Survey, view: &Nodes) -> Self {
        let answering = view.owners().filter_map(|owner| survey.node(owner.id));
        Self {
            answering: answering.filter(|(_, server)| server.me().serves_slots()).collect(),
            all: view.owners().count(),
        }
    }

    pub fn most(&self, agrees: impl Fn(&Server) -> bool) -> bool {
        self.answering.iter().filter(|(_, voter)| agrees(voter)).count() > self.all / 2
    }

    pub fn have_majority(&self) -> bool {
        self.most(|_| true)
    }

    /// A voter that answers and would not vote for `replica`, because it does not know it as one.
    pub fn unaware_of(&self, replica: &Server) -> Option<&'a Peer> {
        self.answering.iter().find(|(_, voter)| !is_aware(voter, replica)).map(|(peer, _)| *peer)
    }

    /// Whether a majority would vote for `replica` now. After a lost election it cannot retry for
    /// four node timeouts, and its slots stay unserved for that long.
    pub fn would_elect(&self, replica: &Server) -> bool {
        let knows_place = |view: &Server, other: &Server| {
            let node = view.nodes.get(other.id());
            other.place.is_none_or(|place| node.is_some_and(|node| node.address.is_at(place)))
        };
        self.most(|voter| {
            is_aware(voter, replica)
                && knows_place(voter, replica)
                && knows_place(replica, voter)
                && voter.current_epoch <= replica.current_epoch
        })
    }

    pub fn no_majority(&self, cure: impl Into<String>) -> Problem {
        let (some, all) = (self.answering.len(), self.all);
        let detail =
            format!("only {some} of {all} primaries answer, and an election needs a majority");
        Problem::new(Cause::NoMajority, detail, cure)
    }
}

fn is_aware(voter: &Server, replica: &Server) -> bool {
    let there = voter.nodes.get(replica.id());
    there.is_some_and(|node| node.healthy() && node.primary == replica.me().primary)
        && replica.nodes.get(voter.id()).is_some_and(Node::healthy)
}

/// Of the replicas that answer and hold a copy, the one with the most of it.
pub(super) fn best_replica(survey: &Survey, primary: NodeId) -> Option<(&Peer, &Server)> {
    let replicas = survey.present().filter(|(_, server)| server.me().primary == Some(primary));
    let copies = replicas.filter(|(_, server)| server.holds_copy());
    copies.max_by_key(|(peer, server)| (rank(survey, peer, server), server.keys, server.id()))
}

/// Higher for the better copy. A replica that has loaded an AOF has no offset, so the age of its
/// files is used instead.
pub(super) fn rank(survey: &Survey, peer: &Peer, server: &Server) -> impl Ord + use<> {
    let as_of = |peer: &Peer| Some(peer.files()?.written_at).filter(|second| *second > 0);
    let siblings = survey.present().filter(|(_, it)| it.me().primary == server.me().primary);
    let newest = siblings.filter(|(_, it)| it.holds_copy()).filter_map(|(it, _)| as_of(it)).max();
    let is_outdated = !server.has_synced
        && as_of(peer)
            .zip(newest)
            .is_some_and(|(own, newest)| newest.saturating_sub(own) > SAME_AGE_SECONDS);
    let is_behind = survey.is_left_behind(server.id());
    (server.holds_copy(), !is_behind, server.has_synced, !is_outdated, server.offset)
}

/// Forces an election where Redis starts none: another node has answered at the dead primary's
/// address, or the replica has restarted. `None` if no election is needed or possible yet.
pub(super) fn rescue(
    PlannedNode { survey, server, .. }: PlannedNode,
    owner: &Node,
) -> Option<Next> {
    let (best_peer, best) = best_replica(survey, owner.id)?;
    let voters = Voters::of(survey, &best.nodes);
    if !voters.have_majority() {
        return Some(Next::Wait(voters.no_majority(format!(
            "bring the others back; if they are gone for good, run `promote --accept-data-loss` \
             in the pod of {}",
            best_peer.name()
        ))));
    }
    let seen =
        |voter: &Server, test: fn(&Node) -> bool| voter.nodes.get(owner.id).is_some_and(test);
    let unnoticed = best.has_synced
        && !survey.is_left_behind(best.id())
        && voters.most(|voter| seen(voter, |node| !node.healthy()))
        && voters.answering.iter().any(|(_, v)| seen(v, |n| n.flags.no_address && !n.flags.failed));
    let gone = !best.link_up
        && (unnoticed
            || ghosts::replaced(survey, owner)
            || power_loss::stopped_together(survey, (best_peer, best), owner, &voters));
    let mates = survey.peers.iter().filter(|peer| peer.shard() == best_peer.shard());
    let better_may_come = !best.has_synced && mates.into_iter().any(is_starting_with_keys);
    (gone && !better_may_come && best.id() == server.id() && voters.would_elect(best))
        .then_some(Next::Take(Step::Elect(Election::Force)))
}

/// Whether it may soon show a whole copy: it is starting with one, or its sync may yet break off.
pub(super) fn is_starting_with_keys(peer: &Peer) -> bool {
    match peer.server {
        Ok(ref server) => server.in_full_sync && server.keys > 0,
        Err(Unreachable::Loading) => true,
        Err(_) => {
            peer.launching()
                && peer.persisted().is_some_and(|persisted| persisted.starting_at.is_some())
                && peer.files().is_some_and(|files| files.has_usable_keys())
        }
    }
}
