//! Which running server is the group's primary, and what to record about it.

use super::copies::{DataCopy, related};
use super::election::switchover_in_doubt;
use super::{lease, names, operator};
use crate::model::data_files::Position;
use crate::model::state::replication::Term;
use crate::model::{Cause, Endpoint, Problem};
use crate::replication::model::{Failover, Node, SentinelConsensus, Survey};

/// A forced promotion adds this to the epoch, to outrank what unreachable members have recorded.
pub const FORCED_EPOCHS: u64 = 1000;
/// What a promotion records as Sentinel's epoch if it was forced without a Sentinel majority.
pub const FORCED_SENTINEL_EPOCH: u64 = u32::MAX as u64;

/// The running primary that the Lease or Sentinel names. With neither, the records decide.
pub fn leader(survey: &Survey) -> Result<&Node, Problem> {
    if let Some(record) = survey.lease() {
        return lease::leader(survey, record);
    }
    match survey.consensus() {
        _ if survey.discovered => operator::leader(survey),
        SentinelConsensus::Names { primary, .. } => {
            survey.find(primary).filter(|node| node.is_primary()).ok_or_else(|| {
                Problem::new(
                    Cause::NoPrimary,
                    format!("the Sentinels name {primary}, which is not running as a primary"),
                    "wait for it to start, or for a failover",
                )
            })
        }
        SentinelConsensus::Unknown => Err(no_majority(survey)),
        SentinelConsensus::NoSentinels | SentinelConsensus::Unmonitored => recorded_leader(survey),
    }
}

pub fn recorded_leader(survey: &Survey) -> Result<&Node, Problem> {
    let primaries: Vec<_> = primaries(survey).collect();
    let is_vouched = |node: &&Node| match recorded_primary(survey, node) {
        Some(recorded) if node.is(recorded) => true,
        _ if primaries.len() > 1 => false,
        // A promotion that nobody has recorded yet counts once the old primary has stepped down.
        Some(recorded) => survey.find(recorded).is_some_and(|old| {
            old.is_gated() || old.replica().is_some_and(|old| old.failover == Failover::None)
        }),
        None => true,
    };
    let vouched: Vec<_> = primaries.iter().copied().filter(is_vouched).collect();
    let mine = vouched.iter().find(|node| related(survey, &survey.me, node));
    match (vouched.as_slice(), mine, primaries.as_slice()) {
        ([only], ..) | (_, Some(only), _) => Ok(only),
        (.., []) => Err(Problem::new(
            Cause::NoPrimary,
            "no member is running as a primary",
            "wait for the primary to start; if it is gone for good, run `promote` on a replica",
        )),
        (.., [only]) => Err(Problem::new(
            Cause::UnconfirmedPrimary,
            format!(
                "{} acts as a primary, but the recorded one has not stepped down",
                only.endpoint
            ),
            "wait for the recorded primary to answer; if it is gone for good, run `promote` there",
        )),
        _ => Err(two_primaries(primaries)),
    }
}

pub fn primaries(survey: &Survey) -> impl Iterator<Item = &Node> {
    survey.nodes().filter(|node| node.is_primary() && !survey.has_left(node))
}

pub fn two_primaries<'a>(primaries: impl IntoIterator<Item = &'a Node>) -> Problem {
    Problem::new(
        Cause::TwoPrimaries,
        format!("split brain: {} each act as a primary", names(primaries)),
        "choose the one to keep, copy any data that you need from the other, and make that one a replica with REPLICAOF",
    )
}

pub fn no_majority(survey: &Survey) -> Problem {
    let views = &survey.sentinels;
    let silent: Vec<_> = views.silent().map(|(_, why)| why).collect();
    if views.answering() >= views.majority() {
        let detail = "the Sentinels do not agree on a primary";
        return Problem::new(Cause::SentinelsDisagree, detail, "wait for them to agree");
    }
    Problem::new(
        Cause::NoSentinelMajority,
        format!("fewer than {} Sentinels answer: {}", views.majority(), silent.join("; ")),
        "bring the Sentinels back, or restore the network to them",
    )
}

/// The record with the highest epoch, ignoring members that hold another data set than `node`.
pub fn latest_term<'a>(survey: &'a Survey, node: &Node) -> Option<&'a Term> {
    let unnamed = node.term().is_none_or(|term| term.history.is_empty());
    let applies = |other: &&Node| {
        let no_history = other.term().is_some_and(|term| term.history.is_empty());
        no_history || (unnamed && node.term().is_none()) || related(survey, node, other)
    };
    let terms = survey.nodes().filter(applies).filter_map(Node::term);
    // The first listed wins a tie, so that every member reads the same record.
    terms.reduce(|best, term| if term.epoch > best.epoch { term } else { best })
}

fn recorded_primary<'a>(survey: &'a Survey, node: &Node) -> Option<&'a Endpoint> {
    latest_term(survey, node)?.primary.as_ref()
}

