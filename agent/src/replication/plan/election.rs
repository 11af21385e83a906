//! Picks the best copy of the data when no primary runs. Every member reaches the same answer.
//!
//! Invariants (`promote --accept-data-loss` overrides the result):
//! 1. `elect` picks nobody while a member or the last primary is silent or loading
//!    (`check_all_answer`), except for an unlisted address that only Sentinel remembers and finds
//!    down.
//! 2. `elect` never chooses between members whose keys have unrelated recorded histories.
//! 3. Keys never win over a provably newer copy with different files (`may_resume`, `elect`),
//!    except after an interrupted switchover, where the end that wrote last wins
//!    (`switchover_in_doubt`).
//! 4. If the last primary's files are unreadable, `elect` picks only a running, synced replica. If
//!    they are corrupt and no drain left them ahead, an AOF of the same replication id may win too.
//! 5. Files that a full sync has dropped from memory cannot be compared. Unless the winner is sure
//!    to be newer, they are set aside before it is elected (`must_keep_files`).

use std::cmp::Reverse;

use super::copies::{DataCopy, related};
use super::leader::{incumbent, latest_term};
use super::names;
use super::switchover::candidate::preference;
use crate::model::{Cause, Problem, Unreachable};
use crate::replication::model::{Node, Presence, Survey};

const FORCE: &str = "run `promote --accept-data-loss` on the member whose data to keep";

pub fn elect(survey: &Survey) -> Result<&Node, Problem> {
    check_nothing_unseen(survey, best_copy(survey, true)?)
}

/// As `elect`, but it passes over silent members. `silent_members` says when that is safe.
pub fn elect_among_answering(survey: &Survey) -> Result<&Node, Problem> {
    check_nothing_unseen(survey, best_copy(survey, false)?)
}

fn check_nothing_unseen<'a>(survey: &Survey, winner: &'a Node) -> Result<&'a Node, Problem> {
    let Some(emptied) = survey.members().find(|node| may_beat_unseen(node, winner)) else {
        return Ok(winner);
    };
    Err(Problem::new(
        Cause::AwaitingPrimary,
        format!("a full sync has emptied {}, and its files may be the newest", emptied.endpoint),
        "its sidecar sets them aside; if that is down or paused, restart its server",
    ))
}

/// The winner whose election waits for this member to set its files aside.
pub fn must_keep_files(survey: &Survey) -> Option<&Node> {
    best_copy(survey, true).ok().filter(|winner| may_beat_unseen(&survey.me, winner))
}

fn may_beat_unseen(node: &Node, winner: &Node) -> bool {
    let is_newest = |copy: DataCopy| copy.live || (copy.logged && winner.was_primary());
    let is_kept =
        node.server().zip(node.persisted()).is_some_and(|(it, on)| on.files_kept == it.id);
    has_unloaded_files(node) && !is_kept && !DataCopy::of(winner).is_some_and(is_newest)
}

