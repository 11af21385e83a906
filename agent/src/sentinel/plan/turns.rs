//! Resets and restarts take a Sentinel out of service for a moment, so they go one at a time.

use std::time::Duration;

use super::{Local, Plan, Step};
use crate::model::{Cause, Problem};
use crate::sentinel::model::{Answer, Instance, Monitor, SentinelPeer, Survey};

/// How long an entry stays after Sentinel marks it down, in case the lists are about to change.
const PRUNE_AFTER: Duration = Duration::from_secs(3);
/// How long another Sentinel may be absent before the others stop assuming that it is restarting.
const GIVE_UP_ON_ABSENT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Withdraw the claim: a Sentinel listed earlier has one.
    GiveWay,
    /// Publish the claim, or keep it, and look again.
    Claim,
    Go,
}

/// One-bit mutual exclusion. `claimed` says that the claim was published before the survey began.
pub fn turn(survey: &Survey, claimed: bool) -> Turn {
    let rivals = || survey.others.iter().filter(|peer| peer.is_busy());
    if rivals().any(|rival| rival.goes_first) {
        Turn::GiveWay
    } else if claimed && rivals().next().is_none() {
        Turn::Go
    } else {
        Turn::Claim
    }
}

pub(super) fn prune(survey: &Survey, own: &Monitor, sentinels_listed: bool) -> Plan {
    let is_unlisted = |known: &Instance| {
        survey.others.iter().all(|peer| peer.agent.is_some() && !peer.is_at(&known.endpoint))
    };
    // A reset is useless for entries that would come back at once: a Sentinel that still sends
    // hellos, or an attached outside replica that this Sentinel cannot log in to.
    let is_gone = |known: &Instance| known.down && !known.says_hello && is_unlisted(known);
    let stale_sentinel =
        own.addressless_sentinels > 0 || (sentinels_listed && own.sentinels.iter().any(is_gone));
    let attached = survey.member_at(&own.primary).map_or(&[][..], |primary| &primary.replicas);
    let stale_replica = own.replicas.iter().any(|replica| {
        has_strayed(own, replica)
            && survey.is_no_member(&replica.endpoint)
            && !attached.contains(&replica.endpoint)
    });
    if !stale_sentinel && !stale_replica {
        return Plan::Done;
    }
    let voters: Vec<_> =
        survey.everyone().filter(|peer| peer.view.answer != Answer::NotMonitoring).collect();
    match reset_obstacle(survey, &voters) {
        None => Plan::Do(Step::Reset, PRUNE_AFTER),
        Some(obstacle) => Plan::Wait(Problem::new(
            Cause::SentinelStaleEntries,
            format!("this Sentinel still knows members that are gone, and {obstacle}"),
            "it forgets them once the group is healthy",
        )),
    }
}

/// Why no Sentinel should be reset now. Each of `voters` must be able to lead a failover.
pub(super) fn reset_obstacle(survey: &Survey, voters: &[&SentinelPeer]) -> Option<String> {
    let views = survey.views();
    let Some(latest) = views.latest() else { return Some("no Sentinel monitors the group".into()) };
    if let Some(obstacle) = change_under_way(survey) {
        return Some(obstacle);
    }
    let replicas = views.monitors().map(attached_replicas).max().unwrap_or(0);
    voters.iter().find_map(|peer| {
        let name = &peer.view.sentinel;
        match peer.view.monitor() {
            None => Some(format!("the Sentinel {name} does not answer")),
            Some(seen) if seen.primary != latest.primary => {
                Some(format!("{name} names another primary"))
            }
            Some(seen) if !seen.watched.is_up() || !seen.watched.says_primary => {
                Some(format!("{name} does not reach the primary"))
            }
            Some(seen) => (!is_whole(seen, replicas, voters.len() - 1))
                .then(|| format!("{name} has not found the whole group yet")),
        }
    })
}

/// Whether a Sentinel is in touch with at least so many replicas and other Sentinels.
pub fn is_whole(monitor: &Monitor, replicas: usize, sentinels: usize) -> bool {
    monitor.watched.is_up()
        && attached_replicas(monitor) >= replicas
        && monitor.sentinels.iter().filter(|sentinel| sentinel.is_up()).count() >= sentinels
}

pub(super) fn restart(survey: &Survey, local: &Local) -> Plan {
    let wait = |why: String, cure: &str| {
        let detail = format!(
            "this Sentinel must restart to load a certificate, a password or an address, and {why}"
        );
        Plan::Wait(Problem::new(Cause::SentinelRestartPending, detail, cure))
    };
    if !local.supervised {
        let cure = "restart the Sentinel pods one at a time, or start them with `redis-agent run`";
        return wait("nothing here would start it again".into(), cure);
    }
    let soon = "it restarts by itself once that has passed";
    if let Some(obstacle) = change_under_way(survey) {
        return wait(obstacle, soon);
    }
    let Some(own) = survey.own() else { return Plan::Do(Step::Restart, Duration::ZERO) };
    // If only this Sentinel cannot reach the primary, the restart may be the fix, so do not wait.
    let primary_lost = !own.watched.is_up() && survey.named_primary_answers == Some(false);
    if primary_lost && own.replicas.iter().any(Instance::is_up) {
        return wait("the primary is down".into(), soon);
    }
    // Mid-rotation, either the agent or the Sentinel may be the one that the other does not trust.
    let can_vote = |peer: &&SentinelPeer| match peer.view.monitor() {
        Some(theirs) => theirs.watched.is_up() || !own.watched.is_up() || !local.quorum_ok,
        None => own.sentinels.iter().any(|known| known.is_up() && peer.is_at(&known.endpoint)),
    };
    let (voters, absent): (Vec<_>, Vec<_>) = survey.others.iter().partition(can_vote);
    let needed = usize::from(own.quorum).max(own.voters() / 2 + 1);
    match absent.first() {
        None => Plan::Do(Step::Restart, Duration::ZERO),
        Some(_) if voters.len() >= needed || !local.quorum_ok || local.expiring => {
            Plan::Do(Step::Restart, GIVE_UP_ON_ABSENT)
        }
        Some(absent) => wait(
            format!("without it and {} there is no quorum", absent.view.sentinel),
            "bring that Sentinel back",
        ),
    }
}

/// Whether a known replica is down, or is not a replica of this primary.
pub(super) fn has_strayed(monitor: &Monitor, replica: &Instance) -> bool {
    let follows_another = replica.follows.as_ref().is_some_and(|p| *p != monitor.primary);
    replica.down || replica.says_primary || follows_another
}

pub fn attached_replicas(monitor: &Monitor) -> usize {
    let attached = |replica: &&Instance| replica.is_up() && !has_strayed(monitor, replica);
    monitor.replicas.iter().filter(attached).count()
}

fn change_under_way(survey: &Survey) -> Option<String> {
    if survey.views().failover_in_progress() {
        return Some("a failover is in progress".into());
    }
    let (busy, _) = survey.member_agents().find(|(_, agent)| agent.busy || agent.hands_over)?;
    Some(format!("{busy} is draining or runs an action"))
}
