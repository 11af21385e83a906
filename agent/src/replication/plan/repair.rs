//! What a running member records and repairs by itself. A settled group plans nothing.

use super::copies::related;
use super::election::{elect, must_keep_files};
use super::leader::{claim, incumbent, latest_term, leader, primaries, term_in_step};
use super::rejoin::{self, Rejoin};
use super::switchover::begin;
use super::switchover::steering::{electable, set_priority};
use super::{failover, operator};
use crate::data::plan::lost_writes::{self, Lacks};
use crate::model::Endpoint;
use crate::replication::model::{Node, SentinelConsensus, Step, Survey, nowhere};

/// What this member should write to its state file. It changes no server.
pub fn records(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    let mut steps = Vec::from_iter(record_term(survey));
    // If it joins again, its next sync counts as its first.
    if survey.has_left(me)
        && me.persisted().is_some_and(|persisted| !persisted.electable_run.is_empty())
    {
        steps.push(Step::RecordElectable { run_id: String::new() });
    }
    // Under an operator it starts as a replica of nothing, and its election has yet to come.
    let awaits_election = survey.discovered && me.replica().is_some_and(|it| !it.synced);
    if !me.is_draining() && me.stopped_ahead() && !awaits_election {
        steps.push(Step::RecordStoppedAhead(false));
    }
    let is_linked = leader(survey).is_ok_and(|primary| me.is_linked_to(primary));
    let was_following = me.persisted().is_some_and(|persisted| persisted.following);
    let is_following = me.replica().is_some_and(|it| it.synced && (is_linked || was_following))
        && !me.is_draining()
        && !survey.has_left(me);
    if is_following != was_following {
        steps.push(Step::RecordFollowing(is_following));
    }
    for node in survey.nodes() {
        let known = me.persisted().and_then(|persisted| persisted.membership(&node.endpoint));
        let latest = survey.membership(&node.endpoint).filter(|latest| Some(*latest) != known);
        steps.extend(latest.cloned().map(Step::RecordMembership));
    }
    steps
}

/// Records the primary and its replication ids, if this member's server holds that primary's data.
pub fn record_term(survey: &Survey) -> Option<Step> {
    let (me, primary) = (&survey.me, leader(survey).ok()?);
    let (mine, theirs) = (me.server()?, primary.server()?);
    let in_step = survey.is_me(primary) || (mine.link_up && mine.id == theirs.id);
    let term = in_step.then(|| term_in_step(survey, primary))?;
    (me.term() != Some(&term)).then_some(Step::Record(term))
}

/// Repairs this member's role or upstream. It waits for a switchover or `FAILOVER` to end. During a
/// Sentinel failover it repoints no replica, but may still demote a replaced primary.
pub fn topology(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    if survey.foreign_switchovers().next().is_some() || survey.nodes().any(Node::is_switching) {
        return Vec::new();
    }
    if me.replica().is_some() && survey.has_left(me) {
        return detach(me);
    }
    match leader(survey) {
        Ok(_) if survey.discovered && survey.sentinels.failover_in_progress() => Vec::new(),
        // Under an operator Sentinel does not decide who the primary is, so it may have to be told.
        Ok(primary) if survey.is_me(primary) && survey.discovered => {
            [tell_sentinel(survey), operator::repoint_stragglers(survey)].concat()
        }
        Ok(primary) if survey.is_me(primary) => Vec::new(),
        Ok(primary) if me.is_primary() && !must_step_down(survey, primary) => Vec::new(),
        Ok(primary) => follow(survey, primary),
        Err(_)
            if survey.consensus() == SentinelConsensus::Unknown
                || survey.sentinels.failover_in_progress() =>
        {
            Vec::new()
        }
        Err(_) if me.is_primary() && is_in_the_way(survey) => demote(me, nowhere(&me.endpoint)),
        Err(_) if me.is_primary() => tell_sentinel(survey),
        Err(_) => failover::ask_if_stalled(survey).map_or_else(|| take_over(survey), |it| vec![it]),
    }
}

/// Points it at a closed port. It keeps its data, takes no writes and never looks like a primary.
pub(super) fn detach(node: &Node) -> Vec<Step> {
    let (server, primary) = (node.endpoint.clone(), nowhere(&node.endpoint));
    let attached = node.server().is_some_and(|it| it.upstream.as_ref() != Some(&primary));
    let follow = attached.then_some(Step::Follow { server, primary });
    set_priority(node, 0).into_iter().chain(follow).collect()
}

