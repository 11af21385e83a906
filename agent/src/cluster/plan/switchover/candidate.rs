//! Whether a primary can hand its role over without losing a write, and to whom.

use std::time::Duration;

use crate::cluster::model::{Peer, Server, Survey};
use crate::cluster::plan::absent;
use crate::cluster::plan::elect::Voters;
use crate::cluster::plan::member_named;
use crate::model::cluster::Node;
use crate::model::state::cluster::ClusterState;
use crate::model::timers::NAMES_SETTLE;
use crate::model::{Capability, Cause, Problem, Timestamp, Unreachable};

/// Writes are paused while the candidate catches up, and the servers give up after 5 s.
const MAX_LAG_BYTES: u64 = 16 << 20;

/// Why there is no switchover now. The variants go from least to most likely to clear soon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Waiting is not expected to help.
    Lasting(Problem),
    /// It ends by itself, but may take long: a sync, a slot move, the wait between elections.
    Slow(Problem),
    /// Gossip has yet to reach every node.
    Brief(Problem),
}

impl Obstacle {
    fn nearness(&self) -> u8 {
        match self {
            Self::Lasting(_) => 0,
            Self::Slow(_) => 1,
            Self::Brief(_) => 2,
        }
    }
}

/// The replica that `primary`, which has slots, should hand over to.
pub fn candidate<'a>(
    survey: &'a Survey,
    primary: &Server,
    persisted: &ClusterState,
    to: Option<&str>,
) -> Result<(&'a Peer, &'a Server), Obstacle> {
    let follows = |peer: &&Peer| match &peer.server {
        Ok(server) => server.me().primary == Some(primary.id()),
        Err(_) => listed_as_replica(survey, primary, peer).is_some(),
    };
    let considered = match to {
        Some(name) => vec![member_named(survey, name).map_err(Obstacle::Lasting)?],
        None => survey.peers.iter().filter(follows).collect(),
    };
    let mut fit = Vec::new();
    let mut nearest: Option<Obstacle> = None;
    for peer in considered {
        match check(survey, primary, persisted, peer) {
            Ok(server) => fit.push((peer, server)),
            Err(obstacle)
                if nearest.as_ref().is_none_or(|n| n.nearness() < obstacle.nearness()) =>
            {
                nearest = Some(obstacle);
            }
            Err(_) => {}
        }
    }
    // Without an agent, a replica cannot say that it is about to stop.
    let old_place = survey.node(primary.id()).and_then(|(peer, _)| peer.placement());
    let best = fit.into_iter().max_by_key(|(peer, server)| {
        let stays_in_zone = peer.placement().zip(old_place).is_some_and(|(a, b)| a.shares_zone(b));
        let is_barred = server.me().flags.no_failover;
        (!is_barred, peer.agent.is_some(), peer.listed, stays_in_zone, server.offset)
    });
    best.ok_or_else(|| {
        nearest.unwrap_or(Obstacle::Lasting(Problem::new(
            Cause::NoCandidate,
            "this primary has no replica that answers",
            "add a member to its shard, or bring its replica back",
        )))
    })
}

fn listed_as_replica<'a>(survey: &Survey, primary: &'a Server, peer: &Peer) -> Option<&'a Node> {
    let is_it = |node: &&Node| survey.roster.get(&node.id) == Some(&peer.member);
    primary.nodes.replicas_of(primary.id()).find(is_it)
}

fn check<'a>(
    survey: &Survey,
    primary: &Server,
    persisted: &ClusterState,
    peer: &'a Peer,
) -> Result<&'a Server, Obstacle> {
    let name = peer.name();
    let lasting = |cause, how: &str, cure: &str| {
        Err(Obstacle::Lasting(Problem::new(cause, format!("{name} {how}"), cure)))
    };
    if peer.draining() {
        return lasting(Cause::CandidateDraining, "is draining", "choose another, or `resume` it");
    }
    if peer.paused() {
        return lasting(Cause::CandidatePaused, "is paused", "choose another, or `resume` it");
    }
    let unsynced = |how: &str| {
        let cure = "it can take over once it has caught up";
        Err(Obstacle::Slow(Problem::new(Cause::CandidateUnsynced, format!("{name} {how}"), cure)))
    };
    let server = match &peer.server {
        Ok(server) => server,
        Err(Unreachable::Loading) => return unsynced("is not synced: it is loading its data"),
        Err(absence) => {
            let problem = absent(peer, "bring it back, or choose another");
            let on_the_bus = *absence != Unreachable::NotListening
                && listed_as_replica(survey, primary, peer).is_some_and(Node::healthy);
            return Err(if on_the_bus {
                Obstacle::Brief(problem)
            } else {
                Obstacle::Lasting(problem)
            });
        }
    };
    if survey.departures.has_left(server.id()) {
        return lasting(
            Cause::CandidateLeft,
            "has left the cluster",
            "choose another, or `join` it",
        );
    }
    if server.me().primary != Some(primary.id()) {
        return lasting(
            Cause::NotAReplica,
            "is not a replica of this primary",
            "choose one of its shard",
        );
    }
    if !server.link_up {
        return unsynced("is not synced with this primary");
    }
    let lag = primary.offset.saturating_sub(server.offset);
    if lag > MAX_LAG_BYTES {
        return unsynced(&format!("is over {} MiB behind", MAX_LAG_BYTES >> 20));
    }
    name_has_settled(peer, server).map_err(Obstacle::Slow)?;
    no_open_slot(survey, primary).map_err(Obstacle::Slow)?;
    votes_are_there(survey, peer, server)?;
    elections_have_rested(survey, persisted, peer, server).map_err(Obstacle::Slow)?;
    Ok(server)
}

