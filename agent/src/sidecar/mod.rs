//! Starts the loops of `serve`, and gives the API what they publish.

pub mod actions;
pub mod drain;
pub mod kept_links;
mod memory;
pub mod plan;
pub mod reconcile;
pub mod reload;
pub mod slot_watch;
mod spread;
pub mod topology;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot, watch};

use self::actions::{Actions, Performer};
use self::reload::{Reloads, SettingsFile};
use crate::backup::{self, Backups};
use crate::health::monitor::{HealthMonitor, Observation};
use crate::health::{self, volume};
use crate::model::status::Status;
use crate::model::{Problem, Request, RoleAssessment};
use crate::pod::PodContext;
use crate::settings::Flags;
use crate::{kubernetes, replication};

/// Anyone may nudge, so this also limits how often that makes the agent look at its server.
const FRESH_AFTER_NUDGE: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Sidecar {
    pub pod: watch::Receiver<PodContext>,
    pub monitor: Arc<HealthMonitor>,
    pub actions: Arc<Actions>,
    pub reloads: Arc<Reloads>,
    pub backups: Arc<Backups>,
    /// Signalled when a peer calls `/v1/nudge` to say that its status has changed.
    notifications: Arc<Notify>,
    /// The same, for the task that keeps the role label.
    label_notifications: Arc<Notify>,
    /// The same, for the reconciler.
    reconciler_notifications: Arc<Notify>,
    assessment: watch::Receiver<Arc<RoleAssessment>>,
    /// Why the fence has paused writes.
    fenced: watch::Receiver<Option<Problem>>,
    /// A recent OOM kill of the server, as Kubernetes reports it.
    oom_kill: watch::Receiver<Option<Problem>>,
    volume: Arc<volume::Reader>,
}

impl Sidecar {
    /// The observer runs on the calling thread, beside the API. All that writes files or waits
    /// for peers gets a second thread, so that a slow disk never delays a probe. The receiver
    /// gets a value when the sidecar should start anew.
    pub fn start(
        flags: &Flags,
        pod: PodContext,
        bad_settings: Option<Problem>,
    ) -> io::Result<(Self, oneshot::Receiver<()>)> {
        let label = pod.settings.agent.role_label.clone();
        let (actions, queue) = Actions::new(pod.run_dir.clone());
        let (pods, pod) = watch::channel(pod);
        let (assessments, assessment) = watch::channel(Arc::default());
        let monitor =
            Arc::new(HealthMonitor::new(pod.clone(), assessment.clone(), bad_settings.clone()));
        let ((fence, fenced), (oom_kills, oom_kill)) = (watch::channel(None), watch::channel(None));
        let sidecar = Self {
            fenced,
            oom_kill,
            pod,
            monitor,
            actions: Arc::new(actions),
            reloads: Arc::default(),
            backups: Arc::default(),
            notifications: Arc::default(),
            label_notifications: Arc::default(),
            reconciler_notifications: Arc::default(),
            assessment,
            volume: Arc::default(),
        };

        let monitor = sidecar.monitor.clone();
        tokio::spawn(async move { monitor.run().await });
        tokio::spawn(memory::keep_small(sidecar.clone()));
        // It runs on this thread, so the label is removed even if the second thread hangs.
        if let Some(key) = label {
            let (pod, observations) = (sidecar.pod.clone(), sidecar.monitor.observations());
            let nudges = sidecar.label_notifications.clone();
            tokio::spawn(kubernetes::report(key, pod, observations, oom_kills, nudges));
        }

        let configured = bad_settings.is_none();
        let settings_file = SettingsFile::new(flags.clone(), configured);
        let Self { pod, monitor, actions, reloads, backups, notifications, assessment, .. } =
            sidecar.clone();
        let nudges = sidecar.reconciler_notifications.clone();
        let (start_anew, ended) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("tasks".into()).spawn(move || {
            let tasks = tokio::task::LocalSet::new();
            let performer = Performer {
                pod: pod.clone(),
                monitor: monitor.clone(),
                reloads: reloads.clone(),
                backups: backups.clone(),
                bad_settings,
            };
            tasks.spawn_local(actions.clone().run(queue, performer));
            let at_start = pod.borrow().clone();
            kubernetes::pod_ips::use_for_peers(at_start);
            if configured {
                tasks.spawn_local(kept_links::run(pod.clone(), monitor.shapes()));
                tasks.spawn_local(spread::run(pod.clone(), assessment.clone(), actions.clone()));
                tasks.spawn_local(replication::fence::run(pod.clone(), assessment.clone(), fence));
                tasks.spawn_local(backup::uploads::run(pod.clone(), backups.clone()));
                let scheduler = actions.clone();
                tasks.spawn_local(backup::schedule::run(pod.clone(), backups, move |time| {
                    scheduler.submit_unasked(Request::Backup { scheduled_for: Some(time) });
                }));
                let lease_changes = Arc::new(Notify::new());
                tasks.spawn_local(replication::lease::run(
                    pod.clone(),
                    monitor.clone(),
                    notifications.clone(),
                    lease_changes.clone(),
                ));
                tasks.spawn_local(slot_watch::keep_balanced(
                    pod.clone(),
                    assessment,
                    actions.clone(),
                    notifications,
                ));
                tasks.spawn_local(replication::sync_bar::run(pod.clone(), monitor.clone()));
                let monitor = monitor.clone();
                tasks.spawn_local(async move {
                    reconcile::run(pod, &monitor, &actions, &lease_changes, &nudges, assessments)
                        .await
                });
            }
            tasks.block_on(&runtime, reloads.run(settings_file, pods, &monitor));
            let _ = start_anew.send(());
        })?;
        Ok((sidecar, ended))
    }

    /// A peer says that something has changed, which may be this server's role.
    pub async fn nudge(&self) {
        self.notifications.notify_one();
        self.label_notifications.notify_one();
        self.reconciler_notifications.notify_one();
        self.monitor.glance_within(FRESH_AFTER_NUDGE).await;
    }

    pub async fn status(&self, observation: &Observation) -> Status {
        let volume = self.volume.read(&observation.pod).await;
        let assessment = self.assessment.borrow().clone();
        let mut status = health::report::status(
            &observation.pod,
            &observation.snapshot,
            &assessment,
            &observation.health,
            volume,
        );
        status.troubles.extend(self.monitor.reconciler_trouble());
        status
            .troubles
            .extend([&self.fenced, &self.oom_kill].iter().flat_map(|it| it.borrow().clone()));
        self.backups.complete(&mut status);
        let inputs = self.reloads.inputs();
        status.troubles.extend(
            inputs
                .failing()
                .chain(&inputs.settings_pending)
                .chain(&inputs.secrets.troubles)
                .cloned(),
        );
        Status {
            sidecar_running: true,
            bad_settings: inputs.bad_settings,
            secrets: inputs.secrets,
            config: inputs.config,
            action: self.actions.current_or_latest(),
            ..status
        }
    }
}
