//! When a primary under Sentinel must stop taking writes.
//!
//! Invariants:
//! 1. Sentinel has not replaced a primary that every electable replica still follows, because a
//!    promoted replica closes its link. Such a primary keeps its role (`is_irreplaceable`).
//! 2. Any other primary takes writes only while a majority of Sentinels answers, and none of them
//!    is replacing it (`reason`).
//! 3. A cut is noticed within 2 s of lag, one `PERIOD` and one `PATIENCE`. That is 3.5 s, and with
//!    a `down-after` of 5 s Sentinel needs over 4 s.
//! 4. The pause runs out unless it is renewed, so it does not outlast the sidecar.

use std::time::Duration;

use super::leader::{FORCED_SENTINEL_EPOCH, incumbent};
use super::switchover::steering::electable;
use crate::model::{Cause, Endpoint, Problem, Succession};
use crate::replication::model::{Failover, Node, SentinelConsensus, Server, Step, Survey};
use crate::sentinel::model::SentinelViews;

pub const PERIOD: Duration = Duration::from_millis(500);
/// How long a Sentinel has to answer.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// Twice the time between two renewals.
pub const PAUSE: Duration = Duration::from_secs(3);
/// A replica acknowledges once a second, and the server counts in whole seconds.
const MAX_LAG_SECONDS: u64 = 1;

/// `None` unless this member is a primary whose Sentinels and replicas are listed.
pub fn succession(survey: &Survey) -> Option<Succession> {
    let me = &survey.me;
    let is_listed = !survey.discovered && !survey.sentinels.0.is_empty();
    let server = me.server().filter(|server| server.is_primary() && is_listed)?;
    let sentinel_epoch = me.term().filter(|_| me.was_primary()).map(|term| term.sentinel_epoch);
    let is_electable = |node: &&Node| {
        let awaits_sync = node.replica().is_some_and(|it| !it.synced && it.priority == Some(0));
        let is_barred = node.is_gated() || awaits_sync || node.wanted_priority() == 0;
        !survey.is_me(node) && (!is_barred || node.was_primary())
    };
    let address = |node: &Node| {
        let mut attached = server.replicas.iter().map(|replica| &replica.endpoint);
        attached.find(|it| node.is(it)).unwrap_or(node.announced()).clone()
    };
    let mut electable: Vec<_> = survey.members().filter(is_electable).map(address).collect();
    // A person has declared the others gone.
    electable.retain(|_| sentinel_epoch != Some(FORCED_SENTINEL_EPOCH));
    Some(Succession { own_addresses: me.addresses(), electable, sentinel_epoch })
}

/// Whether this primary lacks a majority, although no Sentinel that answers names another.
pub fn sentinels_are_merely_silent(survey: &Survey) -> bool {
    survey.me.is_primary()
        && survey.consensus() == SentinelConsensus::Unknown
        && survey.sentinels.monitors().all(|monitor| survey.me.is(&monitor.primary))
}

pub fn is_irreplaceable(survey: &Survey) -> bool {
    let me = &survey.me;
    // An operator's pod may have no `peers`, and then knows nothing of its replicas.
    let was_chosen = match me.term() {
        Some(_) => incumbent(survey, me).is_some_and(|last| me.is(last)),
        None => survey.members().any(|node| node.is_linked_to(me)),
    };
    let is_followed = |(succession, server)| lost_replica(&succession, server).is_none();
    sentinels_are_merely_silent(survey)
        && was_chosen
        && succession(survey).zip(me.server()).is_some_and(is_followed)
}

/// An electable replica that does not follow this primary.
pub fn lost_replica<'a>(succession: &'a Succession, server: &Server) -> Option<&'a Endpoint> {
    succession.electable.iter().find(|address| server.is_primary() && !follows(address, server))
}

/// A replica that was promoted behind a partition stays listed until `repl-timeout`.
fn follows(address: &Endpoint, server: &Server) -> bool {
    let mut attached = server.replicas.iter().filter(|replica| replica.endpoint == *address);
    attached.any(|replica| replica.online && replica.lag_seconds <= MAX_LAG_SECONDS)
}

/// Why writes must pause, if they must.
pub fn reason(succession: &Succession, server: &Server, views: &SentinelViews) -> Option<Problem> {
    let lost = lost_replica(succession, server)?;
    let is_me = |address: &Endpoint| succession.own_addresses.contains(address);
    // The Sentinels still name the old primary while they promote this one, and after a switchover.
    // They cannot adopt a paused server, as it does not answer them.
    let successor = views.latest().filter(|monitor| {
        let mut monitors = views.monitors();
        !is_me(&monitor.primary)
            && !monitors.any(|it| it.failover_in_progress && !is_me(&it.watched.endpoint))
            && succession.sentinel_epoch.is_some_and(|known| monitor.epoch > known)
            && !follows(&monitor.primary, server)
    });
    let is_replacing = views.monitors().filter(|it| is_me(&it.watched.endpoint)).any(|monitor| {
        let may_begin = views.could_fail_over() && !monitor.held;
        (monitor.failover_in_progress || may_begin) && electable(monitor).next().is_some()
    });
    let why = match successor {
        Some(monitor) => format!("the Sentinels name {}", monitor.primary),
        None if is_replacing => "Sentinel is about to replace it".into(),
        None if views.answering() < views.majority() => "most Sentinels do not answer".into(),
        None => return None,
    };
    Some(Problem::new(
        Cause::Fenced,
        format!("writes are paused, as {lost} does not follow this primary and {why}"),
        "they resume once the replicas or the Sentinels are back; if both are gone for good, run \
         `promote --accept-data-loss` here",
    ))
}

pub fn step(must_pause: bool, was_paused: bool, server: &Server) -> Option<Step> {
    // Before Redis 7 there is only one pause, and `FAILOVER` relies on it.
    let may_resume = was_paused && server.failover == Failover::None;
    (must_pause || may_resume).then_some(Step::Fence(must_pause))
}
