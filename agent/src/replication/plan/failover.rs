//! Keeps Sentinel from electing an incomplete or lagging replica, and restarts a stalled failover.
//!
//! Invariants:
//! 1. `bar` sets `replica-priority 0` on a replica whose data a full sync is replacing or has
//!    dropped. `unbar` and `end_bar` restore it only on a replica that holds a whole copy.
//! 2. If a replica is behind, `before_stop` blocks failover on every monitoring Sentinel that
//!    answers, unless the Sentinels already name another primary.
//! 3. `release` ends that hold only on the agreed primary, and not while it drains.
//! 4. `ask_if_stalled` asks only from the first eligible replica, never during a hold or a pause,
//!    and only a Sentinel whose candidates all hold a whole copy.

use std::time::Duration;

use super::leader::{leader, primaries};
use super::switchover::candidate::listed_as;
use super::switchover::steering::{electable, set_priority};
use crate::model::Endpoint;
use crate::model::state::replication::ReplicationState;
use crate::replication::model::{Node, SentinelConsensus, Server, Step, Survey};
use crate::sentinel::model::{Monitor, SentinelView};

/// Sentinel adopts a new primary unaided within `down-after` and 30 s. Until then, a priority of
/// zero may be all that keeps it from choosing a replica that lacks the latest writes.
const STEERING_OUTLASTS_DOWN_AFTER: Duration = Duration::from_secs(40);

/// Takes a replica out of elections while a full sync replaces its data, or after one has emptied
/// it. It needs no survey, so it never waits for another member.
pub fn bar(endpoint: &Endpoint, server: &Server, persisted: &ReplicationState) -> Vec<Step> {
    let run_id = || server.run_id.clone();
    let lower = (server.priority > Some(0)).then(|| Step::SetPriority {
        server: endpoint.clone(),
        run_id: run_id(),
        priority: 0,
    });
    // If a switchover set the zero, record the full sync too, so that the zero stays afterwards.
    let is_news = lower.is_some() || persisted.electable_run == server.run_id;
    let record = is_news.then(|| Step::RecordBarred { run_id: run_id() });
    lower.into_iter().chain(record).filter(|_| server.partial).collect()
}

/// Undoes `bar` when the agent makes no other repairs: while paused, or under an operator.
pub fn end_bar(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    let is_barred =
        |server: &&Server| me.persisted().is_some_and(|it| it.barred_run == server.run_id);
    let steered = survey.foreign_switchovers().next().is_some() || survey.my_switchover().is_some();
    let synced = me.replica().filter(is_barred).filter(|server| server.link_up && !steered);
    let Some(server) = synced else { return Vec::new() };
    let record = Step::RecordElectable { run_id: server.run_id.clone() };
    set_priority(me, me.wanted_priority()).into_iter().chain([record]).collect()
}

/// Raises this replica's priority from zero. `zero_for` is how long it has held a whole copy with
/// that priority.
pub fn unbar(survey: &Survey, zero_for: Duration, down_after: Duration) -> Vec<Step> {
    let me = &survey.me;
    let (Some(server), Some(persisted)) = (me.replica(), me.persisted()) else { return Vec::new() };
    if survey.has_left(me) || !server.synced {
        return Vec::new();
    }
    let after_sync = persisted.electable_run != server.run_id;
    let undisturbed = !survey.sentinels.failover_in_progress()
        && survey.foreign_switchovers().next().is_none()
        && survey.my_switchover().is_none();
    let settled = undisturbed && leader(survey).is_ok_and(|primary| me.is_linked_to(primary));
    // Without a Sentinel majority, it is enough to be linked to the only running primary.
    let steady = survey.consensus() == SentinelConsensus::Unknown
        && primaries(survey).all(|primary| me.is_linked_to(primary))
        && server.link_up
        && primaries(survey).count() == 1;
    let last_resort = undisturbed
        && dead_primary(survey).is_some()
        && survey.sentinels.monitors().flat_map(electable).next().is_none();
    let down_after = survey.sentinels.latest().map_or(down_after, |monitor| monitor.down_after);
    let overdue = zero_for >= down_after + STEERING_OUTLASTS_DOWN_AFTER;
    let due = match after_sync {
        // A replica whose sync broke off is far behind, so the primary gets time to come back.
        true => settled || steady || (last_resort && overdue),
        // A switchover left the zero here, and its agent is gone.
        false => (settled && overdue) || last_resort,
    };
    let raise = set_priority(me, me.wanted_priority()).filter(|_| server.priority == Some(0));
    let record = after_sync.then(|| Step::RecordElectable { run_id: server.run_id.clone() });
    raise.into_iter().chain(record).filter(|_| due).collect()
}

