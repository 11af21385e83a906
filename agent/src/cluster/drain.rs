//! A cluster node's part of `drain`. It switches over, or else keeps a replica from being elected
//! while its primary is stopped with writes that the replica lacks.
//!
//! A replica that answers is barred directly, with `cluster-replica-no-failover`. For one that is
//! frozen or cut off, the other primaries' agents copy the record and keep dialling it. They have
//! half a second to bar it, which is how long it waits between learning of the failure and asking
//! for votes. Valkey 9.1 does not wait, so the returning primary's gate checks again.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout_at};

use super::model::Survey;
use super::observe::{ClusterAccess, survey};
use super::plan::effect::Effect;
use super::plan::switchover::{Switchover, nothing_to_hand_over};
use super::plan::{POLL, electable};
use crate::model::cluster::NodeId;
use crate::model::{Authority, Outcome, Problem, Role, StableFor};
use crate::pod::drive::wait_until;
use crate::pod::progress::Progress;
use crate::store::clock;

/// The other agents survey every 4 s, and a silent member makes a survey take as long again.
const SPREAD_DEADLINE: Duration = Duration::from_secs(12);
/// Time past the deadline for barring replicas. It is a little less than `drain` allows.
const OVERTIME: Duration = Duration::from_millis(4500);

/// After a handover the server stays until it has redirected no client for this long, or at most
/// `MAX_REDIRECTING`. A client that misses the redirect may wait a minute for the vanished node.
const NO_REDIRECT_FOR: Duration = Duration::from_secs(1);
const MAX_REDIRECTING: Duration = Duration::from_secs(6);

/// The caller holds the action lock.
pub async fn hand_over(
    pod: &impl ClusterAccess,
    authority: Authority,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    // Without persistence no write survives the restart, so any replica is the better copy.
    let protects = authority.may_override() && !pod.keeps_nothing();
    // The switchover may use up all the time, so first bar any replica that is already behind.
    if protects
        && misses_a_replica(pod).await.unwrap_or(false)
        && let Err(error) = bar_those_behind(pod, progress).await
    {
        tracing::warn!("cannot bar the replicas that are behind: {error:#}");
    }
    let outcome = Outcome::of(switch_over(pod, deadline, progress).await);
    let bar = async {
        let (survey, untold) = bar_those_behind(pod, progress).await?;
        // With fewer than three primaries, the others have no majority once this one stops.
        let can_elect = survey.own()?.1.nodes.owners().count() > 2;
        anyhow::Ok(untold.is_empty() || !can_elect || await_watchers(pod, &survey, &untold).await)
    };
    if !protects || matches!(outcome, Outcome::Done(_)) {
        return Ok(outcome);
    }
    if let Ok(Ok(true)) = timeout_at((deadline + OVERTIME).into(), bar).await {
        return Ok(outcome);
    }
    let warn = |why: Problem| {
        let risk = "a replica that is behind may be elected, as nothing confirms that it is barred";
        Problem { detail: format!("{}; {risk}", why.detail), ..why }
    };
    Ok(match outcome {
        Outcome::Refused(why) => Outcome::Refused(warn(why)),
        Outcome::Failed(why) => Outcome::Failed(warn(why)),
        done => done,
    })
}

/// Bars the lagging replicas from elections, and returns those that could not be reached.
async fn bar_those_behind(
    pod: &impl ClusterAccess,
    progress: &Progress,
) -> Result<(Survey, Vec<NodeId>)> {
    let offset = pod.info(None, "replication").await?.offset();
    sleep(POLL).await;
    let survey = survey(pod).await;
    let (_, primary) = survey.own()?;
    let mut behind = electable::behind(&survey, primary, offset);
    behind.retain(|_| primary.me().serves_slots());
    for id in &behind {
        progress.note(format!("barring {} from elections, as it is behind", survey.name_of(*id)));
    }
    // A volume that cannot be written does not keep them from being barred.
    let recorded = pod.apply(&Effect::record_left_behind(&survey, &behind)).await;
    let mut untold = Vec::new();
    for id in behind {
        match Effect::bar(&survey, id) {
            Some(bar) if pod.apply(&bar).await.is_ok() => {}
            _ => untold.push(id),
        }
    }
    recorded?;
    Ok((survey, untold))
}

async fn switch_over(
    pod: &impl ClusterAccess,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    // If the switchover fails, no replica will have more than this volume. A replica falls behind.
    let planned = Effect::record("the planned stop", |it| {
        it.term.iter_mut().for_each(|term| term.in_step.clear());
        it.followers.retain(|id| Some(*id) != it.node);
    });
    let _best_effort = pod.apply(&planned).await;
    if pod.info(None, "replication").await.is_ok_and(|info| info.role() == Some(Role::Replica)) {
        return Ok(nothing_to_hand_over());
    }
    let switchover = Switchover::patient(None, deadline, clock::instant());
    let outcome = super::run(pod, switchover, progress).await?;
    if matches!(outcome, Outcome::Done(_)) && outcome != nothing_to_hand_over() {
        keep_redirecting(pod, deadline).await;
    }
    Ok(outcome)
}

async fn keep_redirecting(pod: &impl ClusterAccess, deadline: Instant) {
    let mut redirects = StableFor::default();
    wait_until(deadline.min(clock::instant() + MAX_REDIRECTING), POLL, async || {
        let Ok(info) = pod.info(None, "errorstats").await else { return true };
        redirects.see(info.errors("MOVED"), clock::instant()) >= NO_REDIRECT_FOR
    })
    .await;
}

async fn misses_a_replica(pod: &impl ClusterAccess) -> Result<bool> {
    let (info, nodes) = (pod.info(None, "replication").await?, pod.own_view().await?.nodes);
    Ok(nodes.replicas_of(nodes.me().id).count() > electable::in_step(&info).len())
}

/// Whether another primary's agent has copied the record. It waits for all of `watchers`.
async fn await_watchers(pod: &impl ClusterAccess, survey: &Survey, untold: &[NodeId]) -> bool {
    let has_record = async |member| {
        let state = pod.agent_status(member).await.ok().and_then(|it| it.state);
        state.is_some_and(|state| untold.iter().all(|id| state.cluster.left_behind.has_left(*id)))
    };
    let mut answers = Vec::new();
    wait_until(clock::instant() + SPREAD_DEADLINE, POLL * 3, async || {
        answers = join_all(electable::watchers(survey).into_iter().map(&has_record)).await;
        !answers.contains(&false)
    })
    .await;
    answers.contains(&true)
}