/// The last known primary of `node`'s data: the recorded one, unless Sentinel has elected since.
pub fn incumbent<'a>(survey: &'a Survey, node: &Node) -> Option<&'a Endpoint> {
    let term = latest_term(survey, node);
    match survey.sentinels.latest() {
        Some(named) if term.is_none_or(|term| named.epoch > term.sentinel_epoch) => {
            Some(&named.primary)
        }
        _ => term?.primary.as_ref(),
    }
}

/// This member's record once `primary` is the primary. Its own history is left unchanged.
pub fn term_under(survey: &Survey, primary: &Node) -> Term {
    let latest = latest_term(survey, primary);
    // Sentinel may have elected another member in between, with no agent there to record it.
    let was = [latest.and_then(|term| term.primary.as_ref()), incumbent(survey, primary)];
    let continues = was.iter().all(|was| was.is_some_and(|was| primary.is(was)));
    let mine = survey.me.term().cloned().unwrap_or_default();
    let unknown_to_sentinel =
        if survey.consensus() == SentinelConsensus::Unknown { mine.sentinel_epoch } else { 0 };
    let epoch = latest.map_or(0, |term| term.epoch).saturating_add(u64::from(!continues));
    let leased = survey.lease().filter(|record| lease::holds(survey, record, primary));
    Term {
        epoch: epoch.max(leased.map_or(0, |record| record.epoch)),
        primary: Some(primary.recorded_as().clone()),
        known_as: Some(survey.me.recorded_as().clone()),
        sentinel_epoch: survey.sentinel_epoch().unwrap_or(unknown_to_sentinel),
        inherited: latest.is_none_or(|term| term.inherited),
        ..mine
    }
}

/// As `term_under`, for a member whose running server holds `primary`'s data.
pub fn term_in_step(survey: &Survey, primary: &Node) -> Term {
    let mut term = term_under(survey, primary);
    match primary.term().filter(|theirs| !theirs.history.is_empty()) {
        _ if primary.was_promoted_while_empty() => term.history.clear(),
        Some(theirs) => (term.history, term.forks) = (theirs.history.clone(), theirs.forks.clone()),
        None if !survey.is_me(primary) && !term.shares(&primary.ids()) => term.history.clear(),
        None => {}
    }
    if survey.discovered && survey.is_me(primary) {
        // Replicas that stop together with it may start before it.
        let linked = operator::successors(survey);
        term.successors.retain(|it| primary.is_draining() && !linked.contains(it));
        term.successors.extend(linked);
    }
    if let Some(server) = primary.server() {
        term.extend_history(&server.previous_id);
        term.extend_history(&server.id);
        primary.fork().into_iter().for_each(|fork| term.record_fork(fork));
    }
    term
}

/// The record with which this member becomes the primary. It takes on the group's history, so
/// that the others recognise it even if its own volume is new.
pub fn claim(survey: &Survey, forced: bool) -> Term {
    let me = &survey.me;
    let mut term = term_under(survey, me);
    let terms = || survey.nodes().filter_map(Node::term);
    if term.history.is_empty() {
        let fullest = terms().max_by_key(|term| (!term.history.is_empty(), term.epoch));
        term.history = fullest.map(|term| term.history.clone()).unwrap_or_default();
        me.ids().into_iter().for_each(|id| term.extend_history(id));
    }
    // The last primary's own files hold what its replicas had. Any other member's may not.
    if (!me.was_primary() || switchover_in_doubt(survey, me).is_some())
        && let Some(DataCopy { position: Some(position), live: false, .. }) = DataCopy::of(me)
    {
        term.record_fork(position);
    }
    // Record the later ids that its files lack, as an unreachable member may still hold their data.
    if let Some(copy) = DataCopy::of(me).filter(|copy| !copy.live && !copy.logged) {
        let own = copy.position.and_then(|at| term.index_of(&at.replication_id));
        let first_lacked = own.map(|index| index + 1).or((!copy.has_keys).then_some(0));
        for replication_id in
            term.history.clone().into_iter().skip(first_lacked.unwrap_or(usize::MAX))
        {
            term.record_fork(Position { replication_id, ..Position::default() });
        }
    }
    if let Some(server) = me.replica().filter(|it| survey.discovered && !it.synced && !it.partial) {
        term.elected_as.clone_from(&server.id);
    }
    if terms().next().is_none() {
        term.inherited = me.server().is_some() || me.files().is_some_and(|files| files.has_keys);
    }
    if forced {
        term.epoch =
            terms().map(|term| term.epoch).max().unwrap_or(0).saturating_add(FORCED_EPOCHS);
        // Outrank the epoch of any silent Sentinel too. Their first answer replaces this value.
        if survey.consensus() == SentinelConsensus::Unknown {
            term.sentinel_epoch = FORCED_SENTINEL_EPOCH;
        }
    }
    term
}
