//! Hands a primary's role to one of its replicas, with `CLUSTER FAILOVER`.
//!
//! The servers pause writes, level their offsets and hold the vote themselves, so the agent can die
//! at any point without losing a write.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::act::cluster;
use super::model::{Absence, Peer, Server, Survey};
use super::observe::{link, migration_running, survey};
use super::plan::member_named;
use super::plan::switchover::{Obstacle, candidate, date_elections_no_later, slots_moving};
use super::{POLL, own, persist, slots, stopped};
use crate::client::{FaultKind, Link};
use crate::model::action::Outcome;
use crate::model::cause::Cause;
use crate::model::cluster::NodeId;
use crate::model::info::Role;
use crate::model::problem::Problem;
use crate::model::state::cluster::ClusterState;
use crate::model::version::Capability;
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::store::clock;

/// After this the servers give a manual failover up, unless they have a setting for it.
const SERVERS_TIMEOUT: Duration = Duration::from_secs(5);
const NEWS_DEADLINE: Duration = Duration::from_secs(10);
/// How long something that looks lasting gets to prove otherwise before a drain goes on without.
const SECOND_LOOK: Duration = Duration::from_secs(2);
const SLOW_POLL: Duration = Duration::from_millis(400);

enum Attempt {
    Over(Outcome),
    Blocked(Obstacle),
    /// The old primary kept its role.
    Lost(Problem),
}

pub async fn run(
    pod: &PodContext,
    to: Option<&str>,
    expected: Option<&str>,
    progress: &Progress,
) -> Result<Outcome> {
    let max_wait = Instant::now() + NEWS_DEADLINE;
    loop {
        let survey = survey(pod).await;
        let found = own(&survey).and_then(|(me, server)| {
            expected.map_or(Ok(()), |name| check_expectation(&survey, server, name))?;
            Ok((me, server))
        });
        let (me, server) = match found {
            Ok(found) => found,
            Err(problem) => return Ok(Outcome::Refused(problem)),
        };
        let names_me = |name| member_named(&survey, name).is_ok_and(|peer| peer.is_me);
        if server.me().flags.primary && to.is_some_and(names_me) {
            return Ok(Outcome::Done("nothing to do: this node is already the primary".into()));
        }
        if let Some((to, primary)) = to.zip(server.me().primary) {
            return Ok(asked_of_a_replica(&survey, primary, to));
        }
        match attempt(pod, &survey, me, server, to, progress).await? {
            Attempt::Over(outcome) => return Ok(outcome),
            Attempt::Lost(problem) => return Ok(Outcome::Failed(problem)),
            Attempt::Blocked(Obstacle::Brief(problem))
                if Instant::now() < max_wait && !progress.should_stop() =>
            {
                progress.note(format!("waiting: {}", problem.detail));
                sleep(POLL).await;
            }
            Attempt::Blocked(
                Obstacle::Brief(problem) | Obstacle::Slow(problem) | Obstacle::Lasting(problem),
            ) => {
                return Ok(Outcome::Refused(problem));
            }
        }
    }
}

/// For a drain: it sits out every wait, and returns soon when there is no candidate.
pub async fn hand_over(
    pod: &PodContext,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    // If nobody takes over, no replica has more than this volume when the server has stopped.
    let _best_effort =
        persist(pod, |persisted| persisted.term.iter_mut().for_each(|term| term.in_step.clear()));
    let info = async { pod.local().await?.info("replication").await };
    if info.await.is_ok_and(|info| info.role() == Some(Role::Replica)) {
        return Ok(nothing_to_hand_over());
    }
    patiently(pod, None, deadline, progress).await
}

