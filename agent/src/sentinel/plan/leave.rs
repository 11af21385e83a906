//! When a Sentinel may leave.

use super::turns::reset_obstacle;
use crate::model::{Cause, Endpoint, Problem};
use crate::sentinel::model::{Answer, SentinelPeer, Survey};

/// The Sentinels that may count `leaver`, and must forget it.
pub fn staying<'a>(survey: &'a Survey, leaver: &Endpoint) -> Vec<&'a SentinelPeer> {
    let stays =
        |peer: &&SentinelPeer| !peer.is_at(leaver) && peer.view.answer != Answer::NotMonitoring;
    survey.everyone().filter(stays).collect()
}

pub fn leave_obstacle(survey: &Survey, leaver: &Endpoint) -> Option<Problem> {
    let staying = staying(survey, leaver);
    let quorum = survey.views().monitors().map(|monitor| monitor.quorum).max()?;
    if staying.len() < usize::from(quorum) {
        return Some(Problem::new(
            Cause::BelowQuorum,
            format!(
                "without {leaver}, {} listed Sentinels remain for a quorum of {quorum}",
                staying.len()
            ),
            "add a Sentinel to `sentinels`, or lower `sentinel_quorum`, first",
        ));
    }
    let busy = staying.iter().find(|peer| peer.is_busy());
    let busy = busy.map(|peer| format!("the Sentinel {} is busy", peer.view.sentinel));
    let obstacle = busy.or_else(|| reset_obstacle(survey, &staying))?;
    let detail = format!("the other Sentinels cannot be reset while {obstacle}");
    let cure = "try again when the group is healthy; take any other Sentinel that is gone for good \
                off `sentinels` first";
    Some(Problem::new(Cause::SentinelUnsettled, detail, cure))
}
