//! `join`: what the reconciler does unasked, on demand and to its end.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::model::{Peer, Survey};
use super::observe::survey;
use super::plan::{self, Next, fitness, member_named};
use super::{POLL, persist, stopped, take};
use crate::model::action::Outcome;
use crate::model::cause::Cause;
use crate::model::problem::Problem;
use crate::model::status::peers_digest;
use crate::pod::PodContext;
use crate::pod::progress::Progress;

/// Longer than the servers' ban on a node that they have forgotten.
const DEADLINE: Duration = Duration::from_secs(120);
/// How long a member that is absent, or anything else that may never end, is waited for.
const TIMEOUT: Duration = Duration::from_secs(30);

/// `own_list` is whether the caller gave the peers, which other agents then need not share.
pub async fn run(
    pod: &PodContext,
    member: Option<&str>,
    own_list: bool,
    progress: &Progress,
) -> Result<Outcome> {
    let digest = (!own_list).then(|| peers_digest(&pod.settings.group.peers));
    let (started, mut changed) = (Instant::now(), false);
    let mut advanced = started;
    loop {
        let mut survey = survey(pod).await;
        let id = match target(&survey, member) {
            Ok(peer) => peer.id(),
            Err(problem) => return Ok(Outcome::Refused(problem)),
        };
        if let Some(id) = id.filter(|id| survey.departures.has_left(*id)) {
            survey.departures.record_return(id);
            persist(pod, |persisted| persisted.departures.merge(&survey.departures))?;
            changed = true;
        }
        let target = target(&survey, member)?;
        // Where nobody joins unasked, one `join` is for everyone.
        let others = survey.answering().map(|(peer, _)| peer).filter(|peer| {
            !pod.settings.group.auto_join
                && peer.listed
                && !peer.paused()
                && peer.name() != target.name()
        });
        let mut waiting = None;
        for peer in [target].into_iter().chain(others) {
            let is_target = peer.name() == target.name();
            let problem = match plan::next(&survey, peer, digest.as_deref()) {
                Next::Take(step) => {
                    changed = true;
                    let taken = take(pod, &survey, peer, &step, progress).await;
                    let failure = taken
                        .err()
                        .map(|e| Problem::from_error(&e, Cause::ClusterStep, "try again"));
                    failure.or(Some(Problem::new(
                        Cause::Joining,
                        "the nodes are still finding each other",
                        "try again",
                    )))
                }
                Next::Wait(problem) => {
                    Some(problem).filter(|p| is_target || p.cause == Cause::Joining)
                }
                Next::Settled => not_serving(&survey, peer).filter(|_| is_target || changed),
            };
            waiting = waiting.or(problem);
        }
        let Some(problem) = waiting else {
            return Ok(Outcome::Done(joined(&survey, target, changed)));
        };
        if problem.cause == Cause::Banned {
            advanced = Instant::now();
        }
        if progress.should_stop() {
            return Ok(Outcome::Failed(stopped()));
        }
        if advanced.elapsed() > TIMEOUT || started.elapsed() > DEADLINE {
            return Ok(if changed { Outcome::Failed(problem) } else { Outcome::Refused(problem) });
        }
        if problem.cause != Cause::Joining {
            progress.note(format!("waiting: {}", problem.detail));
        }
        tokio::time::sleep((started.elapsed() / 20).clamp(POLL, POLL * 10)).await;
    }
}

fn target<'a>(survey: &'a Survey, member: Option<&str>) -> Result<&'a Peer, Problem> {
    match member {
        Some(name) => member_named(survey, name),
        None => super::own(survey).map(|(me, _)| me),
    }
}

/// A first sync may take hours, and readiness tells when it is done.
fn not_serving(survey: &Survey, peer: &Peer) -> Option<Problem> {
    let server = peer.server.as_ref().ok().filter(|s| !survey.departures.has_left(s.id()))?;
    fitness::serving(survey, server).err()
}

fn joined(survey: &Survey, peer: &Peer, changed: bool) -> String {
    let role = match peer.server.as_ref().map(|server| (server.me().primary, &server.me().slots)) {
        Ok((Some(primary), _)) => format!("a replica of {}", survey.name_of(primary)),
        Ok((None, slots)) => format!("a primary with {} slots", slots.len()),
        Err(_) => "a member".into(),
    };
    let already = if changed { "" } else { "already " };
    format!("{} is {already}in the cluster, as {role}", peer.name())
}
