//! Follows the settings file while the sidecar runs.

use std::path::PathBuf;

use crate::model::reload::{Reload, ReloadKind, ReloadOutcome};
use crate::model::{Cause, Problem, Settings, Timestamp};
use crate::pod::PodContext;
use crate::settings::live::adopt;
use crate::settings::{self, Flags};

pub struct SettingsFile {
    flags: Flags,
    /// False if the sidecar started with neither good settings nor a last good copy.
    usable: bool,
    content: Option<Vec<u8>>,
    bad: Option<Problem>,
    /// Whether the file asks for something that only a new start of the server can give.
    pending: bool,
    /// The latest start of the server that the sidecar's settings were compared with.
    start: Option<Timestamp>,
}

#[derive(Default)]
pub struct Change {
    pub settings: Option<Settings>,
    pub reload: Option<Reload>,
    pub start_anew: bool,
}

impl SettingsFile {
    pub fn new(flags: Flags, usable: bool) -> Self {
        Self { flags, usable, content: None, bad: None, pending: false, start: None }
    }

    pub fn path(&self) -> Option<PathBuf> {
        settings::file_path(&self.flags)
    }

    pub fn usable(&self) -> bool {
        self.usable
    }

    pub fn bad(&self) -> Option<Problem> {
        self.bad.clone()
    }

    pub fn pending(&self) -> Option<Problem> {
        self.pending.then(|| {
            let detail = "the settings file has changes that the running server cannot take";
            Problem::new(Cause::SettingsPending, detail, "restart the pod to apply them")
        })
    }

    pub fn check(&mut self, pod: &PodContext, forced: bool) -> Change {
        let content = Some(settings::content(&self.flags, &pod.run_dir));
        // Bad settings can turn good with the file unchanged, as when an address appears.
        let mut change = if forced || content != self.content || self.bad.is_some() {
            self.load(pod)
        } else {
            Change::default()
        };
        self.content = content;
        let start = settings::latest_start(&pod.run_dir);
        if std::mem::replace(&mut self.start, start) != start && self.usable {
            let has_another_shape =
                |settings: Settings| adopt(&pod.settings, &settings) != settings;
            change.start_anew |= settings::load_in_force(&self.flags)
                .is_ok_and(|in_force| has_another_shape(in_force.settings));
        }
        change
    }

    fn load(&mut self, pod: &PodContext) -> Change {
        let reload = |outcome| Some(Reload { kind: ReloadKind::Settings, outcome });
        let asked = match settings::load(&self.flags) {
            Ok(_) if !self.usable => return Change { start_anew: true, ..Change::default() },
            Ok(loaded) => loaded.settings,
            Err(mistakes) => {
                let problem = mistakes.problem();
                let is_news = self.bad.replace(problem.clone()).as_ref() != Some(&problem);
                return Change {
                    reload: reload(ReloadOutcome::Refused(problem)).filter(|_| is_news),
                    ..Change::default()
                };
            }
        };
        self.bad = None;
        if let Err(error) = settings::persist(&asked) {
            tracing::warn!("cannot keep the last good settings: {error}");
        }
        let adopted = adopt(&pod.settings, &asked);
        self.pending = adopted != asked;
        if adopted == *pod.settings {
            return Change::default();
        }
        let group = &adopted.group;
        let what = match *group == pod.settings.group {
            true => "the changed settings are in force".into(),
            false => {
                format!("now {} peers and {} Sentinels", group.peers.len(), group.sentinels.len())
            }
        };
        Change {
            settings: Some(adopted),
            reload: reload(ReloadOutcome::Applied(what)),
            start_anew: false,
        }
    }
}
