//! The second half of a switchover: the target is a primary, and everyone else must learn of it.

use std::time::Duration;

use super::{Next, failed, steering, waiting};
use crate::model::state::replication::{SwitchoverRecord, Term};
use crate::replication::model::{Node, SentinelConsensus, Step, Survey};
use crate::replication::plan::leader::{no_majority, term_under};
use crate::replication::plan::rejoin::check_follow;
use crate::sentinel::model::{Answer, Hello, Monitor, SentinelView};

/// Three of Sentinel's rounds of `INFO`.
const SENTINEL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for a silent target, which may only be slow.
const TARGET_TIMEOUT: Duration = Duration::from_secs(15);

pub fn next(survey: &Survey, handover: &SwitchoverRecord, from: Option<&Node>, to: &Node) -> Next {
    let is_latest = |monitor: &&Monitor| Some(monitor.epoch) == survey.sentinel_epoch();
    let named = survey.sentinels.monitors().filter(is_latest).find(|it| !to.is(&it.primary));
    if let Some(latest) = named
        && (latest.epoch > handover.sentinel_epoch
            || survey.find(&latest.primary).is_some_and(Node::is_primary))
    {
        let why = format!("Sentinel chose {} meanwhile", latest.primary);
        return Next::Unwind(steering::release(survey, handover), failed(&why));
    }
    if let Some(record) = unrecorded(survey, to) {
        let demoted = from.filter(|from| from.replica().is_some());
        let drop = demoted.map(|from| Step::DropClients { server: from.endpoint.clone() });
        return Next::Do([record].into_iter().chain(drop).collect());
    }
    if named.is_some() {
        return persuade_sentinels(survey, handover, to);
    }
    let idle = survey.sentinels.0.iter().filter(|view| view.answer == Answer::NotMonitoring);
    let owed: Vec<_> = (idle.filter(|view| handover.cleared.contains(&view.sentinel)))
        .map(|view| Step::Register {
            sentinel: view.sentinel.clone(),
            primary: to.announced().clone(),
        })
        .collect();
    if !owed.is_empty() {
        return Next::Do(owed);
    }
    let address = survey.address_of(to);
    let strays: Vec<_> = (survey.members())
        .filter(|node| node.replica().is_some() && !node.follows(to) && !node.is_paused())
        .filter(|node| check_follow(survey, node, to).is_ok())
        .map(|node| Step::Follow { server: node.endpoint.clone(), primary: address.clone() })
        .collect();
    if !strays.is_empty() {
        return Next::Do(strays);
    }
    if survey.consensus() == SentinelConsensus::Unknown {
        return Next::Wait(no_majority(survey));
    }
    // A lagging Sentinel cannot win an election, so restore the priorities after a timeout.
    let lagging = survey.sentinels.monitors().any(|monitor| !to.is(&monitor.primary));
    if lagging && handover.age(survey.at) < SENTINEL_TIMEOUT {
        return Next::Wait(waiting(format!("not every Sentinel names {} yet", to.endpoint)));
    }
    Next::Finish(steering::release(survey, handover))
}

/// Whether this member is a target that has taken over, and only the Sentinels have yet to hear of
/// it. They can choose no other, so clients need not wait for them.
pub fn is_taking_over(survey: &Survey) -> bool {
    let me = &survey.me;
    let foreign = survey.foreign_switchovers().map(|(_, record)| record);
    survey.my_switchover().into_iter().chain(foreign).any(|record| {
        let Some(from) = record.from.as_ref().and_then(|it| survey.find(it)) else { return false };
        let names_either = |monitor: &Monitor| match from.is(&monitor.primary) {
            true => monitor.epoch == record.sentinel_epoch && !steering::has_rival(monitor, me),
            false => me.is(&monitor.primary),
        };
        record.sent.is_some()
            && record.to.as_ref().is_some_and(|to| me.is(to))
            && from.follows(me)
            && survey.sentinels.monitors().count() >= survey.sentinels.majority()
            && survey.sentinels.monitors().all(names_either)
    })
}

/// The old primary follows a target that no longer answers.
pub fn without_target(survey: &Survey, handover: &SwitchoverRecord, to: &Node) -> Next {
    if let Some(record) = unrecorded(survey, to).filter(|_| !sentinel_moved(survey, handover)) {
        return Next::Do(vec![record]);
    }
    let waited = handover.age(survey.at);
    let seen_up = |monitor: &Monitor| steering::electable(monitor).any(|r| to.is(&r.endpoint));
    if !to.is_gated() && (waited < TARGET_TIMEOUT || survey.sentinels.monitors().any(seen_up)) {
        return Next::Wait(waiting(format!("{} took over, and does not answer", to.endpoint)));
    }
    let why = format!("{} stopped just after it took over", to.endpoint);
    Next::Unwind(steering::release(survey, handover), failed(&why))
}