fn follow(survey: &Survey, primary: &Node) -> Vec<Step> {
    let me = &survey.me;
    let (server, address) = (|| me.endpoint.clone(), || survey.address_of(primary));

    let repoint = (!me.follows(primary) && !survey.sentinels.failover_in_progress())
        .then(|| Step::Follow { server: server(), primary: address() });
    match rejoin::decide(survey, primary) {
        Err(_) => Vec::new(),
        Ok(Rejoin::TakeRoleBack(steps)) => steps,
        Ok(Rejoin::Follow) if me.is_primary() => demote(me, address()),
        Ok(Rejoin::Follow) => repoint.into_iter().collect(),
        Ok(Rejoin::SetFilesAside(why)) => {
            // Demote first, so that a full volume cannot prolong the split brain.
            let stop = if me.is_primary() { demote(me, nowhere(&me.endpoint)) } else { Vec::new() };
            let replication_id = me.server().map(|it| it.id.clone()).unwrap_or_default();
            let keep = Step::KeepFiles { replication_id, why };
            stop.into_iter().chain([keep]).chain(repoint).collect()
        }
    }
}

fn demote(node: &Node, primary: Endpoint) -> Vec<Step> {
    let server = || node.endpoint.clone();
    vec![Step::Demote { server: server(), primary }, Step::DropClients { server: server() }]
}

/// Whether this primary was replaced by a member that now waits at its gate. That gate opens only
/// once no other primary runs.
fn is_in_the_way(survey: &Survey) -> bool {
    let SentinelConsensus::Names { primary, .. } = survey.consensus() else { return false };
    let is_last = |named: &Node| incumbent(survey, &survey.me).is_some_and(|last| named.is(last));
    survey.find(primary).is_some_and(|named| named.is_gated() && is_last(named))
}

/// A second primary steps down if it was replaced, if it has taken no write of its own, or if an
/// operator would demote it anyway. Under a Lease it is fenced, and always does.
fn must_step_down(survey: &Survey, primary: &Node) -> bool {
    let me = &survey.me;
    let mine = me.term().filter(|term| term.primary.as_ref().is_some_and(|p| me.is(p)));
    let replaced = mine.is_some_and(|mine| match survey.consensus() {
        SentinelConsensus::Names { epoch, .. } => epoch > mine.sentinel_epoch,
        _ => {
            related(survey, me, primary)
                && latest_term(survey, primary).is_some_and(|latest| latest.epoch > mine.epoch)
        }
    });
    let unwritten = !survey.sentinels.failover_in_progress()
        && me.server().is_some_and(|server| server.forked_at == Some(server.offset));
    replaced || unwritten || survey.discovered || survey.lease().is_some()
}

/// Starts updating Sentinel if this is the rightful primary and Sentinel names a non-primary.
fn tell_sentinel(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    let monitor = survey.sentinels.latest().filter(|it| !(survey.discovered && me.is(&it.primary)));
    let Some(monitor) = monitor else { return Vec::new() };
    let named = survey.find(&monitor.primary);
    let given_up = named.is_some_and(|named| named.is_linked_to(me));
    let vacant =
        monitor.watched.down || named.is_some_and(|n| n.is_gated() || n.replica().is_some());
    let rightful = incumbent(survey, me).is_some_and(|last| me.is(last));
    if primaries(survey).count() == 1 && (given_up || (vacant && rightful)) {
        return vec![Step::RecordSwitchover(Some(begin(survey, None, me)))];
    }
    Vec::new()
}

/// Every member answers and none is a primary: replicas follow each other, or a dead address.
fn take_over(survey: &Survey) -> Vec<Step> {
    let me = &survey.me;
    let last = incumbent(survey, me).and_then(|last| survey.find(last));
    // Sentinel replaces a dead primary, and a primary at its gate arranges its own failover.
    let left_to_sentinel = survey.sentinels.latest().is_some_and(|monitor| {
        let named = survey.find(&monitor.primary);
        named.is_none_or(|named| named.replica().is_none())
            && electable(monitor).next().is_some()
            && !(monitor.held && survey.discovered)
    }) && !last.is_some_and(|last| survey.is_me(last));
    if let (Some(winner), Some(server), None) =
        (must_keep_files(survey), me.server(), primaries(survey).next())
    {
        let why = lost_writes::report(Lacks::Perhaps, &winner.endpoint);
        return vec![Step::KeepFiles { replication_id: server.id.clone(), why }];
    }
    if primaries(survey).next().is_some()
        || last.is_some_and(Node::is_gated)
        || left_to_sentinel
        || survey.has_lease
    {
        return Vec::new();
    }
    match elect(survey) {
        Ok(winner) if survey.is_me(winner) => {
            let promote = Step::Promote { server: me.endpoint.clone() };
            let claim = [Step::Record(claim(survey, false)), promote];
            failover::hold_for_new_address(survey).into_iter().chain(claim).collect()
        }
        // This pod is not ready, so the others do not find it, and may be waiting for it.
        Ok(winner)
            if survey.discovered && me.server().is_some_and(|it| it.partial || it.keys == 0) =>
        {
            vec![Step::Promote { server: winner.endpoint.clone() }]
        }
        _ => Vec::new(),
    }
}