/// `primary` is another node than this pod's, if it is given.
pub(super) async fn patiently(
    pod: &PodContext,
    primary: Option<NodeId>,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    let mut hopeful_at = Instant::now();
    loop {
        let survey = survey(pod).await;
        let attempt = match primary.map_or(own(&survey).ok(), |id| survey.node(id)) {
            Some((peer, server)) => attempt(pod, &survey, peer, server, None, progress).await,
            None => Ok(Attempt::Blocked(unheard(&survey, primary))),
        };
        let (problem, pause) = match attempt {
            Ok(Attempt::Over(outcome)) => return Ok(outcome),
            Ok(Attempt::Blocked(Obstacle::Lasting(problem))) => {
                if hopeful_at.elapsed() >= SECOND_LOOK || problem.cause == Cause::NoCandidate {
                    return Ok(Outcome::Refused(problem));
                }
                sleep(POLL).await;
                continue;
            }
            Ok(Attempt::Blocked(Obstacle::Brief(problem))) => (problem, POLL),
            Ok(Attempt::Blocked(Obstacle::Slow(problem))) if may_close(&survey, pod, &problem) => {
                match Box::pin(slots::close_own(pod, progress)).await.map_err(|it| it.downcast()) {
                    Err(Ok(stays_open @ Problem { .. })) if stays_open.cause == Cause::OpenSlot => {
                        return Ok(Outcome::Failed(stays_open));
                    }
                    _ => (problem, SLOW_POLL),
                }
            }
            Ok(Attempt::Blocked(Obstacle::Slow(problem)) | Attempt::Lost(problem)) => {
                (problem, SLOW_POLL)
            }
            Err(error) => {
                (Problem::from_error(&error, Cause::SwitchoverError, "try again"), SLOW_POLL)
            }
        };
        if progress.should_stop() {
            return Ok(Outcome::Failed(stopped()));
        }
        if Instant::now() + pause >= deadline {
            return Ok(Outcome::Failed(problem));
        }
        progress.note(format!("waiting: {}", problem.detail));
        sleep(pause).await;
        hopeful_at = Instant::now();
    }
}

/// This action holds the lock, so nothing else would close the slots that this server left open.
fn may_close(survey: &Survey, pod: &PodContext, problem: &Problem) -> bool {
    let is_free = survey.me().is_some_and(|me| !me.paused()) && pod.settings.group.auto_join;
    problem.cause == Cause::OpenSlot && is_free
}

fn unheard(survey: &Survey, primary: Option<NodeId>) -> Obstacle {
    let problem =
        Problem::new(Cause::ServerAbsent, "the primary does not answer", "see `status` in its pod");
    match survey.me().map(|me| &me.server) {
        Some(Err(Absence::Unknown(_))) if primary.is_none() => Obstacle::Brief(problem),
        _ => Obstacle::Lasting(problem),
    }
}

fn nothing_to_hand_over() -> Outcome {
    Outcome::Done("nothing to do: this node is not a primary with slots".into())
}

/// Only the primary's own agent can keep a switchover and a slot move apart.
fn asked_of_a_replica(survey: &Survey, primary: NodeId, to: &str) -> Outcome {
    let name = survey.name_of(primary);
    match member_named(survey, to) {
        Ok(target) if target.id() == Some(primary) => {
            Outcome::Done(format!("nothing to do: {name} is already the primary"))
        }
        Ok(_) => Outcome::Refused(Problem::new(
            Cause::NotPrimary,
            format!("this node is a replica of {name}"),
            "run the command in that primary's pod",
        )),
        Err(problem) => Outcome::Refused(problem),
    }
}

fn check_expectation(survey: &Survey, server: &Server, expected: &str) -> Result<(), Problem> {
    let primary = server.me().primary.unwrap_or(server.id());
    if member_named(survey, expected)?.id() == Some(primary) {
        return Ok(());
    }
    Err(Problem::new(
        Cause::StalePrimary,
        format!("this shard's primary is {}, not {expected}", survey.name_of(primary)),
        "look again, and repeat the request if it is still wanted",
    ))
}