/// Clients are redirected to its name, which DNS may still have at the old pod's address.
fn name_has_settled(peer: &Peer, server: &Server) -> Result<(), Problem> {
    let runs_for = peer.agent.as_ref().and_then(|it| Some(it.at.since(it.launch.as_ref()?.began)));
    let is_redirected_to = server.me().address.hostname.as_ref() == Some(&peer.name().host);
    let answers_there = peer.is_me || server.via == *peer.name();
    if answers_there || !is_redirected_to || runs_for.is_none_or(|it| it >= NAMES_SETTLE) {
        return Ok(());
    }
    let detail = format!("{} has just moved, and does not answer at its name yet", peer.name());
    Err(Problem::new(Cause::CandidateAbsent, detail, "try again in 30 s"))
}

/// Redis loses the marker at a failover, and the keys that have moved then read as missing.
fn no_open_slot(survey: &Survey, primary: &Server) -> Result<(), Problem> {
    let mut markers = survey.present().flat_map(|(_, server)| {
        let ours = server.id() == primary.id();
        server.me().open_slots.iter().filter(move |open| ours || open.other == primary.id())
    });
    markers.next().map_or(Ok(()), |open| Err(slots_moving(&format!("slot {} is open", open.slot))))
}

pub fn slots_moving(how: &str) -> Problem {
    Problem::new(
        Cause::OpenSlot,
        format!("this shard's slots are on the move: {how}"),
        "let the move end, or finish it with `rebalance`",
    )
}

/// A lost election loses no write, but pauses them all for 5 s.
fn votes_are_there(survey: &Survey, peer: &Peer, server: &Server) -> Result<(), Obstacle> {
    let voters = Voters::of(survey, &server.nodes);
    if !voters.have_majority() {
        return Err(Obstacle::Lasting(voters.no_majority("bring the other primaries back")));
    }
    let willing = |voter: &Server| {
        let there = voter.nodes.get(server.id());
        there.is_some_and(|node| node.primary == server.me().primary)
            && server.nodes.get(voter.id()).is_some_and(|node| node.healthy())
            && voter.current_epoch <= server.current_epoch
    };
    let is_primary = |voter: &Server| Some(voter.id()) == server.me().primary;
    let primary_ready = voters.answering.iter().any(|(_, voter)| {
        is_primary(voter)
            && willing(voter)
            && voter.nodes.get(server.id()).is_some_and(|n| n.healthy())
    });
    // A majority would do, but one that is behind may refuse what the others grant.
    let all_informed = voters.answering.iter().all(|(_, voter)| {
        willing(voter) || server.nodes.get(voter.id()).is_some_and(|node| !node.healthy())
    });
    if primary_ready && all_informed && voters.most(willing) {
        return Ok(());
    }
    Err(Obstacle::Brief(Problem::new(
        Cause::CandidateUnknown,
        format!("not every primary knows {} as this one's replica", peer.name()),
        "try again in a few seconds",
    )))
}

/// Caps the recorded times, as a clock that was set back would lengthen the failover cooldown.
pub fn date_elections_no_later(persisted: &mut ClusterState, latest: Timestamp) {
    persisted.voted_on_at = persisted.voted_on_at.min(latest);
    persisted.term.iter_mut().for_each(|term| term.quiet_since = term.quiet_since.min(latest));
}

/// The failover cooldown. A Redis replica that runs again too soon counts its old votes, wins with
/// a stale epoch and loses the writes that it then accepts. Voters also refuse a second vote about
/// one primary for a while.
fn elections_have_rested(
    survey: &Survey,
    persisted: &ClusterState,
    peer: &Peer,
    server: &Server,
) -> Result<(), Problem> {
    let is_fresh =
        |server: &Server| server.version.is_some_and(|v| v.has(Capability::FreshElections));
    let voters = Voters::of(survey, &server.nodes);
    let slow_voters = voters.answering.iter().filter(|(_, voter)| !is_fresh(voter));
    let voters_rest = slow_voters.map(|(_, voter)| voter.node_timeout * 2).max();
    let retry = (server.node_timeout * 4).max(Duration::from_secs(4));
    // A replica that lost to a sibling keeps its scheduled election, one second later per rank.
    let siblings = server.me().primary.map_or(0, |id| server.nodes.replicas_of(id).count());
    let planned = retry + Duration::from_secs(siblings as u64 + 1);
    let own_rest = match (server.has_seen_a_failure, server.has_stood) {
        _ if is_fresh(server) => None,
        (true, _) => Some(planned),
        (false, has_stood) => has_stood.then_some(retry),
    };
    let quiet_since = persisted.term.as_ref().map_or(survey.at, |term| term.quiet_since);
    let ends =
        [voters_rest.map(|rest| persisted.voted_on_at + rest), own_rest.map(|r| quiet_since + r)];
    match ends.into_iter().flatten().max().filter(|end| *end > survey.at) {
        None => Ok(()),
        Some(end) => Err(Problem::new(
            Cause::ElectionTooSoon,
            format!("this shard had a failover too recently for Redis to elect {}", peer.name()),
            format!("try again after {}", end + Duration::from_secs(1)),
        )),
    }
}
