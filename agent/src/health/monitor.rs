//! The one loop that looks at the server, so that concurrent probes share an observation.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::liveness;
use super::local::Observer;
use super::plan::{Health, troubles};
use super::report::{self, History};
use crate::model::{Cause, Info, PortState, Problem, Role, RoleAssessment, ServerState, Snapshot};
use crate::pod::PodContext;
use crate::store::clock;

const MAX_AGE: Duration = Duration::from_millis(100);
/// Leaves a probe time to be answered within 500 ms.
const PROBE_TIMEOUT: Duration = Duration::from_millis(420);
/// Longer than any single observation can take.
const TASK_TIMEOUT: Duration = Duration::from_secs(30);
/// Slightly over the reconcilers' period of 1 s, so that their observation replaces this one.
const IDLE_PERIOD: Duration = Duration::from_millis(1100);
/// While the server starts or syncs, the pod should turn ready without waiting a whole period.
const UNSETTLED_PERIOD: Duration = Duration::from_millis(100);
const UNSETTLED_FOR: Duration = Duration::from_secs(10);
/// These causes are logged, but not as warnings.
const PART_OF_EVERY_START: [Cause; 5] =
    [Cause::Starting, Cause::SecretsPending, Cause::Loading, Cause::Unassessed, Cause::Joining];

pub struct Observation {
    pub snapshot: Snapshot,
    pub health: Health,
    /// Uses the observer's own connections, which stay open when the server is at `maxclients`.
    pub pod: PodContext,
    began: Instant,
    silent_since: Option<Instant>,
}

pub struct HealthMonitor {
    latest: watch::Sender<Option<Arc<Observation>>>,
    wake: Notify,
    /// Observations that began before this time are stale, however recent they are.
    outdated_before: watch::Sender<Instant>,
    look_began: watch::Sender<Instant>,
    handshake_wanted: watch::Sender<bool>,
    /// Changes with the server's run, role, primary, link or ability to write.
    shape: watch::Sender<String>,
    pod: watch::Receiver<PodContext>,
    assessment: watch::Receiver<Arc<RoleAssessment>>,
    /// When a pass last produced or confirmed `assessment`, and when the reconciler last looped.
    passed_at: watch::Sender<Instant>,
    looped_at: watch::Sender<Instant>,
    liveness: Mutex<liveness::Watch>,
    bad_settings: Option<Problem>,
}

impl HealthMonitor {
    pub fn new(
        pod: watch::Receiver<PodContext>,
        assessment: watch::Receiver<Arc<RoleAssessment>>,
        bad_settings: Option<Problem>,
    ) -> Self {
        Self {
            latest: watch::Sender::default(),
            wake: Notify::new(),
            outdated_before: watch::Sender::new(Instant::now()),
            look_began: watch::Sender::new(Instant::now()),
            handshake_wanted: watch::Sender::default(),
            shape: watch::Sender::default(),
            pod,
            assessment,
            passed_at: watch::Sender::new(Instant::now()),
            looped_at: watch::Sender::new(Instant::now()),
            liveness: Mutex::default(),
            bad_settings,
        }
    }

    /// Returns an observation at most 100 ms old, in time for a probe even if the server hangs.
    pub async fn for_probe(&self) -> Arc<Observation> {
        self.glance_within(MAX_AGE).await
    }

    pub async fn glance_within(&self, max_age: Duration) -> Arc<Observation> {
        self.observation(max_age, PROBE_TIMEOUT).await
    }

    /// Waits for the observation to finish, as a background task can afford to.
    pub async fn for_task(&self, max_age: Duration) -> Arc<Observation> {
        self.observation(max_age, TASK_TIMEOUT).await
    }

    /// Forces a new observation, because something that health depends on has changed.
    pub fn invalidate(&self) {
        self.outdated_before.send_replace(Instant::now());
        self.wake.notify_one();
    }

    /// Records that the reconciler is not stuck. `passed` means that it just assessed the group.
    pub fn note_reconciler(&self, passed: bool) {
        self.looped_at.send_replace(Instant::now());
        if passed {
            self.passed_at.send_replace(Instant::now());
        }
    }

    /// Reports a stalled reconciler, except under bad settings, where none runs.
    pub fn reconciler_trouble(&self) -> Option<Problem> {
        let idle = self.looped_at.borrow().elapsed();
        troubles::of_reconciler(idle).filter(|_| self.bad_settings.is_none())
    }

    /// Forces a new TLS handshake, because the served certificate may have changed.
    pub fn handshake_again(&self) {
        self.handshake_wanted.send_replace(true);
        self.invalidate();
    }

    pub fn observations(&self) -> watch::Receiver<Option<Arc<Observation>>> {
        self.latest.subscribe()
    }

    pub fn shapes(&self) -> watch::Receiver<String> {
        self.shape.subscribe()
    }

    async fn observation(&self, max_age: Duration, max_wait: Duration) -> Arc<Observation> {
        let asked = Instant::now();
        let floor = *self.outdated_before.borrow();
        let usable = |observation: &Arc<Observation>| {
            // An observation that timed out began long ago, but is still the latest result.
            let young = asked.saturating_duration_since(observation.began) <= max_age
                || observation.silent_since.is_some();
            young && observation.began >= floor
        };
        let mut latest = self.latest.subscribe();
        let known = latest.borrow_and_update().clone();
        if let Some(observation) =
            known.filter(|observation| usable(observation) && observation.silent_since.is_none())
        {
            return observation;
        }
        let next = async {
            loop {
                self.wake.notify_one();
                latest.changed().await.ok()?;
                if let Some(observation) = latest.borrow_and_update().clone().filter(usable) {
                    return Some(observation);
                }
            }
        };
        tokio::time::timeout(max_wait, next)
            .await
            .ok()
            .flatten()
            .unwrap_or_else(|| self.unanswered())
    }

