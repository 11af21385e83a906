//! Hands the primary's role to a replica before this pod goes.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{records, switch};
use crate::act::Progress;
use crate::client::{Fault, FaultKind};
use crate::model::action::Outcome;
use crate::observe::Pod;
use crate::observe::replication::survey;
use crate::plan::replication::drain::{self, Next};
use crate::tasks::streak::Streak;

const POLL: Duration = Duration::from_millis(250);

pub async fn hand_over(pod: &Pod, deadline: Instant, progress: &Progress) -> Result<Outcome> {
    let mut failed_targets = Vec::new();
    let mut moved = None;
    let mut causes = Streak::default();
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
        let (problem, patience) = match drain::next(&survey, &failed_targets) {
            Next::NothingToHandOver => {
                return Ok(
                    moved.unwrap_or_else(|| Outcome::Done("this member is not the primary".into()))
                );
            }
            Next::Alone(problem) => {
                return Ok(Outcome::Done(format!(
                    "this member stays the primary, as {}",
                    problem.detail
                )));
            }
            Next::Wait(problem, patience) => (problem, patience),
            Next::HandOver(handover) => {
                let target = handover.to.clone();
                match switch::start(pod, handover, deadline, progress).await? {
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
        if patience.is_some_and(|patience| waited > patience) {
            return Ok(Outcome::Done(format!("nothing was handed over, as {}", problem.detail)));
        }
        tokio::time::sleep(POLL).await;
    }
}

fn is_passing(error: &anyhow::Error) -> bool {
    let fault = error.downcast_ref::<Fault>();
    fault.is_some_and(|fault| fault.says("BUSY") || matches!(fault.kind, FaultKind::Silent(_)))
}