fn best_copy(survey: &Survey, needs_all: bool) -> Result<&Node, Problem> {
    let copies: Vec<_> =
        survey.members().filter_map(DataCopy::of).filter(DataCopy::counts).collect();
    let holders: Vec<_> = copies.iter().filter(|copy| copy.has_keys).map(|c| c.node).collect();
    let with_history: Vec<_> =
        (holders.iter().copied()).filter(|node| node.has_history()).collect();
    let Some(witness) = with_history.first().copied().or_else(|| best_informed(survey)) else {
        return Err(Problem::new(Cause::NoMembers, "every member has left", "run `join`"));
    };
    let last = incumbent(survey, witness).and_then(|endpoint| survey.find_recorded(endpoint));
    if needs_all {
        check_all_answer(survey, last)?;
    }
    if with_history.iter().any(|node| !related(survey, witness, node)) {
        let detail = format!("{} hold different data sets", names(with_history));
        let cure = "empty the volumes that do not belong to this group";
        return Err(Problem::new(Cause::UnrelatedData, detail, cure));
    }
    if let Some([from, to]) = switchover_in_doubt(survey, witness) {
        return last_written(survey, &[&from, &to]).ok_or_else(|| {
            let (from, to) = (&from.node.endpoint, &to.node.endpoint);
            let detail = format!("the group stopped during a switchover from {from} to {to}");
            let cure =
                format!("if clients may have written to {to}, choose it, else {from}: {FORCE}");
            Problem::new(Cause::SwitchoverInDoubt, detail, cure)
        });
    }

    if let Some(emptied) =
        survey.members().find(|node| holders.is_empty() && has_unloaded_files(node))
    {
        return Err(Problem::new(
            Cause::NewestCopyUnreadable,
            format!(
                "a full sync has emptied {}, and its files are the last copy",
                emptied.endpoint
            ),
            format!("restart its server, which then loads them; or {FORCE}"),
        ));
    }
    let last = last.filter(|node| node.listed && !survey.has_left(node));
    if let Some(last) = last.filter(|last| may_resume(survey, witness, last, &copies)) {
        return Ok(last);
    }
    let beats = |copy: &DataCopy, other: &DataCopy| {
        let unchallenged = (copy.live || !other.has_keys) && !other.is_ahead_of(copy, survey);
        copy.node == other.node || copy.covers(other, survey) || (unchallenged && copy.has_keys)
    };
    let best = copies.iter().filter(|copy| copies.iter().all(|other| beats(copy, other)));
    let winner = best.min_by_key(|copy| (!copy.live, preference(survey, copy.node)));
    // After a crash any copy of the group's data will do, as the others are then set aside.
    let winner = winner.or_else(|| {
        let is_behind =
            |copy: &DataCopy| copies.iter().any(|other| other.is_ahead_of(copy, survey));
        let rivals: Vec<_> = copies.iter().filter(|copy| !is_behind(copy)).collect();
        let latest =
            last_written(survey, &rivals).filter(|_| with_history.len() == holders.len())?;
        copies.iter().find(|copy| copy.node == latest)
    });
    // Files that cannot be read may be the newest, unless a replica was following to the end.
    let damaged = survey.members().find_map(|node| {
        let damage = node.files()?.damage.as_ref().filter(|_| node.is_gated())?;
        let matters = holders.is_empty() || last.is_none_or(|last| last == node);
        let only_a_crash = damage.cause == Cause::DataCorrupt
            && last.is_some()
            && !node.stopped_ahead()
            && winner.is_some_and(|copy| copy.logged && has_latest_id(copy, node));
        (matters && !only_a_crash).then_some((node, damage))
    });
    match (winner, damaged) {
        (Some(copy), _) if copy.live => Ok(copy.node),
        (_, Some((node, damage))) if survey.is_me(node) => Err(damage.clone()),
        (_, Some((node, damage))) => Err(Problem::new(
            Cause::NewestCopyUnreadable,
            format!("{} may hold the newest data, but {}", node.endpoint, damage.detail),
            format!("on that member, {}; or {FORCE}", damage.cure),
        )),
        (Some(copy), None) => Ok(copy.node),
        (None, None) if holders.is_empty() => {
            let first =
                survey.members().min_by_key(|it| (it.is_silent(), it.wanted_priority() == 0));
            Ok(last.filter(|it| !it.is_silent()).or(first).unwrap_or(witness))
        }
        (None, None) => Err(Problem::new(
            Cause::CopiesIncomparable,
            format!("{} hold data, and nothing shows whose is the newest", names(holders)),
            FORCE,
        )),
    }
}

/// Whether a full sync has emptied the server, while its volume still holds the earlier data.
fn has_unloaded_files(node: &Node) -> bool {
    node.replica().filter(|server| server.partial).is_some_and(|server| {
        // Without its agent, nothing shows that the volume is empty.
        node.agent
            .as_ref()
            .is_none_or(|it| it.files.has_keys || it.persisted.barred_run == server.run_id)
    })
}

fn has_latest_id(copy: &DataCopy, of: &Node) -> bool {
    let latest = of.term().and_then(|term| term.history.last());
    copy.position.as_ref().is_some_and(|at| Some(&at.replication_id) == latest)
}

/// Among copies whose offsets cannot be compared, the one whose files were written last. `None` if
/// an agent is too old to say, since it would not set its own files aside either.
fn last_written<'a>(survey: &Survey, copies: &[&DataCopy<'a>]) -> Option<&'a Node> {
    let written_at = |copy: &DataCopy| copy.node.files().map_or(0, |files| files.written_at);
    let rank = |copy: &&&DataCopy| (Reverse(written_at(copy)), preference(survey, copy.node));
    let all_known = copies.iter().all(|copy| written_at(copy) > 0);
    copies.iter().min_by_key(rank).filter(|_| all_known).map(|copy| copy.node)
}

fn best_informed(survey: &Survey) -> Option<&Node> {
    survey.members().max_by_key(|node| node.term().map(|term| term.epoch))
}

