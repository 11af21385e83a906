//! Turns one examination of a pod and its peers into findings, each with its cure.

mod certificates;
mod examination;
mod group;
mod reach;
mod syncs;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use self::examination::{Examination, Place, Reach, Syncs, Visit};
use crate::model::status::Status;
use crate::model::{Cause, Problem, Settings, Topology};

/// Above this share of the memory limit, buffers and a save's copy-on-write have too little room.
const MAX_MEMORY_PERCENT: u64 = 85;
/// These problems are only warnings, because everything still works.
const WARNINGS: [Cause; 5] = [
    Cause::SetAside,
    Cause::WritesSetAside,
    Cause::CopiesShareNode,
    Cause::PrimariesConcentrated,
    Cause::OomKilled,
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub level: Level,
    #[serde(flatten)]
    pub problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Something does not work, or will not at the next reconnect or failover.
    Error,
    Warning,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

/// Errors come first, and within a level causes come before their symptoms.
pub fn findings(settings: &Settings, seen: &Examination) -> Vec<Finding> {
    let mut found = Findings::default();
    seen.inputs.iter().for_each(|problem| found.add(Level::Error, problem.clone()));
    for path in &seen.single_file_mounts {
        found.warning(
            Cause::SubPathMount,
            format!("{} is mounted by itself, so Kubernetes never updates it", path.display()),
            "mount its whole Secret or ConfigMap without `subPath`, or restart the pods after a change",
        );
    }
    let status = &seen.status;
    certificates::check(settings, seen, &mut found);
    seen.visits.iter().for_each(|visit| reach::check(settings, seen, visit, &mut found));
    group::check(settings, seen, &mut found);
    check_server(settings, status, &mut found);
    seen.syncs.iter().for_each(|syncs| syncs::check(syncs, &mut found));
    let causes: Vec<_> = found.0.iter().map(|finding| finding.problem.cause.clone()).collect();
    let reported = status.not_ready.iter().chain(&status.troubles);
    for problem in reported.filter(|problem| !causes.contains(&problem.cause)) {
        let is_warning = WARNINGS.contains(&problem.cause);
        found.add(if is_warning { Level::Warning } else { Level::Error }, problem.clone());
    }
    found.0.sort_by_key(|finding| finding.level);
    found.0
}

/// The sidecar tracks config changes. Without it, only the directives dropped at start are known.
pub fn dropped_directives(status: &Status) -> &[String] {
    let at_start = status.launch.as_ref().filter(|_| !status.sidecar_running);
    at_start.map_or(&status.config.dropped, |launch| &launch.dropped)
}

fn check_server(settings: &Settings, status: &Status, found: &mut Findings) {
    if status.paused.is_some() {
        found.warning(
            Cause::Paused,
            "the agent is paused, so it makes no repairs",
            "run `redis-agent resume`",
        );
    }
    let dropped = dropped_directives(status);
    if !dropped.is_empty() {
        found.warning(
            Cause::DirectivesDropped,
            format!("this server version lacks {}, so those lines are ignored", dropped.join(", ")),
            "remove them from `redis_config`, or run a version that has them",
        );
    }
    if !status.config.pending_restart.is_empty() {
        found.warning(
            Cause::RestartPending,
            format!(
                "{} changed, and the change needs a restart",
                status.config.pending_restart.join(", ")
            ),
            "restart the pods one at a time",
        );
    }
    let limit = status.launch.as_ref().and_then(|launch| launch.memory_limit);
    let data_server = status.server.as_ref().filter(|_| settings.topology != Topology::Sentinel);
    if let Some((limit, server)) = limit.zip(data_server) {
        let (most, mib) = (limit / 100 * MAX_MEMORY_PERCENT, |bytes: u64| bytes >> 20);
        if !(1..=most).contains(&server.maxmemory) {
            let value = match server.maxmemory {
                0 => "unset".to_owned(),
                bytes => format!("{} MiB", mib(bytes)),
            };
            found.warning(
                Cause::Maxmemory,
                format!(
                    "maxmemory is {value} under a limit of {} MiB, so the kernel may kill the \
                     server before it evicts or refuses anything",
                    mib(limit)
                ),
                format!(
                    "set it to at most {} MiB, or leave it to `maxmemory_percent` (under OpsTree, \
                     `maxMemoryPercentOfLimit`)",
                    mib(most)
                ),
            );
        }
    }
}

impl Findings {
    fn add(&mut self, level: Level, mut problem: Problem) {
        // An older agent's cure may say to run `doctor`, which the user is already doing.
        if problem.cure.contains("doctor`") {
            problem.cure = "the logs of that pod's server and sidecar say more".into();
        }
        if self.0.iter().all(|finding| finding.problem != problem) {
            self.0.push(Finding { level, problem });
        }
    }

    fn error(&mut self, cause: Cause, detail: impl Into<String>, cure: impl Into<String>) {
        self.add(Level::Error, Problem::new(cause, detail, cure));
    }

    fn warning(&mut self, cause: Cause, detail: impl Into<String>, cure: impl Into<String>) {
        self.add(Level::Warning, Problem::new(cause, detail, cure));
    }
}
