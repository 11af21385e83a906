//! Writes sentinel.conf for one start.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use futures_util::future::join_all;

use super::act;
use crate::client::stream;
use crate::conf::sentinel::{self, Learned};
use crate::conf::syntax;
use crate::model::{Capability, Directive, Host, ServerVersion};
use crate::pod::PodContext;
use crate::store::files;

/// In `run_dir`: the primary that the next start should monitor.
pub(super) const TO_MONITOR: &str = "sentinel-monitor.json";
const FILE: &str = "sentinel/sentinel.conf";
/// Where KubeBlocks and most hand-written manifests keep it. It is read once, and left in place.
const EARLIER_FILES: [&str; 2] = ["sentinel/redis-sentinel.conf", "sentinel.conf"];

pub async fn write_config(
    pod: &PodContext,
    version: ServerVersion,
    lines: &[Directive],
) -> anyhow::Result<PathBuf> {
    let settings = &pod.settings;
    let cloned = pod.state.read()?.data.history_dropped;
    let mut learned = if cloned { Learned::default() } else { read_learned(&settings.data_dir)? };
    if let Some(primary) = pod.run_dir.read_json(TO_MONITOR) {
        files::remove_if_present(&pod.run_dir.join(TO_MONITOR))?;
        learned.add_monitor(settings, &primary);
    }
    if !version.has(Capability::SentinelToleratesUnresolved) {
        let lookups = learned.names().into_iter().map(if_unresolved);
        let gone: Vec<_> = join_all(lookups).await.into_iter().flatten().collect();
        gone.iter().for_each(|name| tracing::warn!("forgetting {name}, which does not resolve"));
        learned.forget_hosts(&gone);
    }
    let login = act::login(pod);
    let merged = sentinel::merge(settings, lines, &learned, login.as_ref());

    // Sentinel rewrites its file, passwords included, with a mode that anyone can read.
    let (dir, path) = (settings.data_dir.join("sentinel"), settings.data_dir.join(FILE));
    files::create_private_dir(&dir)?;
    fs::set_permissions(&dir, Permissions::from_mode(0o700)).map_err(files::naming(&dir))?;
    files::write_durable(&path, syntax::text(&merged.lines).as_bytes())?;
    super::options::store(pod, merged)?;
    pod.state.update(|state| state.data.claim(&settings.group))?;
    Ok(path)
}

fn read_learned(data_dir: &Path) -> anyhow::Result<Learned> {
    for name in [FILE].iter().chain(&EARLIER_FILES) {
        let file = files::read_if_present(&data_dir.join(name), syntax::MAX_FILE_BYTES);
        if let Some(file) = file.context("read what this Sentinel has learned")? {
            return Ok(Learned::parse(&file));
        }
    }
    Ok(Learned::default())
}

async fn if_unresolved(host: Host) -> Option<Host> {
    stream::resolve(&host).await.is_err().then_some(host)
}
