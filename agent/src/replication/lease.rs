//! The sidecar's loop that keeps the Lease, and takes over when the primary fails.
//!
//! It runs separately, as the reconciler waits for silent members and does not run at the gate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::model::lease::LeaseView;
use super::model::{Server, Step};
use super::observe::Surveyor;
use super::observe::lease::{LeaseAccess, configured_fence, logins};
use super::plan::lease::arbiter::{Arbiter, Steps};
use super::plan::lease::look::Local;
use crate::client::raw_command::any_reply;
use crate::client::stream::within;
use crate::health::monitor::HealthMonitor;
use crate::kubernetes::lease::Conflict;
use crate::model::{Backoff, Endpoint, FaultKind, Haste, LaunchRecord, Schedule, Topology};
use crate::pod::PodContext;
use crate::store::clock;

/// While the server neither answers nor waits at its gate.
const UNTIL_A_SERVER: Duration = Duration::from_millis(200);
/// This server may take a moment longer than the agent to notice a closed socket. The wait grows
/// while signals keep coming, because anyone may call `/v1/nudge`.
const AFTER_A_SIGNAL: Schedule = Schedule::millis(20, 1.5, 500);
const CALM_AFTER: Duration = Duration::from_secs(1);
const URGENT_POLL: Duration = Duration::from_millis(100);
/// After an urgent change, the followers that answer should not wait for those that do not.
const HURRY_FOR: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_millis(500);

/// `changes` is signalled whenever this member's copy of the record has changed.
pub async fn run(
    mut pods: watch::Receiver<PodContext>,
    monitor: Arc<HealthMonitor>,
    wake: Arc<Notify>,
    changes: Arc<Notify>,
) {
    let (mut keeper, mut shapes) = (Keeper::default(), monitor.shapes());
    let (mut signals, mut signalled_at) = (Backoff::default(), Instant::now());
    while pods.borrow().settings.topology == Topology::Replication {
        let pod = pods.borrow_and_update().clone();
        let copy = || pod.state.peek().ok().and_then(|state| state.replication.lease.clone());
        let keep = async {
            while pod.settings.group.lease.is_some() || copy().is_some() {
                let before = copy();
                let rest = match pod.run_dir.managed() {
                    true => Box::pin(keeper.round(&pod)).await,
                    false => UNTIL_A_SERVER,
                };
                if copy() != before {
                    changes.notify_one();
                }
                if pods.has_changed().unwrap_or(true) {
                    return;
                }
                tokio::select! {
                    () = sleep(rest) => {}
                    Ok(()) = shapes.changed() => {}
                    () = wake.notified() => {
                        if signalled_at.elapsed() > CALM_AFTER {
                            signals = Backoff::default();
                        }
                        sleep(signals.next(AFTER_A_SIGNAL)).await;
                        signalled_at = Instant::now();
                        keeper.arbiter.wake();
                    }
                }
            }
            if pods.changed().await.is_err() {
                std::future::pending().await
            }
        };
        let peers = pod.settings.group.other_peers().filter(|_| pod.settings.group.lease.is_some());
        let watch = async {
            join_all(peers.map(|peer| watch_server(&pod, &peer.endpoint, &wake))).await;
            std::future::pending().await
        };
        tokio::select! {
            () = keep => {}
            () = watch => {}
        }
    }
}

/// Signals when a server starts or stops, which a closed connection shows sooner than any poll.
async fn watch_server(pod: &PodContext, server: &Endpoint, wake: &Notify) {
    loop {
        if let Ok(mut stream) = within(KEEP_ALIVE, pod.dialer.peer_stream(server)).await {
            wake.notify_one();
            let until_closed = async {
                while timeout(KEEP_ALIVE, stream.read(&mut [0])).await.is_err() {
                    within(KEEP_ALIVE, any_reply(&mut stream)).await?;
                }
                Ok::<_, FaultKind>(())
            };
            let _closed_either_way = until_closed.await;
            wake.notify_one();
        }
        sleep(REDIAL).await;
    }
}

#[derive(Default)]
pub struct Keeper {
    pub arbiter: Arbiter,
    surveyor: Surveyor,
    urgent_at: Option<Instant>,
    last_failure: String,
}

