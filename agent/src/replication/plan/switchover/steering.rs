//! Leaves Sentinel only one replica to choose, since `SENTINEL FAILOVER` takes no target.

use crate::model::state::replication::{Steered, SwitchoverRecord};
use crate::model::{Cause, Problem};
use crate::replication::model::{Node, Step, Survey};
use crate::sentinel::model::{Instance, Monitor};

/// The replicas that this Sentinel might promote.
pub fn electable(monitor: &Monitor) -> impl Iterator<Item = &Instance> {
    monitor.replicas.iter().filter(|replica| replica.is_up() && replica.priority > 0)
}

/// Whether this Sentinel can promote `target`, and no other even if that one reconnects.
pub fn is_steered(monitor: &Monitor, target: &Node) -> bool {
    electable(monitor).any(|r| target.is(&r.endpoint)) && !has_rival(monitor, target)
}

pub fn has_rival(monitor: &Monitor, target: &Node) -> bool {
    monitor.replicas.iter().any(|r| !target.is(&r.endpoint) && !r.down && r.priority > 0)
}

/// Sets the priority of every other running replica to zero, having first recorded it.
pub fn steer(
    survey: &Survey,
    handover: &SwitchoverRecord,
    target: &Node,
) -> Result<Vec<Step>, Problem> {
    let watched = |node: &Node| survey.sentinels.monitors().all(|m| node.is(&m.watched.endpoint));
    let mut record = handover.clone();
    let mut steps = Vec::new();
    for node in survey.nodes().filter(|node| *node != target && !watched(node)) {
        let Some(server) = node.replica() else { continue };
        let Some(priority) = server.priority.filter(|priority| *priority > 0) else { continue };
        if node.is_paused() && !survey.is_me(node) {
            let detail =
                format!("{} is paused, so Sentinel cannot be kept from choosing it", node.endpoint);
            return Err(Problem::new(Cause::MemberPaused, detail, "run `resume` on it"));
        }
        record.steered.retain(|steered| steered.run_id != server.run_id);
        record.steered.push(Steered {
            run_id: server.run_id.clone(),
            priority,
            ..Steered::default()
        });
        steps.extend(set_priority(node, 0));
    }
    if !steps.is_empty() {
        steps.insert(0, Step::RecordSwitchover(Some(record)));
    }
    Ok(steps)
}

/// Ends a switchover and restores the priorities. A replica that has restarted or begun a full sync
/// keeps priority 0 until it has synced, and a silent one is left to its own agent.
pub fn release(survey: &Survey, handover: &SwitchoverRecord) -> Vec<Step> {
    let restore = handover.steered.iter().filter_map(|steered| {
        let is_it = |node: &&Node| node.server().is_some_and(|s| s.run_id == steered.run_id);
        let node = survey.nodes().find(is_it).filter(|node| !survey.has_left(node))?;
        set_priority(node, steered.priority).filter(|_| node.server().is_some_and(|s| !s.partial))
    });
    restore.chain([Step::RecordSwitchover(None)]).collect()
}

pub fn set_priority(node: &Node, priority: u32) -> Option<Step> {
    let server = node.server().filter(|server| server.priority != Some(priority))?;
    Some(Step::SetPriority {
        server: node.endpoint.clone(),
        run_id: server.run_id.clone(),
        priority,
    })
}
