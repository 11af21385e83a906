//! What is wrong with a Sentinel, as its own report shows.

use super::monitor::join;
use crate::model::status::sentinel::SentinelReport;
use crate::model::{Cause, Problem};
use crate::sentinel::model::{Monitor, Survey};

pub fn troubles(
    report: &SentinelReport,
    own: Option<&Monitor>,
    survey: Option<&Survey>,
) -> Vec<Problem> {
    let mut found = Vec::new();
    if report.tilt {
        found.push(Problem::new(
            Cause::SentinelTilt,
            "this Sentinel is in TILT mode, and starts no failover until 30 s after its last stall",
            "look for slow DNS, CPU throttling or a jump of the clock",
        ));
    }
    let Some(own) = own else { return found };
    if own.held {
        found.push(Problem::new(
            Cause::FailoverHeld,
            format!(
                "the primary {} was drained while a replica was behind, so nothing is elected",
                own.primary
            ),
            "start that member again, or run `resume` on it; if it is gone for good, run \
             `promote --accept-data-loss` on a replica",
        ));
    } else if !report.quorum_ok {
        let reached = 1 + own.sentinels.iter().filter(|sentinel| !sentinel.down).count();
        found.push(Problem::new(
            Cause::SentinelNoQuorum,
            format!(
                "no failover is possible: this Sentinel reaches {reached} of the {} that it knows, \
                 and needs a majority and the quorum of {}",
                own.voters(),
                own.quorum
            ),
            "start the missing Sentinels, or remove those that are gone with `leave --member`",
        ));
    }
    if own.watched.down {
        found.push(Problem::new(
            Cause::SentinelPrimaryDown,
            format!("this Sentinel gets no valid reply from the primary {}", own.watched.endpoint),
            "if that server runs, check the password and the CA that the two have",
        ));
    }
    let Some(survey) = survey.filter(|_| report.expected_peers > 0) else { return found };
    let is_listed =
        |endpoint| survey.others.iter().any(|peer| peer.agent.is_none() || peer.is_at(endpoint));
    let live = own.sentinels.iter().filter(|sentinel| sentinel.is_up());
    let mut strangers: Vec<_> = live.map(|s| &s.endpoint).filter(|at| !is_listed(at)).collect();
    if own.watched.is_up() && survey.is_no_member(&own.primary) {
        strangers.push(&own.primary);
    }
    if !strangers.is_empty() {
        found.push(Problem::new(
            Cause::SentinelStranger,
            format!("{} takes part in this group and is not listed", join(strangers.iter())),
            "list it; or, if it belongs to another installation, give each its own `group`",
        ));
    }
    found
}
