//! When a start gate goes ahead without a member that does not answer.
//!
//! Invariants:
//! 1. A majority of Sentinels agrees on the primary and finds every silent member down, and no
//!    switchover may have moved the role to one (`wait_before_leading`).
//! 2. The last primary resumes only from files that hold what it wrote up to its end (`resumes`).
//! 3. A replica takes a silent primary's place only after a crash of both: it was not drained, and
//!    every Sentinel last saw it following that primary (`succeeds`). The fence makes that
//!    evidence complete, as a primary takes no write without either the replica or most Sentinels.
//! 4. Sentinel still has the last word. If two members start at once, only the one that it names
//!    says `primary`.

use std::time::Duration;

use super::election::elect_among_answering;
use super::failover::dead_primary;
use crate::model::data_files::Source;
use crate::model::timers::NAMES_SETTLE;
use crate::replication::model::{Node, SentinelConsensus, Survey};
use crate::sentinel::model::Monitor;

/// For how long this must hold before this member starts as the primary. `None` if it may not.
pub fn wait_before_leading(survey: &Survey) -> Option<Duration> {
    let SentinelConsensus::Names { primary, epoch } = survey.consensus() else { return None };
    let is_in_the_way = |node: &Node| match node.server() {
        Some(server) => server.loading,
        None => node.is_silent() && !is_down(survey, node),
    };
    let may_have_moved = survey
        .persisted_states()
        .any(|it| it.handover.as_ref().is_some_and(|it| it.sent.is_some()));
    let knows_the_primary = survey.me.term().is_some_and(|term| {
        let recorded = term.primary.as_ref().and_then(|it| survey.find_recorded(it));
        term.sentinel_epoch == epoch && recorded.is_some_and(|it| it.is(primary))
    });
    if survey.discovered
        || !survey.members().any(Node::is_silent)
        || survey.nodes().any(is_in_the_way)
        || may_have_moved
        || !knows_the_primary
        || !elect_among_answering(survey).is_ok_and(|winner| survey.is_me(winner))
    {
        return None;
    }
    match survey.me.is(primary) {
        true => resumes(&survey.me).then_some(Duration::ZERO),
        false => succeeds(survey, epoch).then_some(NAMES_SETTLE),
    }
}

/// The named primary, if it is the only silent member and nothing runs that Sentinel could elect.
pub fn lost_primary(survey: &Survey) -> Option<&Node> {
    let others_wait = |lost: &&Node| survey.members().all(|it| it == *lost || it.is_gated());
    dead_primary(survey).filter(|it| it.listed && it.is_silent()).filter(others_wait)
}

fn is_down(survey: &Survey, node: &Node) -> bool {
    let finds_it_down = |monitor: &Monitor| {
        let known = monitor.replicas.iter().chain([&monitor.watched]);
        known.filter(|it| node.is(&it.endpoint)).all(|it| it.down)
    };
    survey.sentinels.monitors().filter(|it| finds_it_down(it)).count()
        >= survey.sentinels.majority()
        && !survey.nodes().any(|other| other.is_linked_to(node))
}

fn has_whole_log(node: &Node) -> bool {
    node.files().is_some_and(|files| files.source == Source::Aof && files.damage.is_none())
}

fn resumes(me: &Node) -> bool {
    let Some((files, persisted)) = me.files().zip(me.persisted()) else { return false };
    let is_final_snapshot =
        files.position.as_ref().zip(persisted.written.as_ref()).is_some_and(|(saved, written)| {
            saved.replication_id == written.replication_id && saved.offset >= written.offset
        });
    has_whole_log(me) || (is_final_snapshot && persisted.stopped_ahead && files.damage.is_none())
}

fn succeeds(survey: &Survey, epoch: u64) -> bool {
    let (me, records) = (&survey.me, &survey.followers);
    let Some(lost) = lost_primary(survey) else { return false };
    let followed_to_the_end = records.iter().all(|record| {
        record.epoch == epoch
            && record.primary.as_ref().is_some_and(|it| lost.is(it))
            && record.replicas.iter().any(|it| me.is(it))
    });
    has_whole_log(me)
        && me.persisted().is_some_and(|it| it.following)
        && records.len() >= survey.sentinels.majority()
        && followed_to_the_end
        && !survey.sentinels.monitors().any(|monitor| monitor.held)
        && !survey.nodes().any(Node::is_paused)
}
