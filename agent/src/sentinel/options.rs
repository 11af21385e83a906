//! Keeps the user's `sentinel` lines in force on a monitor that is added after the start.

use std::io;

use serde::{Deserialize, Serialize};

use super::model::Monitor;
use crate::client::Link;
use crate::conf::sentinel::{self, Merged, Options};
use crate::model::sentinel::tuning;
use crate::model::{Endpoint, Fault};
use crate::pod::PodContext;

/// In `run_dir`.
const FILE: &str = "sentinel-user-options.json";

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    options: Options,
    /// A script option was left out. Sentinel accepts those only at startup.
    scripts_wait: bool,
}

/// Another pod may remove the monitor and add it again, which drops its options.
#[derive(Default)]
pub(super) struct OptionSync {
    set_on: Option<(Endpoint, u64)>,
}

pub(super) fn store(pod: &PodContext, merged: Merged) -> io::Result<()> {
    let is_script = |kind: &String| kind.ends_with("-script");
    for kind in &merged.held_back {
        if is_script(kind) || !pod.settings.group.auto_join {
            tracing::warn!("`sentinel {kind}` waits for a start at which the group is monitored");
        }
    }
    let scripts_wait = merged.held_back.iter().any(is_script);
    pod.run_dir.write_json(FILE, &Stored { options: merged.options, scripts_wait })
}

fn stored(pod: &PodContext) -> Stored {
    pod.run_dir.read_json(FILE).unwrap_or_default()
}

pub(super) fn scripts_wait(pod: &PodContext) -> bool {
    stored(pod).scripts_wait
}

/// The pod, with the quorum and timeouts of the user's `sentinel` lines where no setting is given.
pub fn tuned(pod: &PodContext) -> PodContext {
    PodContext {
        settings: sentinel::with_options(&pod.settings, &stored(pod).options).into(),
        ..pod.clone()
    }
}

/// Sets the user's options other than the quorum and the timeouts.
pub(super) async fn set(pod: &PodContext, link: &Link) -> Result<(), Fault> {
    let tuned = tuning(&pod.settings).map(|(name, _)| name.to_owned());
    for option in stored(pod).options {
        if option.first().is_some_and(|name| !tuned.contains(name)) {
            let mut command = redis::cmd("SENTINEL");
            link.run(command.arg("SET").arg(&pod.settings.group.name).arg(option)).await?;
        }
    }
    Ok(())
}

impl OptionSync {
    pub(super) async fn reconcile(&mut self, pod: &PodContext, link: &Link, own: Option<&Monitor>) {
        let now = own.map(|own| (own.primary.clone(), own.epoch));
        if now.is_some()
            && now != self.set_on
            && pod.settings.group.auto_join
            && let Err(fault) = set(pod, link).await
        {
            return tracing::warn!("cannot put a `sentinel` line into force: {fault}");
        }
        self.set_on = now;
    }
}
