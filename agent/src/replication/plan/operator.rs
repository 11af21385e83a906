//! What differs under an operator that sets roles too, and that starts pods one at a time.
//!
//! Only ready pods can be found, and the next pod may start only once this one is ready. So a
//! member cannot wait at its gate for the others. It starts as a replica of nothing, which takes
//! no writes, and the election is held among the running members.
//!
//! Invariants:
//! 1. The primary is the one that the operator would pick (`leader`), so the two never fight.
//! 2. Nobody is elected while the last primary is absent, or a pod that Sentinel could have elected
//!    in its place (`absent_members`). Only the first pod of a new group starts as a primary
//!    without a record (`adapt`).
//! 3. A replica is ready without a sync only with a whole copy, and while no primary runs
//!    (`awaits_primary`).

use std::time::Duration;

use super::copies::DataCopy;
use super::gate::Start;
use super::leader::{primaries, two_primaries};
use crate::model::state::replication::ReplicationState;
use crate::model::{Cause, Endpoint, Problem, Unreachable};
use crate::replication::model::{Node, Presence, Server, Step, Survey, nowhere};
use crate::sentinel::model::Monitor;

/// A first pod with a new volume gives the others this long to show that the group has data.
const NEW_GROUP_AFTER: Duration = Duration::from_secs(10);

/// The only primary. Of several, the one that Sentinel names, else the only one with replicas.
pub fn leader(survey: &Survey) -> Result<&Node, Problem> {
    let all: Vec<_> = primaries(survey).filter(|node| node.listed).collect();
    let sole = |is_it: &dyn Fn(&Node) -> bool| {
        let mut matching = all.iter().copied().filter(|node| is_it(node));
        matching.next().filter(|_| matching.next().is_none())
    };
    let is_named = |node: &Node| survey.sentinels.latest().is_some_and(|it| node.is(&it.primary));
    let has_replicas = |node: &Node| node.server().is_some_and(|it| !it.replicas.is_empty());
    let cure = "wait for the last primary to start; if it is gone for good, run `promote` here";
    sole(&|_| true).or_else(|| sole(&is_named)).or_else(|| sole(&has_replicas)).ok_or_else(|| {
        match all.is_empty() {
            true => Problem::new(Cause::NoPrimary, "no member is running as a primary", cure),
            false => two_primaries(all.iter().copied()),
        }
    })
}

/// What this primary records, so that it waits for them after a restart.
pub fn successors(survey: &Survey) -> Vec<Endpoint> {
    let replicas = survey.others.iter().filter(|node| node.is_linked_to(&survey.me));
    let named = replicas.filter_map(|node| node.name.clone());
    named.filter(|_| !survey.sentinels.0.is_empty()).collect()
}

/// A pod whose agent has stopped no longer says its name. If it were recorded as the primary by its
/// address, the group would wait for that address for ever. `known` is from an earlier survey.
pub fn recall_names(survey: &mut Survey, known: &[Node]) {
    let run_id = |node: &Node| node.server().map(|it| it.run_id.clone());
    for earlier in known {
        let is_it = |node: &&mut Node| {
            node.name.is_none()
                && node.endpoint == earlier.endpoint
                && (node.is_silent() || run_id(node) == run_id(earlier))
        };
        if survey.find(earlier.recorded_as()).is_none() {
            survey.others.iter_mut().filter(is_it).for_each(|it| it.name = earlier.name.clone());
        }
    }
}

/// The pods that may hold the newest data, and that were not found.
pub fn absent_members(survey: &Survey) -> Vec<Node> {
    let latest = survey.nodes().filter_map(Node::term).max_by_key(|term| term.epoch);
    let last = latest.and_then(|term| term.primary.as_ref());
    let of_last = last.and_then(|last| survey.find(last)?.term());
    let names = last.into_iter().chain(of_last.into_iter().flat_map(|term| &term.successors));
    let absent = names.filter(|name| survey.find(name).is_none() && primaries(survey).count() == 0);
    absent.map(|name| Node::new(name.clone(), Presence::Silent(Unreachable::NoSuchName))).collect()
}

