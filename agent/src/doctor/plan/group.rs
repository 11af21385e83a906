//! Findings about failover and slots, based on what the servers themselves report.

use super::{Examination, Findings, Level};
use crate::model::cluster::SLOT_COUNT;
use crate::model::{Cause, Settings, Topology};
use crate::sentinel::model::{Consensus, SentinelViews};

pub(super) fn check(settings: &Settings, seen: &Examination, found: &mut Findings) {
    // A standby has no primary for the Sentinels to monitor.
    if !settings.group.sentinels.is_empty() && seen.status.standby.is_none() {
        check_sentinels(&seen.sentinels, found);
    }
    check_placement(settings, seen, found);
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

/// Only primaries report where the copies are, so this repeats what they say.
fn check_placement(settings: &Settings, seen: &Examination, found: &mut Findings) {
    let others = seen.visits.iter().filter_map(|visit| visit.agent.as_ref()?.as_ref().ok());
    let agents: Vec<_> = [&seen.status].into_iter().chain(others).collect();
    for cause in [Cause::PrimariesConcentrated, Cause::CopiesShareNode] {
        let mut reported = agents.iter().flat_map(|status| &status.troubles);
        if let Some(problem) = reported.find(|problem| problem.cause == cause) {
            found.add(Level::Warning, problem.clone());
        }
    }
    let sentinels = agents.iter().filter(|status| status.topology == Some(Topology::Sentinel));
    let nodes: Vec<_> = sentinels.filter_map(|status| status.placement.node.as_ref()).collect();
    let listed = settings.group.sentinels.len();
    let holds_half = |node: &&&String| nodes.iter().filter(|it| it == node).count() * 2 >= listed;
    if let Some(node) = nodes.iter().find(holds_half) {
        found.warning(
            Cause::SentinelsShareNode,
            format!("the node {node} holds half of the Sentinels, so losing it stops failovers"),
            "move a Sentinel to another node, and make the pods' anti-affinity required",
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
