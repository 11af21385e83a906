//! Which server a Sentinel should monitor.

use crate::model::{Cause, Endpoint, Problem};
use crate::sentinel::model::{Answer, Consensus, DataMember, Monitor, Survey};

/// For a Sentinel that monitors nothing. It never guesses from the order of `peers`.
pub fn primary_to_monitor(survey: &Survey) -> Result<Endpoint, Problem> {
    let views = survey.views();
    let wait = |detail: String, cure: &str| Err(Problem::new(Cause::NotMonitoring, detail, cure));
    let Some(named) = views.latest().map(|monitor| &monitor.primary) else {
        if views.consensus() != Consensus::NothingMonitored {
            let silent = views.silent().map(|(_, why)| why);
            let detail = format!("too few Sentinels answer: {}", join(silent));
            return wait(detail, "waiting for a majority, since one of them may know the primary");
        }
        return match primaries(survey).collect::<Vec<_>>().as_slice() {
            [only] => Ok(only.address().clone()),
            [] if survey.members.is_empty() => wait(
                "no Sentinel monitors the group, and this pod has no `peers`".into(),
                "run `redis-agent join` on the primary",
            ),
            [] => wait("no member runs as primary yet".into(), "see `status` on the members"),
            several => Err(Problem::new(
                Cause::SeveralPrimaries,
                format!(
                    "{} each run as primary",
                    join(several.iter().map(|member| &member.listed))
                ),
                "make all but the one with the data that you want its replicas",
            )),
        };
    };
    let agreed = matches!(views.consensus(), Consensus::Primary { .. });
    let usable = match survey.member_at(named) {
        Some(member) => agreed || primaries(survey).all(|primary| primary == member),
        // This Sentinel is of use only if it can log in there.
        None => survey.named_primary_answers == Some(true) && (agreed || survey.members.is_empty()),
    };
    match (usable, survey.named_primary_answers) {
        (true, _) => Ok(named.clone()),
        (false, None) => wait(
            format!("the other Sentinels monitor {named}, which refuses this pod's password"),
            "set `password_file` to the data servers' password, or run `join` on the primary",
        ),
        (false, Some(_)) => wait(
            format!("other Sentinels name {named}, which does not run as this group's primary"),
            "waiting for them to fail over or to give that address up",
        ),
    }
}

/// Whether this Sentinel monitors a wrong primary that neither a failover nor a hello will correct.
pub(super) fn monitors_wrong_primary(survey: &Survey, own: &Monitor) -> bool {
    let views = survey.views();
    if views.failover_in_progress() {
        return false;
    }
    let reaches_a_member = own
        .replicas
        .iter()
        .any(|replica| replica.is_up() && !survey.is_no_member(&replica.endpoint));
    let all_moved = own.watched.down && survey.is_no_member(&own.primary) && !reaches_a_member;
    // A hello overrules only a lower epoch, and only where the two share a server.
    let outvoted =
        matches!(views.consensus(), Consensus::Primary { endpoint, .. } if endpoint != own.primary);
    let fresh = views.0.iter().filter(|view| view.answer == Answer::NotMonitoring).count();
    let left_behind = fresh >= views.majority()
        && primaries(survey).next().is_some()
        && primaries(survey).all(|member| !member.is_at(&own.primary));
    all_moved || outvoted || left_behind
}

fn primaries(survey: &Survey) -> impl Iterator<Item = &DataMember> {
    survey.members.iter().filter(|member| member.is_primary)
}

pub(super) fn join(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
