//! Starts the loops of `serve`, and gives the API what they publish.

pub mod actions;
pub mod drain;
pub mod kept_links;
pub mod plan;
pub mod reconcile;
pub mod reload;
pub mod slot_watch;
pub mod topology;

use std::io;
use std::sync::Arc;

use tokio::sync::{Notify, oneshot, watch};

use self::actions::{Actions, Performer};
use self::reload::{Reloads, SettingsFile};
use crate::health::monitor::{Eye, Sight};
use crate::health::{self, role_label, volume};
use crate::model::problem::Problem;
use crate::model::standing::Standing;
use crate::model::status::Status;
use crate::pod::Pod;
use crate::replication;
use crate::settings::Flags;

#[derive(Clone)]
pub struct Sidecar {
    pub pod: watch::Receiver<Pod>,
    pub eye: Arc<Eye>,
    pub actions: Arc<Actions>,
    pub reloads: Arc<Reloads>,
    /// A peer's hint that its status holds news.
    pub nudges: Arc<Notify>,
    standing: watch::Receiver<Arc<Standing>>,
    volume: Arc<volume::Reader>,
}

impl Sidecar {
    /// The observer runs on the calling thread, beside the API. All that writes files or waits
    /// for peers gets a second thread, so that a slow disk never delays a probe. The receiver
    /// gets a value when the sidecar should start anew.
    pub fn start(
        flags: &Flags,
        pod: Pod,
        bad_settings: Option<Problem>,
    ) -> io::Result<(Self, oneshot::Receiver<()>)> {
        let label = pod.wanted.agent.role_label.clone();
        let (actions, queue) = Actions::new(pod.run_dir.clone());
        let (pods, pod) = watch::channel(pod);
        let (standings, standing) = watch::channel(Arc::default());
        let eye = Arc::new(Eye::new(pod.clone(), standing.clone(), bad_settings.clone()));
        let sidecar = Self {
            pod,
            eye,
            actions: Arc::new(actions),
            reloads: Arc::default(),
            nudges: Arc::default(),
            standing,
            volume: Arc::default(),
        };

        let eye = sidecar.eye.clone();
        tokio::spawn(async move { eye.run().await });
        // Here, so that the label goes when a role expires because the second thread hangs.
        if let Some(key) = label {
            tokio::spawn(role_label::run(key, sidecar.eye.roles()));
        }

        let configured = bad_settings.is_none();
        let settings = SettingsFile::new(flags.clone(), configured);
        let Self { pod, eye, actions, reloads, nudges, standing, .. } = sidecar.clone();
        let (start_anew, ended) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("tasks".into()).spawn(move || {
            let tasks = tokio::task::LocalSet::new();
            let performer = Performer {
                pod: pod.clone(),
                eye: eye.clone(),
                reloads: reloads.clone(),
                bad_settings,
            };
            tasks.spawn_local(actions.clone().run(queue, performer));
            if configured {
                tasks.spawn_local(kept_links::run(pod.clone(), eye.shapes()));
                tasks.spawn_local(slot_watch::keep_balanced(
                    pod.clone(),
                    standing,
                    actions.clone(),
                    nudges,
                ));
                tasks.spawn_local(replication::sync_bar::run(pod.clone(), eye.clone()));
                let eye = eye.clone();
                tasks.spawn_local(
                    async move { reconcile::run(pod, &eye, &actions, standings).await },
                );
            }
            tasks.block_on(&runtime, reloads.run(settings, pods, &eye));
            let _ = start_anew.send(());
        })?;
        Ok((sidecar, ended))
    }

    pub async fn status(&self, sight: &Sight) -> Status {
        let volume = self.volume.read(&sight.pod).await;
        let standing = self.standing.borrow().clone();
        let mut status =
            health::report::status(&sight.pod, &sight.snapshot, &standing, &sight.health, volume);
        status.troubles.extend(self.eye.reconciler_trouble());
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
