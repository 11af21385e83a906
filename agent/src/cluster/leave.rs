//! `leave`: takes one member out of the cluster, alive or dead.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::model::{Peer, Survey};
use super::observe::{link, read_view, survey};
use super::plan::{self, Next, leave, member_named};
use super::slots::act::End;
use super::slots::act::notice::Notice;
use super::{POLL, borrowed, own, persist, stopped, switchover, take};
use crate::model::action::Outcome;
use crate::model::cause::Cause;
use crate::model::cluster::NodeId;
use crate::model::problem::Problem;
use crate::model::state::cluster::ClusterState;
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::store::clock;

const DEADLINE: Duration = Duration::from_secs(30);
/// For the nodes to hear that one has no slots any more.
const NEWS_DEADLINE: Duration = Duration::from_secs(10);

pub async fn run(pod: &PodContext, member: Option<&str>, progress: &Progress) -> Result<Outcome> {
    let survey = survey(pod).await;
    let ids = match leavers(&survey, member) {
        Ok(ids) => ids,
        Err(problem) => return Ok(Outcome::Refused(problem)),
    };
    if let (Some(name), []) = (member, &ids[..]) {
        return Ok(Outcome::Done(format!("nothing to do: the cluster has no member {name:?}")));
    }
    let mut has_handed_over = false;
    for (peer, server) in ids.iter().filter_map(|id| survey.node(*id)) {
        if server.me().serves_slots() && !survey.departures.has_left(server.id()) {
            // That member's own agent shows no switchover, least of all if this is another pod.
            // A server with no connection to spare for this has none for a move either.
            let notice =
                async { Notice::Handover.give(&End::connect(pod, peer, server).await?).await };
            let _notice = Box::pin(notice).await;
            let deadline = Instant::now() + pod.settings.agent.drain_timeout;
            match switchover::patiently(pod, Some(server.id()), deadline, progress).await? {
                Outcome::Done(news) => {
                    progress.note(news);
                    has_handed_over = true;
                }
                Outcome::Refused(problem) => {
                    let cure =
                        format!("{}, or remove the whole shard with `leave --shard`", problem.cure);
                    return Ok(Outcome::Refused(Problem { cure, ..problem }));
                }
                failed => return Ok(failed),
            }
        }
    }
    let outcome = dismiss(pod, &ids, progress).await?;
    Ok(if has_handed_over { outcome.after_a_change() } else { outcome })
}

fn leavers(survey: &Survey, member: Option<&str>) -> Result<Vec<NodeId>, Problem> {
    let (_, server) = own(survey)?;
    let Some(name) = member else { return Ok(vec![server.id()]) };
    if survey.named(name).len() > 1 {
        member_named(survey, name)?;
    }
    // A node that has joined nothing would find nothing to remove, and call that success.
    if survey.answering().all(|(_, server)| server.blank())
        && survey.peers.iter().any(|p| p.server.is_err())
    {
        let cure = "run it in a pod that is ready";
        return Err(Problem::new(Cause::NotJoined, "no node of the cluster answers here", cure));
    }
    Ok(leave::ids_named(survey, name))
}

/// Takes nodes that have no slots out, and has every other node forget them.
pub async fn dismiss(pod: &PodContext, ids: &[NodeId], progress: &Progress) -> Result<Outcome> {
    let (mut fewest, mut advanced) = (u64::MAX, Instant::now());
    let mut survey = loop {
        let survey = survey(pod).await;
        // After an atomic migration, Redis may take minutes to delete the keys that it has moved.
        let keys = ids.iter().filter_map(|id| survey.node(*id)).map(|(_, it)| it.keys).sum();
        if keys < fewest {
            (fewest, advanced) = (keys, Instant::now());
        }
        let check = |id: &NodeId| {
            leave::check_holds_nothing(&survey, *id)
                .and_then(|()| leave::check_is_spare(&survey, *id))
        };
        let all_say_empty =
            ids.iter().all(|id| survey.node(*id).is_some_and(|(_, s)| s.me().slots.is_empty()));
        match ids.iter().try_for_each(check) {
            Ok(()) => break survey,
            Err(_) if progress.should_stop() => return Ok(Outcome::Refused(stopped())),
            Err(_) if all_say_empty && advanced.elapsed() < NEWS_DEADLINE => sleep(POLL).await,
            Err(problem) => {
                return Ok(Outcome::Refused(trimming(pod, &survey, ids).await.unwrap_or(problem)));
            }
        }
    };
    let started = Instant::now();
    // A member that was reset has had two IDs.
    let names: BTreeSet<_> = ids.iter().map(|id| survey.name_of(*id)).collect();
    let names = Vec::from_iter(names).join(", ");
    // First on record, so that no agent undoes what follows, and any of them can finish it.
    ids.iter().for_each(|id| survey.departures.record_leave(*id, clock::now()));
    persist(pod, |persisted| persisted.departures.merge(&survey.departures))?;
    for (peer, _) in ids.iter().filter_map(|id| survey.node(*id)) {
        // The new flag also makes that node's own agent look around, and find the record.
        borrowed::bar_election(&link(pod, peer).await?).await?;
    }
    loop {
        let problem = match next(&survey, ids) {
            (Next::Take(step), Some(me)) => {
                let taken = take(pod, &survey, me, &step, progress).await;
                taken.err().map(|error| {
                    Problem::from_error(&error, Cause::ClusterStep, "run `leave` again")
                })
            }
            (Next::Wait(problem), _) => Some(problem),
            // The record outlives this pod only if the leaver or another agent has a copy.
            _ if is_unaware(&survey, ids) && started.elapsed() < NEWS_DEADLINE => None,
            _ => return Ok(Outcome::Done(format!("{names} left the cluster"))),
        };
        if progress.should_stop() {
            return Ok(Outcome::Failed(stopped()));
        }
        if started.elapsed() > DEADLINE {
            let slow = || {
                Problem::new(
                    Cause::NotForgotten,
                    "the nodes keep learning of it again",
                    "run `leave` again",
                )
            };
            return Ok(Outcome::Failed(problem.unwrap_or_else(slow)));
        }
        sleep(POLL).await;
        survey = self::survey(pod).await;
    }
}

/// Says so if the keys that remain are only copies, whose deletion has halted.
async fn trimming(pod: &PodContext, survey: &Survey, ids: &[NodeId]) -> Option<Problem> {
    let nodes = ids.iter().filter_map(|id| survey.node(*id));
    for (peer, server) in nodes.filter(|(_, server)| server.me().slots.is_empty()) {
        let state = read_view(&link(pod, peer).await.ok()?).await.ok()?.state;
        if state.number::<u64>("cluster_slot_migration_active_trim_running") > Some(0) {
            return Some(Problem::new(
                Cause::StillTrimming,
                format!("{} has yet to delete {} keys that have moved", peer.name(), server.keys),
                "it deletes none while its clients are paused; run `leave` again",
            ));
        }
    }
    None
}

fn next<'a>(survey: &'a Survey, ids: &[NodeId]) -> (Next, Option<&'a Peer>) {
    let me = survey.me();
    let leaving_too = me.filter(|me| me.id().is_some_and(|id| ids.contains(&id)));
    match (leave::next(survey, ids), leaving_too) {
        (Next::Settled, Some(me)) => (plan::next(survey, me, None), Some(me)),
        (next, _) => (next, me),
    }
}

fn is_unaware(survey: &Survey, ids: &[NodeId]) -> bool {
    let leavers = ids.iter().filter_map(|id| survey.node(*id));
    leavers
        .filter_map(|(peer, _)| peer.persisted())
        .any(|persisted| !ClusterState::has_left(persisted))
}
