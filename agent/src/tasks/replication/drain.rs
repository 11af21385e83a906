//! Hands the primary's role to a replica before this pod goes.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::reconciler::record_position;
use super::switch;
use crate::act::Progress;
use crate::model::action::Outcome;
use crate::model::problem::Problem;
use crate::observe::Pod;
use crate::observe::replication::survey;
use crate::plan::replication::drain::{self, Next};

const POLL: Duration = Duration::from_millis(250);

pub async fn hand_over(pod: &Pod, deadline: Instant, progress: &Progress) -> Result<Outcome> {
    let mut failed_targets = Vec::new();
    let mut moved = None;
    let mut waiting: Option<(Problem, Instant)> = None;
    loop {
        let survey = survey(pod).await?;
        if let Some(server) = survey.me.server().filter(|server| server.is_primary()) {
            // A full volume must not keep the role from moving.
            if let Err(error) = record_position(pod, server) {
                tracing::warn!("{error:#}");
            }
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
        let earlier = waiting.take().filter(|(earlier, _)| earlier.cause == problem.cause);
        let since = earlier.map_or_else(Instant::now, |(_, since)| since);
        if Instant::now() >= deadline || progress.should_stop() {
            return Ok(Outcome::Failed(problem));
        }
        if patience.is_some_and(|patience| since.elapsed() > patience) {
            return Ok(Outcome::Done(format!("nothing was handed over, as {}", problem.detail)));
        }
        waiting = Some((problem, since));
        tokio::time::sleep(POLL).await;
    }
}
