//! `promote` on a running node.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::observe::survey;
use super::plan::promote;
use super::{POLL, own, take};
use crate::model::action::Outcome;
use crate::model::cause::Cause;
use crate::model::problem::Problem;
use crate::pod::PodContext;
use crate::pod::progress::Progress;

/// Voters may rest for two node timeouts before they vote again.
const DEADLINE: Duration = Duration::from_secs(60);

pub async fn run(pod: &PodContext, accept_data_loss: bool, progress: &Progress) -> Result<Outcome> {
    let (deadline, mut changed) = (Instant::now() + DEADLINE, false);
    loop {
        let survey = survey(pod).await;
        let planned = own(&survey).and_then(|(me, server)| {
            Ok((me, server, promote::step(&survey, me, server, accept_data_loss)?))
        });
        match planned {
            Ok((_, server, None)) => {
                let when = if changed { "now" } else { "already" };
                let slots = server.me().slots.len();
                return Ok(Outcome::Done(format!(
                    "this node is {when} the primary of {slots} slots"
                )));
            }
            Ok((me, _, Some(step))) if Instant::now() < deadline && !progress.should_stop() => {
                changed = true;
                take(pod, &survey, me, &step, progress).await?;
            }
            Ok(_) => {
                let cure = "see the server's log, and check that the bus ports are reachable";
                return Ok(Outcome::Failed(Problem::new(
                    Cause::ElectionLost,
                    "this node was not elected",
                    cure,
                )));
            }
            Err(problem) if changed => return Ok(Outcome::Failed(problem)),
            Err(problem) => return Ok(Outcome::Refused(problem)),
        }
        tokio::time::sleep(POLL * 2).await;
    }
}
