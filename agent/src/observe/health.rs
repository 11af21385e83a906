//! Adds what the pod's files say to a snapshot, for health and for status.

use super::Pod;
use crate::model::problem::Problem;
use crate::model::secrets::Certificate;
use crate::model::snapshot::{ServerState, Snapshot};
use crate::model::standing::Standing;
use crate::model::status::{ServerSummary, Status, peers_digest};
use crate::model::wanted::Topology;
use crate::plan::health::{self, Facts, Health};
use crate::secrets;
use crate::store::clock;
use crate::store::run_dir::Mark;

pub fn judge(
    pod: &Pod,
    snapshot: &Snapshot,
    standing: &Standing,
    bad_settings: Option<&Problem>,
) -> Health {
    let launch =
        (snapshot.server == ServerState::Down).then(|| pod.run_dir.launch_record()).flatten();
    health::judge(Facts {
        wanted: &pod.wanted,
        snapshot,
        standing,
        launch: launch.as_ref(),
        launch_running: launch.is_some() && pod.run_dir.launch_running(),
        draining: pod.run_dir.has(Mark::Draining),
        unconfigured: bad_settings.cloned().or_else(|| missing_secret(pod)).as_ref(),
    })
}

/// Without this, a password file that cannot be read would pass for "no password is asked for".
fn missing_secret(pod: &Pod) -> Option<Problem> {
    let wanted = &pod.wanted;
    let own_password = match wanted.topology {
        Topology::Sentinel => &wanted.auth.sentinel_password,
        _ => &wanted.auth.password,
    };
    let missing = (own_password.is_some() && pod.dialer.own_passwords().is_empty())
        || (wanted.tls.is_some() && pod.dialer.tls().is_none());
    missing.then(|| {
        let (_, problems) = secrets::current(wanted, &pod.run_dir);
        problems.into_iter().next().unwrap_or_else(|| {
            Problem::new(
                "secrets_pending",
                "the agent has not loaded its password or certificate yet",
                "wait",
            )
        })
    })
}

/// Everything in a status that does not depend on a running sidecar.
pub fn status(pod: &Pod, snapshot: &Snapshot, standing: &Standing, health: &Health) -> Status {
    let wanted = &pod.wanted;
    let now = clock::now();
    let state = pod.state.read();
    let no_verdict = Standing::default();
    let about_this_run = snapshot.info().is_some_and(|info| info.run_id() == standing.run_id);
    let standing = if about_this_run { standing } else { &no_verdict };
    let mut troubles = snapshot.info().map(health::troubles).unwrap_or_default();
    troubles.extend(standing.troubles.iter().chain(state.as_ref().err()).cloned());
    let served =
        snapshot.served_certificate.as_deref().and_then(|der| Certificate::parse(der).ok());
    Status {
        agent_version: env!("CARGO_PKG_VERSION").into(),
        at: now,
        topology: Some(wanted.topology),
        group: wanted.group.name.clone(),
        member: wanted.group.me.clone(),
        announce: Some(wanted.network.announce.clone()),
        peers_digest: peers_digest(&wanted.group.peers),
        live: health.dead.is_none(),
        ready: health.not_ready.is_none(),
        not_ready: health.not_ready.clone(),
        role: health.role,
        paused: state.as_ref().ok().and_then(|state| state.pause_at(now).cloned()),
        draining: pod.run_dir.has(Mark::Draining),
        troubles,
        server: snapshot.info().map(|info| ServerSummary::new(info, snapshot.synced)),
        certificate_expiry: served.map(|certificate| certificate.not_after),
        launch: pod.run_dir.launch_record(),
        launch_running: pod.run_dir.launch_running(),
        state: state.ok(),
        cluster: standing.cluster.clone(),
        replication: standing.replication.clone(),
        sentinel: standing.sentinel.clone(),
        ..Status::default()
    }
}
