//! What a running member records and mends by itself. A settled group plans nothing.

use std::time::Duration;

use super::copies::{check_follow, related};
use super::election::elect;
use super::handover::begin;
use super::leader::{claim, incumbent, latest_term, leader, primaries, term_in_step};
use super::steering::{electable, set_priority};
use crate::model::replication::{Failover, Node, Step, Survey, Word, nowhere};

/// Sentinel adopts a new primary unaided within `down-after` and 30 s. Until then, a priority of
/// zero may be all that keeps it from choosing a replica that lacks the latest writes.
const STEERING_OUTLASTS_DOWN_AFTER: Duration = Duration::from_secs(40);

/// What this member should write down. It changes no server.
pub fn records(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    let mut steps = Vec::new();
    if let Ok(primary) = leader(survey)
        && let (Some(mine), Some(theirs)) = (me.server(), primary.server())
        && (survey.is_me(primary) || (mine.link_up && mine.id == theirs.id))
    {
        let term = term_in_step(survey, primary);
        if me.term() != Some(&term) {
            steps.push(Step::Record(term));
        }
    }
    // If it joins again, its next sync counts as its first.
    if survey.has_left(me) && me.memory().is_some_and(|memory| !memory.electable_run.is_empty()) {
        steps.push(Step::RecordElectable { run_id: String::new() });
    }
    for node in survey.nodes() {
        let known = me.memory().and_then(|memory| memory.membership(&node.endpoint));
        let latest = survey.membership(&node.endpoint).filter(|latest| Some(*latest) != known);
        steps.extend(latest.cloned().map(Step::RecordMembership));
    }
    steps
}

/// Raises this replica's priority from zero: at once after its first sync, and only after a long
/// wait if a switchover whose agent is gone left it there.
pub fn priority(survey: &Survey, zero_for: Duration, down_after: Duration) -> Vec<Step> {
    let me = &survey.me;
    let (Some(server), Some(memory)) = (me.replica(), me.memory()) else { return Vec::new() };
    let first_time = memory.electable_run != server.run_id;
    let settled = leader(survey).is_ok_and(|primary| me.is_linked_to(primary))
        && !survey.sentinels.failover_in_progress()
        && survey.foreign_handovers().next().is_none()
        && survey.my_handover().is_none();
    // Without Sentinel's word it may still be raised while the primary is plainly the same one.
    let steady = survey.word() == Word::Unknown
        && primaries(survey).all(|primary| me.is_linked_to(primary))
        && server.link_up
        && primaries(survey).count() == 1;
    if survey.has_left(me) || !(settled || (steady && first_time)) {
        return Vec::new();
    }
    let down_after = survey.sentinels.latest().map_or(down_after, |monitor| monitor.down_after);
    let due = first_time || zero_for >= down_after + STEERING_OUTLASTS_DOWN_AFTER;
    let raise =
        set_priority(me, me.wanted_priority()).filter(|_| due && server.priority == Some(0));
    let record = first_time.then(|| Step::RecordElectable { run_id: server.run_id.clone() });
    raise.into_iter().chain(record).collect()
}

/// Changes of role or upstream. They yield to any failover or switchover that is under way.
pub fn topology(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    let switching = |node: &Node| node.server().is_some_and(|s| s.failover != Failover::None);
    if survey.foreign_handovers().next().is_some() || survey.nodes().any(switching) {
        return Vec::new();
    }
    if me.replica().is_some() && survey.has_left(me) {
        return detach(me);
    }
    match leader(survey) {
        Ok(primary) if survey.is_me(primary) => Vec::new(),
        Ok(primary) if check_follow(survey, me, primary).is_err() => Vec::new(),
        Ok(primary) if me.is_primary() => step_down(survey, primary),
        Ok(primary) if me.follows(primary) || survey.sentinels.failover_in_progress() => Vec::new(),
        Ok(primary) => {
            vec![Step::Follow { server: me.endpoint.clone(), primary: survey.address_of(primary) }]
        }
        Err(_) if survey.word() == Word::Unknown || survey.sentinels.failover_in_progress() => {
            Vec::new()
        }
        Err(_) if me.is_primary() => tell_sentinel(survey),
        Err(_) => take_over(survey),
    }
}

/// A replica of nothing keeps its data, takes no writes and never passes for a primary.
pub(super) fn detach(node: &Node) -> Vec<Step> {
    let (server, primary) = (node.endpoint.clone(), nowhere(&node.endpoint));
    let attached = node.server().is_some_and(|it| it.upstream.as_ref() != Some(&primary));
    let follow = attached.then_some(Step::Follow { server, primary });
    set_priority(node, 0).into_iter().chain(follow).collect()
}

/// A second primary steps down if it was replaced, or if it has taken no write of its own.
fn step_down(survey: &Survey, primary: &Node) -> Vec<Step> {
    let me = &survey.me;
    let mine = me.term().filter(|term| term.primary.as_ref().is_some_and(|p| me.is(p)));
    let replaced = mine.is_some_and(|mine| match survey.word() {
        Word::Names { epoch, .. } => epoch > mine.sentinel_epoch,
        _ => {
            related(survey, me, primary)
                && latest_term(survey, primary).is_some_and(|latest| latest.epoch > mine.epoch)
        }
    });
    let unwritten = !survey.sentinels.failover_in_progress()
        && me.server().is_some_and(|server| server.forked_at == Some(server.offset));
    if !replaced && !unwritten {
        return Vec::new();
    }
    let server = me.endpoint.clone();
    vec![
        Step::Demote { server: server.clone(), primary: survey.address_of(primary) },
        Step::DropClients { server },
    ]
}

/// This primary is the rightful one, and Sentinel still names a server that is not a primary.
fn tell_sentinel(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    let Some(monitor) = survey.sentinels.latest() else { return Vec::new() };
    let named = survey.find(&monitor.primary);
    let given_up = named.is_some_and(|named| named.is_linked_to(me));
    let vacant =
        monitor.watched.down || named.is_some_and(|n| n.is_gated() || n.replica().is_some());
    let rightful = incumbent(survey, me).is_some_and(|last| me.is(last));
    if primaries(survey).count() == 1 && (given_up || (vacant && rightful)) {
        return vec![Step::RecordHandover(Some(begin(survey, None, me)))];
    }
    Vec::new()
}

/// Every member answers and none is a primary: replicas follow each other, or a dead address.
fn take_over(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    let last = incumbent(survey, me).and_then(|last| survey.find(last));
    // Sentinel replaces a dead primary by itself, and a gated one sees to its own successor.
    let left_to_sentinel = survey.sentinels.latest().is_some_and(|monitor| {
        let named = survey.find(&monitor.primary);
        named.is_none_or(|named| named.replica().is_none()) && electable(monitor).next().is_some()
    }) && !last.is_some_and(|last| survey.is_me(last));
    if primaries(survey).next().is_some() || last.is_some_and(Node::is_gated) || left_to_sentinel {
        return Vec::new();
    }
    match elect(survey) {
        Ok(winner) if survey.is_me(winner) => {
            vec![Step::Record(claim(survey, false)), Step::Promote { server: me.endpoint.clone() }]
        }
        _ => Vec::new(),
    }
}