/// Whether the last primary still has the newest data.
fn may_resume(survey: &Survey, witness: &Node, last: &Node, copies: &[DataCopy]) -> bool {
    let Some(own) = DataCopy::of(last) else { return false };
    // Sentinel promoted it, no agent recorded that, and its snapshot is from after the promotion.
    let unrecorded = latest_term(survey, witness)
        .is_some_and(|term| term.primary.as_ref().is_some_and(|recorded| !last.is(recorded)))
        && own.position.as_ref().is_some_and(|at| {
            !survey.nodes().filter_map(Node::term).any(|term| term.shares(&[&at.replication_id]))
        });
    let intact = own.has_keys && (own.logged || unrecorded);
    copies.iter().filter(|other| other.node != last).all(|other| {
        let presumed = !other.has_keys
            || (own.live && own.has_keys)
            || (intact && (!other.live || own.stopped_ahead()));
        own.covers(other, survey) || (presumed && !other.is_ahead_of(&own, survey))
    })
}

/// A member that does not answer may hold the newest data, so the election waits for it.
fn check_all_answer(survey: &Survey, last: Option<&Node>) -> Result<(), Problem> {
    // Do not wait for an unlisted address that only Sentinel remembers and finds down.
    let forsaken = |node: &Node| {
        let recorded = survey.nodes().filter_map(Node::term).filter_map(|t| t.primary.as_ref());
        let dead = survey.sentinels.latest().is_some_and(|monitor| monitor.watched.down);
        !node.listed && dead && !{ recorded }.any(|primary| node.is(primary))
    };
    let last = last.filter(|last| !forsaken(last) && !survey.members().any(|node| node == *last));
    // A server that a replica is linked to is alive, whatever `peers` says.
    let feeding = |node: &&Node| {
        !node.listed && last != Some(node) && survey.nodes().any(|it| it.is_linked_to(node))
    };
    let missing: Vec<_> =
        (survey.members().chain(last).chain(survey.others.iter().filter(feeding)))
            .filter_map(|node| match &node.presence {
                Presence::Silent(_) => Some((node, node.silence()?)),
                Presence::Running(server) if server.loading => {
                    Some((node, format!("{} is loading its data", node.endpoint)))
                }
                _ => None,
            })
            .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let reasons: Vec<_> = missing.iter().map(|(_, why)| why.as_str()).collect();
    let detail =
        format!("every member must answer before one becomes primary: {}", reasons.join("; "));
    let last_resort = match is_first_install(survey) {
        true => "to start the group without them, run `promote` here".to_owned(),
        false => format!("if one is gone for good, {FORCE}"),
    };
    let way_out = format!("if they run, check their names, ports, CA and password; {last_resort}");
    let later = survey.members().skip_while(|node| !survey.is_me(node)).skip(1);
    let all_silent = missing.iter().all(|(node, _)| node.server().is_none());
    if all_silent && survey.me.is_gated() && later.eq(missing.iter().map(|(node, _)| *node)) {
        let cure = format!(
            "if pods start one at a time, the later ones never will: \
             give the StatefulSet `podManagementPolicy: Parallel`; {way_out}"
        );
        return Err(Problem::new(Cause::OrderedStart, detail, cure));
    }
    Err(Problem::new(Cause::MemberSilent, detail, format!("start them; {way_out}")))
}

/// Whether nothing that answers has ever seen this group, or holds data.
pub fn is_first_install(survey: &Survey) -> bool {
    survey.sentinels.latest().is_none()
        && survey.nodes().all(|node| node.term().is_none())
        && survey.others.iter().all(|node| {
            // Such as a member that still runs as a standalone server.
            !matches!(node.presence, Presence::Silent(Unreachable::Foreign(_)))
                && node.server().is_none_or(|server| server.keys == 0)
                && node.files().is_none_or(|files| !files.has_keys)
        })
}

/// After `FAILOVER` was sent and everything stopped, either end may have taken the last write.
pub fn switchover_in_doubt<'a>(survey: &'a Survey, witness: &Node) -> Option<[DataCopy<'a>; 2]> {
    let epoch = latest_term(survey, witness).map_or(0, |term| term.epoch);
    let handovers = survey.persisted_states().filter_map(|persisted| persisted.handover.as_ref());
    handovers.filter(|it| it.sent.is_some() && it.epoch >= epoch).find_map(|handover| {
        let ends =
            [&handover.from, &handover.to].map(|end| DataCopy::of(survey.find(end.as_ref()?)?));
        let [Some(from), Some(to)] = ends else { return None };
        let in_doubt = to.logged
            && from.has_keys
            && !from.covers(&to, survey)
            && incumbent(survey, witness).is_some_and(|last| from.node.is(last));
        in_doubt.then_some([from, to])
    })
}
