//! Decides liveness, readiness and role from one observation of the server.

mod condition;
pub mod lag;
#[cfg(test)]
mod tests;
pub mod troubles;

use std::time::Duration;

use self::condition::Condition;
use crate::model::silence::ActivitySigns;
use crate::model::{
    FULL, Info, LaunchRecord, PAUSED, Phase, PortState, Problem, Role, RoleAssessment, ServerState,
    Settings, Snapshot, Topology,
};

/// The time allowed from exec until the server listens, enough for a starved CPU and modules.
const TIME_TO_LISTEN: Duration = Duration::from_secs(30);
/// A pass over the group ends well within this time, also when peers do not answer.
const ASSESSMENT_EXPIRES_AFTER: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub settings: &'a Settings,
    pub snapshot: &'a Snapshot,
    pub assessment: &'a RoleAssessment,
    /// The time since a reconciler's pass last produced or confirmed `assessment`.
    pub assessment_age: Duration,
    pub signs: ActivitySigns,
    /// Needed only while the server is down.
    pub launch: Option<&'a LaunchRecord>,
    /// Whether the process that wrote `launch` still exists.
    pub launch_running: bool,
    pub draining: bool,
    /// Why the agent has no settings or no password to judge the server by.
    pub unconfigured: Option<&'a Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub dead: Option<Problem>,
    pub not_started: Option<Problem>,
    pub not_ready: Option<Problem>,
    pub role: Option<Role>,
    /// In a replication group, the epoch in which it has that role.
    pub epoch: Option<u64>,
}

pub fn judge(facts: Facts) -> Health {
    let dead = match facts.snapshot.server {
        ServerState::Silent(length) => {
            facts.signs.dead_after(length, facts.settings.agent.live_timeout)
        }
        _ => None,
    };
    let not_started = facts.unconfigured.cloned().or_else(|| port_fault(facts));
    let not_ready = not_started.clone().or_else(|| unfit(facts));
    let assessed = facts.snapshot.info().and_then(|info| assessment(facts, info));
    let epoch = assessed.and_then(|it| Some(it.replication.as_ref()?.epoch));
    Health { dead, not_started, not_ready, role: role(facts), epoch }
}

/// Whether a replica has a complete copy of the data. After a restart it must sync again first.
pub fn has_synced(info: &Info, had_synced: bool) -> bool {
    info.role() == Some(Role::Replica) && info.holds_whole_copy(had_synced)
}

/// Why the client port does not answer as configured.
fn port_fault(facts: Facts) -> Option<Problem> {
    let port = facts.settings.network.port;
    let condition = match (&facts.snapshot.server, &facts.snapshot.port) {
        (ServerState::Down, _) => return Some(why_down(facts)),
        (ServerState::Silent(length), _) => Condition::Silent(*length),
        (ServerState::Refusing { code, .. }, _) if code == PAUSED => Condition::ClientsPaused,
        (ServerState::Answering(info), _) if is_full(info) => Condition::TooManyClients,
        (ServerState::Refusing { message, .. }, _) | (_, PortState::Refusing { message, .. })
            if message.starts_with(FULL) =>
        {
            Condition::TooManyClients
        }
        (_, PortState::Serving | PortState::Refusing { .. }) => return None,
        (_, PortState::Closed) => Condition::PortClosed(port),
        (_, PortState::Silent) => Condition::PortSilent(port),
        (_, PortState::PlaintextNotTls) => Condition::PlaintextNotTls(port),
        (_, PortState::TlsNotPlaintext) => Condition::TlsNotPlaintext(port),
        (_, PortState::TlsFailed(why)) => Condition::TlsFailed(port, why.clone()),
        (_, PortState::WrongPassword) => Condition::WrongPassword,
        (_, PortState::OpenToAnyone) => Condition::OpenToAnyone,
    };
    Some(condition.into())
}

fn why_down(facts: Facts) -> Problem {
    let Some(launch) = facts.launch else { return Condition::Down.into() };
    let is_starting = match (launch.phase, &launch.problem) {
        (Phase::Gated | Phase::Failed, Some(problem)) => return problem.clone(),
        (Phase::Started, _) => facts.snapshot.at.distance(launch.since) < TIME_TO_LISTEN,
        _ => true,
    };
    if is_starting && facts.launch_running { Condition::Starting } else { Condition::Down }.into()
}

fn is_full(info: &Info) -> bool {
    let open = info.count("connected_clients").saturating_add(info.count("connected_slaves"));
    info.count("maxclients") > 0
        && open.saturating_add(info.count("cluster_connections")) >= info.count("maxclients")
}

/// Why a server that answers should get no traffic.
fn unfit(facts: Facts) -> Option<Problem> {
    let Facts { settings, snapshot, .. } = facts;
    let info = match &snapshot.server {
        ServerState::Answering(info) => info,
        ServerState::Refusing { code, message } => {
            return Some(Condition::from_reply(code, message).into());
        }
        ServerState::Unusable(why) => return Some(Condition::Unobservable(why.clone()).into()),
        ServerState::Down | ServerState::Silent(_) => return port_fault(facts),
    };
    let mode = match settings.topology {
        Topology::Standalone | Topology::Replication => "standalone",
        other => other.as_str(),
    };
    let awaits_operator =
        !info.in_full_sync() && assessment(facts, info).is_some_and(|it| it.awaits_operator);
    let condition = match &snapshot.port {
        _ if facts.draining => Condition::Draining,
        _ if info.mode() != Some(mode) => {
            Condition::WrongMode(info.mode().unwrap_or("unknown").into(), settings.topology)
        }
        _ if info.loading() => Condition::Loading,
        _ if info.role() == Some(Role::Replica) && !snapshot.synced && !awaits_operator => {
            // The group's reason, such as a dead primary, says more than "not synced".
            let reason = assessment(facts, info).and_then(|assessment| assessment.unfit.clone());
            return Some(reason.unwrap_or_else(|| Condition::NotSynced(primary_of(info)).into()));
        }
        PortState::Refusing { code, message } => Condition::from_reply(code, message),
        _ if settings.topology == Topology::Standalone => return None,
        _ => match assessment(facts, info) {
            Some(assessment) => return assessment.unfit.clone(),
            None => Condition::Unassessed,
        },
    };
    Some(condition.into())
}

fn role(facts: Facts) -> Option<Role> {
    let info = facts.snapshot.info().filter(|_| facts.unconfigured.is_none())?;
    let confirmed = facts.settings.topology == Topology::Standalone
        || assessment(facts, info)
            .filter(|_| facts.assessment_age < ASSESSMENT_EXPIRES_AFTER)
            .is_some_and(|assessment| assessment.confirmed_role == Some(Role::Primary));
    info.role().filter(|role| *role != Role::Primary || (confirmed && !info.loading()))
}

fn assessment<'a>(facts: Facts<'a>, info: &Info) -> Option<&'a RoleAssessment> {
    Some(facts.assessment).filter(|assessment| assessment.run_id == info.run_id())
}

fn primary_of(info: &Info) -> String {
    info.primary().map_or_else(|| "its primary".into(), |primary| primary.to_string())
}
