//! Founding a cluster. Every agent works out the same shares, so none has to lead.

use super::{Next, PlannedNode, Step, absent};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::{SLOT_COUNT, SlotSet};
use crate::model::{Cause, Problem};

/// Leaves the lower epochs to the other members; see `meet::first_epoch`.
const FIRST_OWNERS_EPOCH: u64 = 10_000;

pub(super) fn next(subject: PlannedNode, digest: Option<&str>) -> Next {
    let PlannedNode { survey, server, .. } = subject;
    let claims = || survey.present().map(|(_, server)| &server.me().slots);
    let mut assigned = SlotSet::from_ranges(claims().flat_map(SlotSet::ranges));
    for (_, server) in survey.present() {
        if assigned.len() < SLOT_COUNT {
            assigned = assigned.union(&server.nodes.assigned());
        }
    }
    let all_alone = survey.present().all(|(_, server)| server.nodes.alone());
    let overlap = all_alone && claims().map(SlotSet::len).sum::<usize>() > assigned.len();
    let has_formed =
        || survey.peers.iter().filter_map(Peer::persisted).any(|persisted| persisted.formed);
    if (assigned == SlotSet::all() && !overlap) || (!all_alone && has_formed()) {
        return Next::Settled;
    }
    let founders = match founders(survey, digest) {
        Ok(founders) => founders,
        Err(problem) => return Next::Wait(problem),
    };
    // Once nodes have met, all claims are final. Before that, only those of nodes with keys are.
    let firm = |server: &Server| match (all_alone, server.keys) {
        (true, 0) => SlotSet::default(),
        _ => server.me().slots.clone(),
    };
    let mut taken = if all_alone { SlotSet::default() } else { assigned };
    for founder in founders.iter().filter(|_| all_alone) {
        if !taken.intersection(&firm(founder)).is_empty() {
            return Next::Wait(clashing_keys("two shards hold keys of the same slots"));
        }
        taken = taken.union(&firm(founder));
    }
    let position = founders.iter().position(|founder| founder.id() == server.id());
    let share = position.map(|at| SlotSet::even_share(at, founders.len())).unwrap_or_default();
    let target = share.difference(&taken).union(&firm(server));
    let own = &server.me().slots;
    if target == *own {
        return Next::Wait(Problem::new(
            Cause::Forming,
            "the first member of each shard has yet to take its slots",
            "each does so by itself, or on `join` where `auto_join` is off",
        ));
    }
    Next::Take(Step::Claim {
        epoch: position.map_or(0, |at| FIRST_OWNERS_EPOCH + at as u64),
        add: target.difference(own),
        release: own.difference(&target),
    })
}

/// The first primary of each shard. Every member must answer, because a silent one may still hold
/// the cluster that the others have lost.
fn founders<'a>(survey: &'a Survey, digest: Option<&str>) -> Result<Vec<&'a Server>, Problem> {
    for peer in survey.peers.iter().filter(|peer| peer.listed) {
        if peer.server.is_err() {
            let waiting = absent(peer, "the cluster forms once every member of `peers` answers");
            return Err(Problem { cause: Cause::Forming, ..waiting });
        }
        let theirs = peer.agent.as_ref().map(|agent| agent.peers_digest.as_str());
        if !peer.is_me && digest.is_some_and(|digest| theirs != Some(digest)) {
            let how =
                if theirs.is_some() { "has another list of `peers`" } else { "does not answer" };
            return Err(Problem::new(
                Cause::Forming,
                format!("the agent of {} {how}", peer.name()),
                "the cluster forms once all agents have the same list, in the same order",
            ));
        }
    }
    let shards = survey.shards();
    if shards.is_empty() {
        let cure = "set `peers` to every member, each as shard=host";
        return Err(Problem::new(
            Cause::Forming,
            "there are no `peers` to form a cluster from",
            cure,
        ));
    }
    if shards.len() < survey.own.min_shards {
        let detail = format!("`peers` has only {} of `min_shards` shards", shards.len());
        return Err(Problem::new(Cause::Forming, detail, "the cluster forms once it has them all"));
    }
    shards.into_iter().map(|shard| founder(survey, shard)).collect()
}

/// The member that a backup was restored to, else the first listed.
fn founder<'a>(survey: &'a Survey, shard: &str) -> Result<&'a Server, Problem> {
    let members = survey.present().filter(|(peer, _)| peer.shard() == Some(shard));
    let primaries: Vec<_> = members.map(|(_, s)| s).filter(|s| s.me().flags.primary).collect();
    let with_keys: Vec<_> = primaries.iter().filter(|server| server.keys > 0).collect();
    match (&with_keys[..], primaries.first()) {
        ([only], _) => Ok(only),
        ([], Some(first)) => Ok(first),
        ([], None) => Err(Problem::new(
            Cause::Forming,
            format!("no member of shard {shard} can be its primary"),
            "run `join` on one of them",
        )),
        _ => Err(clashing_keys(&format!("several members of shard {shard} hold keys"))),
    }
}

fn clashing_keys(detail: &str) -> Problem {
    Problem::new(
        Cause::ClashingKeys,
        format!("{detail}, and they belong to no cluster"),
        "restore each shard's backup to one of its members, and start the others with empty volumes",
    )
}
