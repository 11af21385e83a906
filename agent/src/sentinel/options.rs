//! Keeps the user's `sentinel` lines in force on a monitor that is added after the start.

use std::io;

use serde::{Deserialize, Serialize};

use super::model::Monitor;
use crate::client::{Fault, Link};
use crate::conf::sentinel::{self, Merged, Options};
use crate::model::address::Endpoint;
use crate::model::sentinel::tuning;
use crate::pod::Pod;

/// In `run_dir`.
const FILE: &str = "sentinel-user-options.json";

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    options: Options,
    /// A script's line was left out, and only a start can set one.
    scripts_wait: bool,
}

/// Another pod may remove the monitor and add it again, which drops its options.
#[derive(Default)]
pub(super) struct Keeper {
    set_on: Option<(Endpoint, u64)>,
}

pub(super) fn store(pod: &Pod, merged: Merged) -> io::Result<()> {
    let is_script = |kind: &String| kind.ends_with("-script");
    for kind in &merged.held_back {
        if is_script(kind) || !pod.wanted.group.auto_join {
            tracing::warn!("`sentinel {kind}` waits for a start at which the group is monitored");
        }
    }
    let scripts_wait = merged.held_back.iter().any(is_script);
    pod.run_dir.write_json(FILE, &Stored { options: merged.options, scripts_wait })
}

fn stored(pod: &Pod) -> Stored {
    pod.run_dir.read_json(FILE).unwrap_or_default()
}

pub(super) fn scripts_wait(pod: &Pod) -> bool {
    stored(pod).scripts_wait
}

/// The pod, with the user's quorum and timings wherever no setting is given.
pub(super) fn tuned(pod: &Pod) -> Pod {
    Pod { wanted: sentinel::with_options(&pod.wanted, &stored(pod).options).into(), ..pod.clone() }
}

/// Sets the options that tuning leaves out.
pub(super) async fn set(pod: &Pod, link: &Link) -> Result<(), Fault> {
    let tuned = tuning(&pod.wanted).map(|(name, _)| name.to_owned());
    for option in stored(pod).options {
        if option.first().is_some_and(|name| !tuned.contains(name)) {
            let mut command = redis::cmd("SENTINEL");
            link.run(command.arg("SET").arg(&pod.wanted.group.name).arg(option)).await?;
        }
    }
    Ok(())
}

impl Keeper {
    pub(super) async fn pass(&mut self, pod: &Pod, link: &Link, own: Option<&Monitor>) {
        let now = own.map(|own| (own.primary.clone(), own.epoch));
        if now.is_some()
            && now != self.set_on
            && pod.wanted.group.auto_join
            && let Err(fault) = set(pod, link).await
        {
            return tracing::warn!("cannot put a `sentinel` line into force: {fault}");
        }
        self.set_on = now;
    }
}