/// The members that may lack writes which this primary has acknowledged.
pub fn behind(survey: &Survey) -> impl Iterator<Item = &Node> {
    let me = &survey.me;
    let in_step = |node: &Node| node.is_linked_to(me) && listed_as(me, node).is_some();
    // Sentinel would also elect a replica that is not in `peers`.
    let outsiders = survey.others.iter().filter(|node| {
        !node.listed && node.follows(me) && node.server().is_some_and(|it| it.priority > Some(0))
    });
    survey
        .members()
        .chain(outsiders)
        .filter(move |node| me.is_primary() && !survey.is_me(node) && !in_step(node))
}

/// What a primary does before it stops with no switchover. Nothing if every replica is in step.
pub fn before_stop(survey: &Survey) -> Vec<Step> {
    let named_here = survey.sentinels.latest().is_none_or(|named| survey.me.is(&named.primary));
    let steps = hold(survey).into_iter().chain([Step::RecordStoppedAhead(true)]);
    steps.filter(|_| named_here && behind(survey).next().is_some()).collect()
}

/// Stops the Sentinels from starting a failover by themselves. This must be done on the Sentinels,
/// because the priority of a frozen replica cannot be changed.
pub fn hold(survey: &Survey) -> Vec<Step> {
    set_holds(survey, true)
}

/// Under an operator, Sentinel would go on finding this primary's old address down, and replace it.
pub fn hold_for_new_address(survey: &Survey) -> Vec<Step> {
    let names_another = survey.sentinels.monitors().any(|it| !survey.me.is(&it.primary));
    if survey.discovered && names_another { hold(survey) } else { Vec::new() }
}

/// Ends a hold once this member is the agreed primary and is staying. Sentinels that have not yet
/// seen it return would replace it at once.
pub fn release(survey: &Survey) -> Vec<Step> {
    let stays = !survey.me.is_draining()
        && leader(survey).is_ok_and(|it| survey.is_me(it))
        && (!survey.discovered || survey.sentinels.monitors().all(|it| survey.me.is(&it.primary)));
    if stays && !survey.sentinels.could_fail_over() { set_holds(survey, false) } else { Vec::new() }
}

fn set_holds(survey: &Survey, held: bool) -> Vec<Step> {
    let step = |view: &SentinelView| {
        // One that still finds the primary down counts the others' old votes for another 5 s.
        let may_change =
            |monitor: &&Monitor| monitor.held != held && (held || !monitor.watched.down);
        let quorum = view.monitor().filter(may_change)?.quorum;
        Some(Step::SetHold { sentinel: view.sentinel.clone(), quorum, held })
    };
    survey.sentinels.0.iter().filter_map(step).collect()
}

/// Asks for the failover of a primary that enough Sentinels find dead, if none of them starts it.
///
/// After an attempt that failed they wait twice `failover-timeout`. Those of Redis 6.2 never agree
/// that a primary is down once its name is gone.
pub fn ask_if_stalled(survey: &Survey) -> Option<Step> {
    let (views, epoch) = (&survey.sentinels, survey.sentinel_epoch()?);
    if !dead_primary(survey)?.is_silent()
        || views.monitors().any(|monitor| monitor.held)
        || survey.nodes().any(Node::is_paused)
    {
        return None;
    }
    // Only one agent may ask, or two Sentinels could each promote a replica.
    let is_candidate = |node: &&Node| {
        let eligible = |server: &Server| server.synced && server.priority > Some(0);
        node.agent.is_some() && node.replica().is_some_and(eligible)
    };
    survey.members().find(is_candidate).filter(|first| survey.is_me(first))?;
    // A Sentinel's view of a priority may be older than the start of a full sync.
    let is_whole =
        |at: &Endpoint| survey.find(at).and_then(Node::replica).is_some_and(|s| s.synced);
    let can_lead = |monitor: &Monitor| {
        monitor.epoch == epoch
            && monitor.watched.endpoint == monitor.primary
            && electable(monitor).next().is_some()
            && electable(monitor).all(|replica| is_whole(&replica.endpoint))
    };
    let view = views.0.iter().find(|view| view.monitor().is_some_and(can_lead))?;
    Some(Step::AskFailover { sentinel: view.sentinel.clone(), epoch })
}

/// The primary that the Sentinels name, if a majority and the quorum of them find it down and no
/// member runs as a primary.
pub(super) fn dead_primary(survey: &Survey) -> Option<&Node> {
    let SentinelConsensus::Names { primary, epoch } = survey.consensus() else { return None };
    let views = &survey.sentinels;
    let needed = views.monitors().map(|it| it.quorum.into()).fold(views.majority(), usize::max);
    let find_it_down = views.monitors().filter(|it| it.epoch == epoch && it.primary_is_down());
    let is_dead = find_it_down.count() >= needed && primaries(survey).next().is_none();
    survey.find(primary).filter(|_| is_dead)
}
