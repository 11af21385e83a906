//! Findings about failover and slots, based on what the servers themselves report.

use super::{Examination, Findings};
use crate::model::cluster::SLOT_COUNT;
use crate::model::{Cause, Settings};
use crate::sentinel::model::{Consensus, SentinelViews};

pub(super) fn check(settings: &Settings, seen: &Examination, found: &mut Findings) {
    if !settings.group.sentinels.is_empty() {
        check_sentinels(&seen.sentinels, found);
    }
    let Some(cluster) = &seen.cluster_info else { return };
    let count = |name| cluster.number::<usize>(name).unwrap_or(0);
    let unassigned = SLOT_COUNT.saturating_sub(count("cluster_slots_assigned"));
    if unassigned > 0 {
        found.error(
            Cause::SlotsUnassigned,
            format!("{unassigned} of {SLOT_COUNT} slots have no owner"),
            "a new cluster forms once every member of `peers` runs; else `status` lists the slots",
        );
    }
    let failing = count("cluster_slots_fail") + count("cluster_slots_pfail");
    if failing > 0 {
        found.error(
            Cause::SlotsFailing,
            format!("{failing} of {SLOT_COUNT} slots belong to a primary that does not answer"),
            "bring that primary back, or run `redis-agent promote` on one of its replicas",
        );
    }
}

fn check_sentinels(views: &SentinelViews, found: &mut Findings) {
    let can_lead = views.monitors().any(|monitor| {
        let reached = 1 + monitor.sentinels.iter().filter(|known| known.is_up()).count();
        reached >= usize::from(monitor.quorum) && reached > monitor.voters() / 2
    });
    if !can_lead {
        let (monitoring, listed) = (views.monitors().count(), views.0.len());
        let needs = views.latest().map(|monitor| {
            format!(", with a quorum of {} and {} known", monitor.quorum, monitor.voters())
        });
        found.error(
            Cause::SentinelNoQuorum,
            format!(
                "no failover is possible: {monitoring} of {listed} Sentinels answer and monitor \
                 the group{}",
                needs.unwrap_or_default()
            ),
            "start the missing Sentinels, or remove those that are gone with `leave --member`",
        );
    } else if views.consensus() == Consensus::Unknown {
        let said = views.0.iter().filter_map(|view| {
            Some(format!("{} names {}", view.sentinel, view.monitor()?.primary))
        });
        found.error(
            Cause::SentinelsDisagree,
            format!("no majority names one primary: {}", said.collect::<Vec<_>>().join(", ")),
            "a failover ends within `sentinel_failover_timeout`; else read the Sentinels' logs",
        );
    }
}