/// Turns the decision of the gate into one that cannot block the start of the other pods.
pub fn adapt(survey: &Survey, start: Start, waited: Duration) -> Start {
    let me = &survey.me;
    // An address that only Sentinel remembers says nothing about the pods that DNS lacks.
    let is_alone = survey.others.iter().all(Node::is_silent) && me.term().is_none();
    let has_no_keys = DataCopy::of(me).is_none_or(|copy| !copy.has_keys);
    match start {
        Start::Lead(_) if is_alone && me.ordinal() != Some(0) => Start::Wait(Problem::new(
            Cause::AwaitingPrimary,
            "this pod has no history, and starts once another is ready",
            "if a pod with data is not created, set `podManagementPolicy: Parallel`; if no pod \
                 has any, run `promote --accept-data-loss` in the first",
        )),
        Start::Lead(_) if is_alone && has_no_keys && waited < NEW_GROUP_AFTER => {
            let detail = "this pod starts a new group, unless another pod turns up";
            Start::Wait(Problem::new(Cause::AwaitingPrimary, detail, "wait for that"))
        }
        Start::Wait(problem)
            if primaries(survey).next().is_none() && problem.cause != Cause::AwaitingFailover =>
        {
            match DataCopy::of(me).is_some_and(|copy| copy.has_keys || me.has_history()) {
                true => Start::Follow(nowhere(&me.endpoint), None),
                false => Start::Wait(ordered_start(survey).unwrap_or(problem)),
            }
        }
        start => start,
    }
}

/// A Sentinel that was down while the others were repointed still monitors a dead address. No hello
/// corrects it, as it shares no server with them.
pub fn repoint_stragglers(survey: &Survey) -> Vec<Step> {
    let (me, views) = (&survey.me, &survey.sentinels);
    let is_lost = |monitor: &Monitor| monitor.watched.down && !me.is(&monitor.primary);
    let is_named = views.latest().is_some_and(|it| me.is(&it.primary));
    let lost = views.0.iter().filter(|view| is_named && view.monitor().is_some_and(is_lost));
    lost.map(|it| Step::Repoint { sentinel: it.sentinel.clone(), primary: me.announced().clone() })
        .collect()
}

/// Whether this replica holds a whole copy, if an old one, and has no primary to sync from.
pub fn awaits_primary(survey: &Survey) -> bool {
    let me = &survey.me;
    // The files are those of its start, so they say nothing once it has been linked.
    let was_empty = |server: &Server| {
        let has_synced =
            |it: &ReplicationState| [&it.electable_run, &it.barred_run].contains(&&server.run_id);
        me.has_history()
            && me.files().is_some_and(|files| !files.has_keys)
            && !(server.partial && me.persisted().is_some_and(has_synced))
    };
    survey.discovered
        && primaries(survey).next().is_none()
        && me
            .replica()
            .is_some_and(|it| !it.syncing && !it.loading && (it.keys > 0 || was_empty(it)))
}

/// The deadlock of a pod with no copy, which waits for a pod that may come only after it.
pub fn ordered_start(survey: &Survey) -> Option<Problem> {
    let is_later = |node: &&Node| {
        let is_gone = node.presence == Presence::Silent(Unreachable::NoSuchName)
            || (node.is_silent() && node.name.is_some());
        is_gone && node.ordinal() > survey.me.ordinal()
    };
    let awaited = survey.others.iter().find(is_later).filter(|_| survey.discovered)?;
    Some(Problem::new(
        Cause::OrderedStart,
        format!("this pod has no copy of the data, and waits for {}", awaited.endpoint.host),
        "if that pod is not created, set `podManagementPolicy: Parallel` in the resource, and delete \
         its StatefulSet with `--cascade=orphan`",
    ))
}
