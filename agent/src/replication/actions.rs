//! `switchover`, `join`, `leave` and `promote`.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::act::apply;
use super::model::{Node, Survey};
use super::observe::survey;
use super::plan::leader::leader;
use super::plan::requests::{self, Switchover};
use super::switchover;
use crate::model::action::{Outcome, Request};
use crate::model::cause::Cause;
use crate::model::problem::Problem;
use crate::pod::PodContext;
use crate::pod::progress::Progress;

/// Sentinel may need three rounds of `INFO`: to find a replica, and to see each priority.
const SWITCHOVER_TIMEOUT: Duration = Duration::from_secs(60);
const JOIN_TIMEOUT: Duration = Duration::from_secs(25);
const JOIN_POLL: Duration = Duration::from_millis(200);

pub async fn perform(pod: &PodContext, request: &Request, progress: &Progress) -> Result<Outcome> {
    let deadline = Instant::now() + SWITCHOVER_TIMEOUT;
    if let Err(fault) = pod.local().await {
        let cure = "`status` shows what its start waits for";
        return Ok(Outcome::Refused(Problem::new(Cause::ServerDown, fault.to_string(), cure)));
    }
    if pod.state.read()?.replication.handover.is_some() {
        switchover::drive(pod, Instant::now(), progress).await?;
    }
    let survey = survey(pod).await?;
    if survey.my_switchover().is_some() {
        let detail = "an earlier switchover has not ended";
        return Ok(Outcome::Refused(Problem::new(
            Cause::SwitchoverRunning,
            detail,
            "see `status`",
        )));
    }
    let planned = match request {
        Request::Switchover { to, expect_primary, .. } => {
            switchover(pod, &survey, to.as_deref(), expect_primary.as_deref(), deadline, progress)
                .await
        }
        Request::Join { member, .. } => join(pod, survey, member.as_deref(), progress).await,
        Request::Leave { member, .. } => {
            leave(pod, survey, member.as_deref(), deadline, progress).await
        }
        Request::Promote { accept_data_loss } => {
            promote(pod, &survey, *accept_data_loss, deadline, progress).await
        }
        _ => Ok(Outcome::not_for(request, "replication")),
    };
    planned.or_else(|error| {
        error.downcast::<Refusal>().map(|Refusal(problem)| Outcome::Refused(problem))
    })
}

/// A planner's "no", given before anything has changed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Refusal(Problem);

fn subject<'a>(survey: &'a Survey, member: Option<&str>) -> Result<&'a Node, Refusal> {
    member.map_or(Ok(&survey.me), |member| requests::resolve(survey, member).map_err(Refusal))
}

async fn switchover(
    pod: &PodContext,
    survey: &Survey,
    to: Option<&str>,
    expected: Option<&str>,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    match requests::switchover(survey, to, expected).map_err(Refusal)? {
        Switchover::Needless(why) => Ok(Outcome::Done(why)),
        Switchover::Begin(handover) => switchover::start(pod, handover, deadline, progress).await,
    }
}

async fn join(
    pod: &PodContext,
    mut seen: Survey,
    member: Option<&str>,
    progress: &Progress,
) -> Result<Outcome> {
    let deadline = Instant::now() + JOIN_TIMEOUT;
    requests::join(&seen, subject(&seen, member)?).map_err(Refusal)?;
    loop {
        let node = subject(&seen, member)?;
        let (primary, steps) = requests::join(&seen, node)?;
        apply(pod, &steps).await?;
        let (name, upstream) = (&node.endpoint, &primary.endpoint);
        let syncing =
            node.follows(primary) && node.server().is_some_and(|s| s.syncing || s.loading);
        let (done, cure) = if node == primary {
            (Some(format!("{name} is the primary")), "")
        } else if node.is_linked_to(primary) || syncing {
            (Some(format!("{name} replicates from {upstream}")), "")
        } else {
            (None, "see `status` and the log on that member")
        };
        let missing = seen.sentinels.silent().next().map(|(_, why)| why);
        let problem = match (done, missing) {
            (Some(done), None) if steps.is_empty() => return Ok(Outcome::Done(done)),
            // An operator calls `join` once to register the group, so a missed Sentinel is a failure.
            (Some(done), Some(_)) if steps.is_empty() && node != primary => {
                return Ok(Outcome::Done(done));
            }
            (Some(_), Some(why)) => Problem::new(
                Cause::SentinelSilent,
                format!("the Sentinel at {why}"),
                "run `join` again once it is up",
            ),
            _ => Problem::new(
                Cause::NotJoined,
                format!("{name} has not yet joined {upstream}"),
                cure,
            ),
        };
        if Instant::now() >= deadline || progress.should_stop() {
            return Ok(Outcome::Failed(problem));
        }
        progress.note(problem.detail);
        tokio::time::sleep(JOIN_POLL).await;
        seen = survey(pod).await?;
    }
}

async fn leave(
    pod: &PodContext,
    mut seen: Survey,
    member: Option<&str>,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    let node = subject(&seen, member)?;
    let hands_over = leader(&seen).is_ok_and(|primary| primary == node);
    if hands_over {
        let name = node.endpoint.to_string();
        match switchover(pod, &seen, None, Some(&name), deadline, progress).await? {
            Outcome::Done(_) => seen = survey(pod).await?,
            unmoved => return Ok(unmoved),
        }
    }
    let node = subject(&seen, member)?;
    match requests::leave(&seen, node) {
        Ok(steps) => apply(pod, &steps).await?,
        Err(problem) if hands_over => return Ok(Outcome::Failed(problem)),
        Err(problem) => return Ok(Outcome::Refused(problem)),
    }
    Ok(Outcome::Done(format!("{} has left the group, and keeps its data", node.endpoint)))
}

async fn promote(
    pod: &PodContext,
    survey: &Survey,
    accept_data_loss: bool,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    let steps = requests::promote(survey, accept_data_loss).map_err(Refusal)?;
    if steps.is_empty() {
        return Ok(Outcome::Done("this member is already the primary".into()));
    }
    apply(pod, &steps).await?;
    switchover::drive(pod, deadline, progress).await
}