fn sentinel_moved(survey: &Survey, handover: &SwitchoverRecord) -> bool {
    survey.sentinel_epoch().is_some_and(|epoch| epoch > handover.sentinel_epoch)
}

fn unrecorded(survey: &Survey, to: &Node) -> Option<Step> {
    let term = term_under(survey, to);
    // After two quick switchovers, a record from before both names the right member in an old epoch.
    let is_current =
        |mine: &Term| mine.epoch >= term.epoch && mine.primary.as_ref().is_some_and(|it| to.is(it));
    (!survey.me.term().is_some_and(is_current)).then_some(Step::Record(term))
}

/// The steps that make the Sentinels name `to` the moment that it has taken over. `SENTINEL FAILOVER`
/// takes over a second, in which clients are sent to the old primary.
///
/// There are none unless every Sentinel answers with the same epoch, as a silent one may already
/// have used the next. `next` then asks for a failover instead.
pub fn announcements(survey: &Survey, to: &Node) -> Vec<Step> {
    let views = &survey.sentinels.0;
    let announce = |view: &SentinelView| {
        let monitor = view
            .monitor()
            .filter(|it| Some(it.epoch) == survey.sentinel_epoch() && it.voters() == views.len())?;
        let sender = monitor.sentinels.iter().find(|it| it.is_up() && it.says_hello)?;
        let hello = Hello {
            sender: sender.endpoint.clone(),
            sender_id: sender.run_id.clone(),
            primary: monitor.replicas.iter().find(|it| to.is(&it.endpoint))?.endpoint.clone(),
            replaces_epoch: monitor.epoch,
        };
        Some(Step::Announce { sentinel: view.sentinel.clone(), hello })
    };
    views.iter().map(announce).collect::<Option<_>>().unwrap_or_default()
}

/// Sentinel does not check the role of the replica that it picks, so it can be made to "promote"
/// the new primary. That raises its epoch, and no Sentinel that was away can flip it back.
fn persuade_sentinels(survey: &Survey, handover: &SwitchoverRecord, to: &Node) -> Next {
    let views = &survey.sentinels;
    match steering::steer(survey, handover, to) {
        Ok(steps) if steps.is_empty() => {}
        Ok(steps) => return Next::Do(steps),
        Err(problem) => return Next::Wait(problem),
    }
    if views.failover_in_progress() {
        return Next::Wait(waiting(format!("Sentinel is adopting {}", to.endpoint)));
    }
    if survey.consensus() == SentinelConsensus::Unknown && views.silent().next().is_some() {
        return Next::Wait(no_majority(survey));
    }
    // Sentinel learns of replicas only from a primary, and of priorities only from replicas.
    let knows = |monitor: &Monitor| {
        monitor.replicas.iter().any(|r| to.is(&r.endpoint) && (r.priority > 0 || !r.says_primary))
    };
    let overdue = handover.age(survey.at) > SENTINEL_TIMEOUT;
    // All must answer, as a Sentinel that missed the `REMOVE` would bring the old primary back.
    if (overdue || !views.monitors().any(knows)) && views.silent().next().is_none() {
        let monitoring = views.0.iter().filter(|view| view.monitor().is_some());
        let sentinels: Vec<_> = monitoring.map(|view| view.sentinel.clone()).collect();
        if survey.discovered {
            let repoint = |sentinel| Step::Repoint { sentinel, primary: to.announced().clone() };
            return Next::Do(sentinels.into_iter().map(repoint).collect());
        }
        let mut record = handover.clone();
        record.cleared.retain(|cleared| !sentinels.contains(cleared));
        record.cleared.extend(sentinels.iter().cloned());
        let forget = sentinels.into_iter().map(|sentinel| Step::Forget { sentinel });
        return Next::Do(
            [Step::RecordSwitchover(Some(record))].into_iter().chain(forget).collect(),
        );
    }
    let epoch = survey.sentinel_epoch().unwrap_or(0);
    let is_ready = |monitor: &Monitor| monitor.epoch == epoch && steering::is_steered(monitor, to);
    match views.0.iter().find(|view| view.monitor().is_some_and(is_ready)) {
        Some(view) => Next::Do(vec![Step::AskFailover { sentinel: view.sentinel.clone(), epoch }]),
        None => {
            Next::Wait(waiting(format!("no Sentinel sees {} as its only choice yet", to.endpoint)))
        }
    }
}