impl Keeper {
    /// Looks at the Lease if that is due, and returns how long to rest.
    pub async fn round(&mut self, pod: &impl LeaseAccess) -> Duration {
        let Some((local, gate)) = local(pod).await else { return UNTIL_A_SERVER };
        let rest = self.arbiter.rest(&local, clock::instant());
        if !rest.is_zero() {
            return rest;
        }
        if let Err(error) = self.look(pod, &local, gate).await {
            let (is_conflict, failure) = (error.is::<Conflict>(), format!("{error:#}"));
            if is_conflict || failure == self.last_failure {
                tracing::debug!("{failure}");
            } else {
                tracing::warn!("{failure}");
            }
            self.last_failure = failure;
            self.arbiter.retry(is_conflict, clock::instant());
        }
        Duration::ZERO
    }

    async fn look(
        &mut self,
        pod: &impl LeaseAccess,
        local: &Local,
        gate: Option<LaunchRecord>,
    ) -> Result<()> {
        let began = clock::instant();
        let view = self.observe(pod, local, gate).await?;
        tracing::debug!(planner = "lease", "saw {view:?}");
        let times = (began, clock::instant());
        let Steps { chain, mut state } =
            self.arbiter.decide(local, view, configured_fence(pod), times);
        let mut result = Ok(());
        for step in &chain {
            result = Box::pin(pod.apply(step)).await;
            match (step, &mut state, &result) {
                (Step::WriteLease { .. }, Some(state), Err(error)) if !error.is::<Conflict>() => {
                    state.fault = Some(format!("{error:#}"))
                }
                (Step::WriteLease { record, .. }, Some(state), Ok(())) => {
                    state.record = Some(record.clone())
                }
                (Step::RecordLease(_), ..) => return result,
                _ => {}
            }
            if result.is_err() {
                break;
            }
        }
        // This comes last, as the role, the gate and a switchover all go by it.
        if state != local.state {
            pod.apply(&Step::RecordLease(state)).await?;
        }
        result
    }

    async fn observe(
        &mut self,
        pod: &impl LeaseAccess,
        local: &Local,
        gate: Option<LaunchRecord>,
    ) -> Result<LeaseView> {
        let lease = pod.read_lease().await.map_err(|error| format!("{error:#}"));
        let record = lease.as_ref().ok().and_then(|it| it.record.clone());
        let is_urgent =
            |server: &Server| record.as_ref().is_some_and(|it| local.is_urgent(it, server));
        let until_urgent = async {
            while !pod.info(None, "replication").await.is_ok_and(|it| is_urgent(&Server::new(&it)))
            {
                sleep(URGENT_POLL).await;
            }
        };
        let is_hasty = self.urgent_at.is_some_and(|at| clock::instant() - at < HURRY_FOR);
        let everyone = || local.group.other_peers().map(|it| it.endpoint.clone()).collect();
        let suspects = is_hasty.then(everyone).or_else(|| local.suspects(&lease));
        let survey = async {
            match (&gate, suspects) {
                (Some(launch), _) => Surveyor::at_gate(pod, launch).await,
                (None, Some(suspects)) => {
                    Surveyor::suspecting(suspects).survey(pod, Haste::Urgent).await
                }
                (None, None) => self.surveyor.survey(pod, Haste::Some).await,
            }
        };
        let is_holder = gate.is_none() && record.as_ref().is_some_and(|it| it.primary == local.me);
        let survey = match lease.is_ok() || local.group.lease.is_none() {
            false => None,
            true => tokio::select! {
                biased;
                () = until_urgent, if is_holder => None,
                survey = Box::pin(survey) => Some(survey?),
            },
        };
        if lease.is_ok() && survey.is_none() {
            self.urgent_at = Some(clock::instant());
        }
        let logins = match &survey {
            Some(survey) => logins(pod, survey).await,
            None => Vec::new(),
        };
        let own = if gate.is_none() { Some(pod.own_server().await?) } else { None };
        Ok(LeaseView { lease, own, survey, logins })
    }
}

/// `None` unless the server answers, or waits at its gate, whose record is then given too.
async fn local(pod: &impl LeaseAccess) -> Option<(Local, Option<LaunchRecord>)> {
    let (server, gate) = match pod.info(None, "replication").await {
        Ok(info) => (Some(Server::new(&info)), None),
        Err(fault) if fault.kind == FaultKind::Closed => {
            (None, Some(pod.launch_record().filter(LaunchRecord::waits_at_gate)?))
        }
        _ => return None,
    };
    let (settings, state) = (pod.settings(), pod.state().ok().filter(|it| !it.is_standby())?);
    let local = Local {
        server,
        me: settings.own_endpoint().clone(),
        group: settings.group.clone(),
        state: state.replication.lease.clone(),
        pause: state.pause_at(pod.wall_clock()).cloned(),
        draining: pod.is_draining(),
    };
    Some((local, gate))
}
