//! When a survey is due, and which members it asks. If every agent of a large cluster asked every
//! member after each change, the traffic would grow with the square of the size.
//!
//! Invariants:
//! 1. A partial survey asks this node's shard, and each shard in which a node looks unhealthy or has
//!    changed. A change in this node's own shard, or in who is a member, calls for a full one.
//! 2. No step follows from a partial survey. If one seems due, everyone is asked (`needs_everyone`).
//! 3. A node is admitted after a partial survey only if the founder has checked it in a full one.
//! 4. A gate opens after a partial survey only for a blank node, and with full syncs held.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;

use super::Next;
use super::founder::SMALL_CLUSTER;
use super::reconciler::Local;
use crate::cluster::model::{Peer, Scope, Server, Survey};
use crate::model::Member;
use crate::model::cluster::{Node, NodeId, Nodes};
use crate::model::status::cluster::NodeHealth;

/// What has changed in this node's view since the latest survey.
#[derive(Default)]
pub struct Changes {
    scope: Scope,
    fingerprint: u64,
    /// Hashes of what matters about each node, and of what calls for a full survey.
    nodes: BTreeMap<NodeId, u64>,
    membership: u64,
    barred: [bool; 2],
}

impl Changes {
    /// Whether anything has changed that may call for a step.
    pub fn see(&mut self, local: &Local) -> bool {
        let fingerprint = fingerprint(local);
        let has_changed = mem::replace(&mut self.fingerprint, fingerprint) != fingerprint;
        if has_changed {
            self.widen(local);
        }
        has_changed
    }

    fn widen(&mut self, local: &Local) {
        let Local { view, persisted, peers, authority, .. } = local;
        let nodes: BTreeMap<_, _> = view.nodes.iter().map(|it| (it.id, standing(it))).collect();
        let ids: Vec<_> = nodes.keys().collect();
        let membership = hash((peers, authority, persisted.has_left(), ids));
        let barred = barred(&view.nodes);
        if membership != self.membership
            || barred.iter().zip(self.barred).any(|(is, was)| *is && !was)
        {
            self.scope = Scope::Everyone;
        }
        let changed = nodes.iter().filter(|(id, hash)| self.nodes.get(id) != Some(hash));
        self.scope = widened(self.scope.clone(), changed.map(|(id, _)| *id), local);
        (self.nodes, self.membership, self.barred) = (nodes, membership, barred);
    }

    pub fn scope(&self, local: &Local) -> Scope {
        let ailing = local.view.nodes.others().filter(|it| !it.healthy()).map(|it| it.id);
        match local.peers.len() > SMALL_CLUSTER {
            true => widened(self.scope.clone(), ailing, local),
            false => Scope::Everyone,
        }
    }

    pub fn reset(&mut self, scope: Scope) {
        self.scope = scope;
    }
}

/// Slots moving between owners do not change it.
fn fingerprint(Local { info, view, persisted, peers, authority, .. }: &Local) -> u64 {
    let own = (view.cluster_ok(), info.link_up(), info.in_full_sync(), barred(&view.nodes));
    let start = hash((peers, authority, persisted.has_left(), own));
    view.nodes.iter().fold(start, |sum, it| hash((sum, it.id, it.primary, standing(it))))
}

fn standing(node: &Node) -> u64 {
    hash((node.serves_slots(), &node.address.host, NodeHealth::of(node)))
}

/// Whether this node and its primary are barred from elections. `leave` tells the leaver's agent and
/// those of its replicas by that flag, and its record may be with any agent.
fn barred(nodes: &Nodes) -> [bool; 2] {
    let me = nodes.me();
    [Some(me), me.primary.and_then(|id| nodes.get(id))]
        .map(|it| it.is_some_and(|it| it.flags.no_failover))
}

fn widened(scope: Scope, mut ids: impl Iterator<Item = NodeId>, local: &Local) -> Scope {
    let Scope::Shards(shards) = scope else { return scope };
    let shard_of = |id| local.persisted.roster.get(&id)?.shard.as_ref();
    let own = shard_of(local.view.nodes.me().id);
    let with = |mut shards: BTreeSet<String>, id| {
        shards.insert(shard_of(id).filter(|it| own.is_some_and(|own| own != *it))?.clone());
        Some(shards)
    };
    ids.try_fold(shards, with).map_or(Scope::Everyone, Scope::Shards)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// For a node of a new cluster: the founder's shard, and one more in case that has lost its volumes.
pub fn with_founder(peers: &[Member]) -> Scope {
    let shards = [peers.first(), peers.last()].into_iter().filter_map(|it| it?.shard.clone());
    if peers.len() > SMALL_CLUSTER { Scope::Shards(shards.collect()) } else { Scope::Everyone }
}

/// Whether a survey has found something that only a full one can judge.
pub fn needs_everyone(survey: &Survey, server: &Server, next: &Next) -> bool {
    *next != Next::Settled
        || survey.departures.has_left(server.id())
        || server.nodes.iter().any(|it| survey.is_left_behind(it.id))
}

/// Whether no member that answers has been part of a cluster.
pub fn is_all_new(survey: &Survey) -> bool {
    survey.answering().all(|(_, server)| server.nodes.alone())
        && survey.peers.iter().filter_map(Peer::persisted).all(|it| !it.formed)
}
