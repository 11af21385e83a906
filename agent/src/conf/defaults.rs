//! The lines that the agent supplies and the user may override.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::line::Line;
use super::syntax;
use crate::model::{Directive, Settings, Topology};

pub const ORIGIN: &str = "default";

/// A module that the image ships, with the arguments that the image gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub path: PathBuf,
    pub args: Vec<Vec<u8>>,
}

pub fn lines(settings: &Settings, memory_limit: Option<u64>) -> Vec<Line> {
    let mut lines = Vec::new();
    if settings.own_password().is_none() || settings.auth.default_user_from_acl {
        // Protected mode would shut out peers and clients alike. The stock images turn it off too.
        lines.push(Directive::set("protected-mode", "no"));
    }
    if settings.topology != Topology::Sentinel {
        lines.push(Directive::set("appendonly", "yes"));
        let percent = u64::from(settings.server.maxmemory_percent);
        let share = memory_limit.map(|limit| limit.saturating_mul(percent) / 100);
        lines.extend(
            share.filter(|bytes| *bytes > 0).map(|bytes| Directive::set("maxmemory", bytes)),
        );
    }
    if settings.topology == Topology::Cluster {
        // A replica that migrates to another primary would leave the shard that `peers` gives it.
        lines.push(Directive::set("cluster-allow-replica-migration", "no"));
    }
    lines.into_iter().map(|directive| Line::new(ORIGIN, directive)).collect()
}

/// The lines of the `redis_defaults` setting.
pub fn from_settings(settings: &Settings) -> Vec<Line> {
    let parsed = settings.server.defaults.iter().map(|text| syntax::directive(text.as_bytes()));
    parsed.flatten().flatten().map(|directive| Line::new("redis_defaults", directive)).collect()
}

/// Loads each of the image's modules that `lines` does not load already.
pub fn modules(settings: &Settings, found: &[Module], lines: &[Line]) -> Vec<Line> {
    let mut taken: Vec<_> = lines.iter().filter_map(Line::module_file).collect();
    let mut modules = Vec::new();
    for Module { path, args: usual } in
        found.iter().filter(|_| settings.topology != Topology::Sentinel)
    {
        let Some(name) = path.file_name().filter(|name| !taken.contains(name)) else { continue };
        taken.push(name);
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let args = settings.server.module_args.get(stem.as_ref());
        let args = args.and_then(|args| syntax::split(args.as_bytes()).ok());
        let args = args.unwrap_or_else(|| usual.clone());
        let words = [path.as_os_str().as_bytes().to_vec()].into_iter().chain(args);
        modules.push(Line::new("modules_dirs", Directive::new("loadmodule", words)));
    }
    modules
}
