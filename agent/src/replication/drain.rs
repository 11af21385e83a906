//! Hands the primary's role to a replica before this pod goes.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::act::apply;
use super::observe::survey;
use super::plan::drain::{self, Next};
use super::plan::failover;
use super::{records, switchover};
use crate::client::{Fault, FaultKind};
use crate::model::action::Outcome;
use crate::model::problem::Problem;
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::pod::streak::StableFor;
use crate::server::start_record;

const POLL: Duration = Duration::from_millis(250);

pub async fn hand_over(
    pod: &PodContext,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    let mut failed_targets = Vec::new();
    let mut moved = None;
    let mut causes = StableFor::default();
    loop {
        let survey = match survey(pod).await {
            Ok(survey) => survey,
            // A server that is busy with a script answers again when that ends.
            Err(error) if is_passing(&error) && Instant::now() < deadline => {
                progress.note(format!("{error:#}"));
                tokio::time::sleep(POLL).await;
                continue;
            }
            Err(error) => return moved.ok_or(error),
        };
        if let Some(server) = survey.me.server().filter(|server| server.is_primary())
            && let Err(error) = records::keep_position(pod, server)
        {
            tracing::warn!("{error:#}");
        }
        let (problem, max_wait) = match drain::next(&survey, &failed_targets) {
            Next::NothingToHandOver => {
                return Ok(
                    moved.unwrap_or_else(|| Outcome::Done("this member is not the primary".into()))
                );
            }
            Next::Alone(problem) => return Ok(kept("this member stays the primary", &problem)),
            Next::Wait(problem, max_wait) => (problem, max_wait),
            Next::HandOver(handover) => {
                let target = handover.to.clone();
                match switchover::start(pod, handover, deadline, progress).await? {
                    Outcome::Failed(problem) | Outcome::Refused(problem) => {
                        failed_targets.extend(target);
                        (problem, None)
                    }
                    done => {
                        moved = Some(done);
                        continue;
                    }
                }
            }
        };
        progress.note(&problem.detail);
        let waited = causes.see(problem.cause.clone());
        if Instant::now() >= deadline || progress.should_stop() {
            return Ok(Outcome::Failed(problem));
        }
        if max_wait.is_some_and(|max_wait| waited > max_wait) {
            return Ok(kept("nothing was handed over", &problem));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// For a primary that is about to stop and has handed nothing over. Sentinel must not elect a
/// replica that is behind while this member is away.
pub async fn hold_failover(pod: &PodContext) -> Result<()> {
    let is_primary = async { pod.local().await?.info("replication").await };
    // A volume that keeps nothing brings no write back, so any replica is better than it.
    let protects = records::are_kept(pod) && !start_record::keeps_nothing(&pod.run_dir);
    if !protects || !is_primary.await.is_ok_and(|it| it.primary().is_none()) {
        return Ok(());
    }
    let survey = survey(pod).await?;
    let behind: Vec<_> = failover::behind(&survey).map(|node| node.endpoint.to_string()).collect();
    let steps = failover::before_stop(&survey);
    if steps.is_empty() {
        return Ok(());
    }
    // Each step helps by itself, so one that fails does not stop the others.
    for step in steps {
        if let Err(error) = apply(pod, &[step]).await {
            tracing::warn!("{error:#}");
        }
    }
    tracing::warn!(
        "{} may lack writes, so nothing is elected until this member is back; if it is gone for \
         good, run `promote --accept-data-loss` on a replica",
        behind.join(", ")
    );
    for (_, why) in survey.sentinels.silent() {
        tracing::warn!("one Sentinel could not be told so: {why}");
    }
    Ok(())
}

/// The pod goes either way, so this is no failure.
fn kept(what: &str, why: &Problem) -> Outcome {
    let message = format!("{what}, as {}", why.detail);
    tracing::warn!(cause = why.cause.as_str(), "{message}");
    Outcome::Done(message)
}

fn is_passing(error: &anyhow::Error) -> bool {
    let fault = error.downcast_ref::<Fault>();
    fault.is_some_and(|fault| fault.says("BUSY") || matches!(fault.kind, FaultKind::Silent(_)))
}