async fn attempt(
    pod: &PodContext,
    survey: &Survey,
    peer: &Peer,
    primary: &Server,
    to: Option<&str>,
    progress: &Progress,
) -> Result<Attempt> {
    if !primary.me().serves_slots() {
        return Ok(Attempt::Over(nothing_to_hand_over()));
    }
    // The sidecar may be dead, and may have missed an election.
    let role = Some((primary.me().epoch, primary.replication_id.as_str()));
    let mut persisted = peer.persisted().cloned().unwrap_or_default();
    let update = |persisted: &mut ClusterState| {
        persisted.note_role(role, survey.at);
        date_elections_no_later(persisted, survey.at + SERVERS_TIMEOUT);
    };
    update(&mut persisted);
    if peer.is_me {
        persisted = persist(pod, update).unwrap_or(persisted);
    }
    let (heir_peer, heir) = match candidate(survey, primary, &persisted, to) {
        Ok(found) => found,
        Err(obstacle) => return Ok(Attempt::Blocked(obstacle)),
    };
    let (old, new) = (link(pod, peer).await?, link(pod, heir_peer).await?);
    if migration_running(&old, primary.version).await? {
        return Ok(Attempt::Blocked(Obstacle::Slow(slots_moving(
            "an atomic migration is running",
        ))));
    }
    let max_wait = failover_timeout(&old).await.max(failover_timeout(&new).await);
    progress.note(format!("handing over to {}", heir_peer.name()));
    // A volume that cannot be written is a reason to hand over, not a reason to stay.
    let note = |change: &dyn Fn(&mut _)| peer.is_me.then(|| persist(pod, change).ok());
    note(&|persisted| persisted.note_election(clock::now() + max_wait));
    if let Err(fault) = new.run(&cluster("FAILOVER")).await
        && matches!(fault.kind, FaultKind::Reply { .. })
    {
        note(&|now| (now.term, now.voted_on_at) = (persisted.term.clone(), persisted.voted_on_at));
        let problem =
            Problem::new(Cause::CandidateRefused, fault.to_string(), "try again in a few seconds");
        return Ok(Attempt::Blocked(Obstacle::Brief(problem)));
    }
    let demoted = await_demotion(&old, primary, max_wait).await?;
    drop_stalled_clients(&old, primary).await;
    if !demoted {
        return Ok(Attempt::Lost(Problem::new(
            Cause::ElectionLost,
            format!(
                "{} was not elected, and {} is still the primary",
                heir_peer.name(),
                peer.name()
            ),
            "no write was lost; see the replica's log, and try again",
        )));
    }
    note(&|persisted| persisted.note_role(None, clock::now()));
    Ok(Attempt::Over(confirm(pod, primary.id(), heir.id()).await))
}

async fn failover_timeout(link: &Link) -> Duration {
    let setting = link.config_get("cluster-manual-failover-timeout").await.ok().flatten();
    setting.and_then(|ms| ms.parse().ok()).map_or(SERVERS_TIMEOUT, Duration::from_millis)
}

/// Nothing shows which clients the write pause has stalled, and all of them must move anyway.
async fn drop_stalled_clients(old: &Link, primary: &Server) {
    if primary.version.is_some_and(|version| version.has(Capability::StallsPipelines))
        && let Err(fault) =
            old.run(redis::cmd("CLIENT").arg("KILL").arg("TYPE").arg("normal")).await
    {
        tracing::warn!("cannot drop the clients of the old primary: {fault}");
    }
}

async fn await_demotion(old: &Link, primary: &Server, max_wait: Duration) -> Result<bool> {
    // The old primary's write pause is twice as long, and its end leaves no doubt about the outcome.
    let deadline = 2 * max_wait + Duration::from_secs(1);
    let started = Instant::now();
    while old.info("replication").await?.role() != Some(Role::Replica) {
        if started.elapsed() > deadline {
            return Ok(false);
        }
        sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), POLL)).await;
    }
    if !primary.version.is_some_and(|v| v.has(Capability::UnpausesAfterClusterFailover)) {
        old.run(redis::cmd("CLIENT").arg("UNPAUSE")).await?;
    }
    Ok(true)
}

/// The old primary stays until the news has spread, so that it can redirect those who lack it.
async fn confirm(pod: &PodContext, old: NodeId, new: NodeId) -> Outcome {
    let deadline = Instant::now() + NEWS_DEADLINE;
    loop {
        let survey = survey(pod).await;
        let knows = |server: &Server| {
            let serves = |id| server.nodes.get(id).map(|node| node.serves_slots());
            serves(new) != Some(false) && serves(old) != Some(true)
        };
        let elected = survey.node(new).is_some_and(|(_, server)| server.me().serves_slots());
        let out_of_time = Instant::now() >= deadline;
        let name = survey.name_of(new);
        if elected && (out_of_time || survey.present().all(|(_, server)| knows(server))) {
            return Outcome::Done(format!("{name} is now the primary"));
        }
        if out_of_time {
            let detail =
                format!("the old primary stepped down, but {name} does not confirm its role");
            return Outcome::Failed(Problem::new(
                Cause::Unconfirmed,
                detail,
                "see `status` in its pod",
            ));
        }
        sleep(POLL).await;
    }
}
