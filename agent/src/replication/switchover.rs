//! Drives a recorded handover to its end.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::act::apply;
use super::model::{Node, Step, Survey};
use super::observe::Surveyor;
use super::plan::switchover as handover;
use super::plan::switchover::Next;
use crate::model::action::Outcome;
use crate::model::cause::Cause;
use crate::model::problem::Problem;
use crate::model::state::replication::SwitchoverRecord;
use crate::pod::PodContext;
use crate::pod::progress::Progress;

const POLL: Duration = Duration::from_millis(50);
const POLL_WHILE_STEERING: Duration = Duration::from_millis(250);
/// Each attempt pauses writes, so they get time to flow in between.
const AFTER_FAILED_ATTEMPT: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: u32 = 3;
/// How long past its deadline a handover that has moved the primary is still seen through.
const DEADLINE_GRACE: Duration = Duration::from_secs(3);
/// For this long after `FAILOVER`, clients are waiting for the next steps.
const FAST_SURVEYS_FOR: Duration = Duration::from_secs(5);
/// A resumed handover that still waits after this long is reported.
const STUCK_AFTER: Duration = Duration::from_secs(30);
const ROLE_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn start(
    pod: &PodContext,
    handover: SwitchoverRecord,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    apply(pod, &[Step::RecordSwitchover(Some(handover))]).await?;
    drive(pod, deadline, progress).await
}

/// Needs the action lock. If it stops early, the record stays and the reconciler carries on.
pub async fn drive(pod: &PodContext, deadline: Instant, progress: &Progress) -> Result<Outcome> {
    let mut obstacle =
        Problem::new(Cause::SwitchoverFailed, "the switchover ran out of time", "try again");
    let (mut attempts, mut surveyor) = (0, Surveyor::default());
    let mut attempted_at: Option<Instant> = None;
    while Instant::now() < deadline + DEADLINE_GRACE {
        let survey = match attempted_at.filter(|at| at.elapsed() < FAST_SURVEYS_FOR) {
            Some(_) => surveyor.survey_fast(pod).await,
            None => surveyor.survey(pod).await,
        };
        let survey = match survey {
            Ok(survey) => survey,
            // A long script, say. The record must not be left for so little.
            Err(error) if pod.local().await.is_ok() => {
                obstacle = failure(&error);
                tokio::time::sleep(POLL).await;
                continue;
            }
            Err(error) => return Err(error),
        };
        let Some(record) = survey.my_switchover() else {
            return Ok(Outcome::Done("no switchover is under way".into()));
        };
        let cancelled =
            Problem::new(Cause::Cancelled, "the switchover was stopped", "ask for it again");
        let give_up = (progress.should_stop().then_some(&cancelled))
            .or((attempts >= MAX_ATTEMPTS || Instant::now() >= deadline).then_some(&obstacle));
        match handover::next(&survey, record, give_up) {
            Next::Do(steps) => {
                let attempt = matches!(steps.as_slice(), [Step::FailOver { .. }]);
                if attempt {
                    (attempts, attempted_at) = (attempts + 1, Some(Instant::now()));
                }
                if let Err(error) = apply(pod, &steps).await {
                    obstacle = failure(&error);
                    progress.note(&obstacle.detail);
                    tokio::time::sleep(if attempt {
                        AFTER_FAILED_ATTEMPT
                    } else {
                        POLL_WHILE_STEERING
                    })
                    .await;
                }
            }
            Next::Wait(problem) => {
                progress.note(&problem.detail);
                obstacle = problem;
                tokio::time::sleep(if record.sent.is_some() { POLL } else { POLL_WHILE_STEERING })
                    .await;
            }
            Next::Finish(steps) => {
                return finish(pod, &mut surveyor, &survey, record, &steps).await;
            }
            Next::Unwind(steps, problem) => {
                apply(pod, &steps).await?;
                return Ok(Outcome::Failed(problem));
            }
        }
    }
    let cure = "the sidecar carries it on; watch `status`";
    Ok(Outcome::Failed(Problem::new(Cause::SwitchoverUnfinished, obstacle.detail, cure)))
}

/// One step of a handover whose action was cut short. Nobody waits for its outcome any more, so
/// it goes on only if the primary has already moved.
pub async fn resume(pod: &PodContext, surveyor: &mut Surveyor) -> Result<bool> {
    let Some(_lock) = pod.run_dir.try_lock_action()? else { return Ok(false) };
    let survey = surveyor.survey(pod).await?;
    let Some(record) = survey.my_switchover() else { return Ok(false) };
    let interrupted =
        Problem::new(Cause::Cancelled, "the switchover was interrupted", "ask for it again");
    match handover::next(&survey, record, Some(&interrupted)) {
        Next::Do(steps) | Next::Finish(steps) => apply(pod, &steps).await?,
        Next::Unwind(steps, problem) => {
            tracing::warn!(cause = problem.cause.as_str(), "{problem}");
            apply(pod, &steps).await?;
        }
        Next::Wait(problem) if record.age(survey.at) > STUCK_AFTER => {
            return Err(problem.into());
        }
        Next::Wait(_) => {}
    }
    Ok(true)
}

async fn finish(
    pod: &PodContext,
    surveyor: &mut Surveyor,
    seen: &Survey,
    record: &SwitchoverRecord,
    steps: &[Step],
) -> Result<Outcome> {
    apply(pod, steps).await?;
    let Some(target) = record.to.as_ref().and_then(|to| seen.find(to)) else {
        return Ok(Outcome::Done("the switchover has ended".into()));
    };
    // A Service has an endpoint again only once the new primary's agent says so.
    let is_unsaid = |node: &Node| node.agent.as_ref().is_some_and(|agent| !agent.says_primary);
    let deadline = Instant::now() + ROLE_TIMEOUT;
    let mut unsaid = !seen.is_me(target) && is_unsaid(target);
    while unsaid && Instant::now() < deadline {
        tokio::time::sleep(POLL).await;
        unsaid = surveyor
            .survey_fast(pod)
            .await
            .ok()
            .is_none_or(|it| it.find(&target.endpoint).is_some_and(is_unsaid));
    }
    if let Some(server) = record.from.clone()
        && let Err(error) = apply(pod, &[Step::DropClients { server }]).await
    {
        tracing::warn!("{error:#}");
    }
    Ok(Outcome::Done(format!("{} is now the primary", target.endpoint)))
}

fn failure(error: &anyhow::Error) -> Problem {
    Problem::from_error(error, Cause::SwitchoverFailed, "see `status`, and try again")
}
