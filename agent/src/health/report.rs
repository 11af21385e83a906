//! Adds what the pod's files say to a snapshot, for health and for status.

use std::time::Duration;

use super::plan::{self, Facts, Health, troubles};
use super::volume::{self, Volume};
use crate::data::files::SET_ASIDE_DIR;
use crate::model::secrets::Certificate;
use crate::model::silence::ActivitySigns;
use crate::model::status::backup::BackupReport;
use crate::model::status::shared::SharedState;
use crate::model::status::{ServerSummary, Status, peers_digest};
use crate::model::{Cause, Problem, RoleAssessment, ServerState, Snapshot};
use crate::pod::PodContext;
use crate::secrets;
use crate::store::clock;
use crate::store::run_dir::Mark;

/// What the sidecar knows beyond a single observation.
#[derive(Clone, Copy, Default)]
pub struct History<'a> {
    pub assessment_age: Duration,
    pub signs: ActivitySigns,
    pub bad_settings: Option<&'a Problem>,
}

pub fn judge(
    pod: &PodContext,
    snapshot: &Snapshot,
    assessment: &RoleAssessment,
    history: History,
) -> Health {
    let History { assessment_age, signs, bad_settings } = history;
    let launch =
        (snapshot.server == ServerState::Down).then(|| pod.run_dir.launch_record()).flatten();
    plan::judge(Facts {
        settings: &pod.settings,
        snapshot,
        assessment,
        assessment_age,
        signs,
        launch: launch.as_ref(),
        launch_running: launch.is_some() && pod.run_dir.launch_running(),
        draining: pod.run_dir.has(Mark::Draining),
        unconfigured: bad_settings.cloned().or_else(|| missing_secret(pod)).as_ref(),
    })
}

/// Without this, a password file that cannot be read would pass for "no password is asked for".
fn missing_secret(pod: &PodContext) -> Option<Problem> {
    let settings = &pod.settings;
    let missing = (settings.own_password().is_some() && pod.dialer.own_passwords().is_empty())
        || (settings.tls.is_some() && pod.dialer.tls().is_none());
    missing.then(|| {
        let (_, problems) = secrets::current(settings, &pod.run_dir);
        problems.into_iter().next().unwrap_or_else(|| {
            Problem::new(
                Cause::SecretsPending,
                "the agent has not loaded its password or certificate yet",
                "wait a few seconds",
            )
        })
    })
}

/// Everything in a status that does not depend on a running sidecar.
pub fn status(
    pod: &PodContext,
    snapshot: &Snapshot,
    assessment: &RoleAssessment,
    health: &Health,
    volume: Volume,
) -> Status {
    let settings = &pod.settings;
    let now = clock::now();
    let (Volume { state, set_aside, free_bytes }, launch) = (volume, pod.run_dir.launch_record());
    let no_verdict = RoleAssessment::default();
    let about_this_run = snapshot.info().is_some_and(|info| info.run_id() == assessment.run_id);
    let assessment = if about_this_run { assessment } else { &no_verdict };
    let mut troubles = troubles::of_server(snapshot);
    troubles.extend(assessment.troubles.iter().chain(state.as_ref().err()).cloned());
    troubles.extend(troubles::of_set_aside(
        &settings.data_dir.join(SET_ASIDE_DIR),
        set_aside.as_deref().unwrap_or_default(),
        state.as_ref().ok().and_then(|state| state.data.set_aside.as_ref()),
    ));
    troubles.extend(state.iter().flat_map(|state| &state.slots.stuck).map(|it| it.trouble()));
    troubles
        .extend(state.iter().filter_map(|state| troubles::of_origin(settings, state, snapshot)));
    let served =
        snapshot.served_certificate.as_deref().and_then(|der| Certificate::parse(der).ok());
    let tls = pod.dialer.access().tls.as_ref();
    let issuer = tls.and_then(|material| material.first_issuer_to_expire());
    let last = state.as_ref().ok().and_then(|state| state.backup.as_ref()?.last.clone());
    let backup = BackupReport { last, free_bytes, ..BackupReport::default() };
    Status {
        backup: settings.backup.url.is_some().then_some(backup),
        standby: assessment.standby.clone(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        at: now,
        topology: Some(settings.topology),
        group: settings.group.name.clone(),
        member: settings.group.me.clone(),
        announce: Some(settings.network.announce.clone()),
        pod_host: settings.group.discovery.as_ref().map(|it| it.own_name.clone()),
        placement: settings.group.placement.clone(),
        peers_digest: peers_digest(&settings.group.peers),
        live: health.dead.is_none(),
        ready: health.not_ready.is_none(),
        not_ready: health.not_ready.clone(),
        role: health.role,
        paused: state.as_ref().ok().and_then(|state| state.pause_at(now).cloned()),
        draining: pod.run_dir.has(Mark::Draining),
        troubles,
        server: snapshot.info().map(|info| ServerSummary::new(info, snapshot.synced)),
        certificate_start: served.as_ref().map(|certificate| certificate.not_before),
        certificate_expiry: served.map(|certificate| certificate.not_after),
        issuer_start: issuer.map(|issuer| issuer.not_before),
        issuer_expiry: issuer.map(|issuer| issuer.not_after),
        set_aside_bytes: set_aside.as_deref().map(volume::total),
        launch,
        launch_running: pod.run_dir.launch_running(),
        state: state.ok().map(SharedState::from),
        cluster: assessment.cluster.clone(),
        replication: assessment.replication.clone(),
        sentinel: assessment.sentinel.clone(),
        ..Status::default()
    }
}