    /// The result to report while the current observation is still waiting for the server.
    fn unanswered(&self) -> Arc<Observation> {
        let earlier = self.latest.borrow().clone();
        // A loading server answers only between batches. A real hang makes the check time out.
        let is_loading =
            |observation: &Arc<Observation>| observation.snapshot.info().is_some_and(Info::loading);
        if let Some(observation) = earlier.clone().filter(is_loading) {
            return observation;
        }
        let began = *self.look_began.borrow();
        let silent_since =
            earlier.as_ref().and_then(|observation| observation.silent_since).unwrap_or(began);
        let snapshot = Snapshot {
            at: clock::now(),
            server: ServerState::Silent(silent_since.elapsed()),
            port: PortState::Silent,
            served_certificate: earlier
                .and_then(|observation| observation.snapshot.served_certificate.clone()),
            synced: false,
            min_replicas: None,
        };
        let pod = self.pod.borrow().clone();
        self.judged(pod, snapshot, began, Some(silent_since))
    }

    fn judged(
        &self,
        pod: PodContext,
        snapshot: Snapshot,
        began: Instant,
        silent_since: Option<Instant>,
    ) -> Arc<Observation> {
        // Read the age first, so that an old assessment is never paired with a newer one's age.
        let assessment_age = self.passed_at.borrow().elapsed();
        let assessment = self.assessment.borrow().clone();
        let mut liveness = self.liveness.lock().unwrap_or_else(PoisonError::into_inner);
        let signs = liveness.see(&pod, &snapshot.server);
        let history = History { assessment_age, signs, bad_settings: self.bad_settings.as_ref() };
        let health = report::judge(&pod, &snapshot, &assessment, history);
        Arc::new(Observation { snapshot, health, pod, began, silent_since })
    }

    pub async fn run(&self) {
        let mut pods = self.pod.clone();
        let mut observer = Observer::new(&pods.borrow_and_update());
        let mut last_change = Instant::now();
        loop {
            if pods.has_changed().unwrap_or(false) {
                observer.adopt(&pods.borrow_and_update());
            }
            let began = Instant::now();
            self.look_began.send_replace(began);
            if self.handshake_wanted.send_replace(false) {
                observer.reconnect();
            }
            let snapshot = observer.look().await;
            let observation =
                self.judged(observer.pod().clone(), snapshot, began, observer.silent_since());
            let settled = observation.health.not_ready.is_none();
            if self.publish(observation) {
                last_change = Instant::now();
            }
            let hurry = !settled && last_change.elapsed() < UNSETTLED_FOR;
            let period = if hurry { UNSETTLED_PERIOD } else { IDLE_PERIOD };
            let _ = tokio::time::timeout(period, self.wake.notified()).await;
        }
    }

    /// Logs each change of readiness or role once. True if there was one.
    fn publish(&self, observation: Arc<Observation>) -> bool {
        let Observation { snapshot, health, pod, .. } = &*observation;
        let earlier = self.latest.send_replace(Some(observation.clone()));
        let cause =
            |health: &Health| health.not_ready.as_ref().map(|problem| problem.cause.clone());
        let readiness_changed =
            earlier.as_ref().map(|earlier| cause(&earlier.health)) != Some(cause(health));
        // A native sidecar starts before the container that runs `launch`.
        let never_ran = || {
            let is_early = |it: &Arc<Observation>| cause(&it.health) == Some(Cause::SecretsPending);
            earlier.as_ref().is_none_or(is_early)
                && (!pod.run_dir.managed() || pod.run_dir.launch_running())
        };
        let is_expected = |problem: &Problem| {
            PART_OF_EVERY_START.contains(&problem.cause)
                || (problem.cause == Cause::ServerDown && never_ran())
        };
        match &health.not_ready {
            Some(problem) if readiness_changed && is_expected(problem) => {
                tracing::info!(cause = problem.cause.as_str(), "not ready: {problem}");
            }
            Some(problem) if readiness_changed => {
                tracing::warn!(cause = problem.cause.as_str(), "not ready: {problem}")
            }
            None if readiness_changed => tracing::info!("ready"),
            _ => {}
        }
        let role_changed = earlier.as_ref().and_then(|it| it.health.role) != health.role;
        if role_changed {
            tracing::info!("role: {}", health.role.map_or("unknown", Role::as_str));
        }
        if observation.silent_since.is_none() {
            pod.run_dir.end_silence();
        }
        const SHAPE: [&str; 8] = [
            "run_id",
            "role",
            "loading",
            "master_host",
            "master_port",
            "master_link_status",
            "master_sync_in_progress",
            "aof_last_write_status",
        ];
        let shape =
            snapshot.info().map(|info| SHAPE.map(|name| info.get(name).unwrap_or("-")).join(" "));
        set_if_changed(&self.shape, shape.unwrap_or_default()) | readiness_changed | role_changed
    }
}

/// Wakes the receivers only for a new value.
pub fn set_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|current| {
        let changed = *current != value;
        *current = value;
        changed
    })
}
