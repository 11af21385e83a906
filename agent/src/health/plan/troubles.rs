//! Problems that are reported but do not make the server unready.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::condition::Condition;
use super::{ASSESSMENT_EXPIRES_AFTER, primary_of};
use crate::model::info::part;
use crate::model::state::State;
use crate::model::text::mebibytes;
use crate::model::{Cause, Info, Problem, Role, Settings, Snapshot};

/// The problems that make the server refuse writes or break its replication link.
pub fn of_server(snapshot: &Snapshot) -> Vec<Problem> {
    let Some(info) = snapshot.info() else { return Vec::new() };
    let is_primary = info.role() == Some(Role::Primary);
    // INFO has this field only while `min-replicas-to-write` is in force.
    let good_replicas = info.number::<u64>("min_slaves_good_slaves");
    let too_few = good_replicas.is_some_and(|good| good < snapshot.min_replicas.unwrap_or(1));
    let conditions = [
        (is_primary && is_over_the_limit(info) && !can_evict(info), Condition::OutOfMemory),
        (is_primary && too_few, Condition::TooFewReplicas),
        (
            info.role() == Some(Role::Replica) && !info.link_up(),
            Condition::LinkDown(primary_of(info)),
        ),
    ];
    conditions
        .into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, condition)| condition.into())
        .collect()
}

fn is_over_the_limit(info: &Info) -> bool {
    let counted = info.count("used_memory").saturating_sub(info.count("mem_not_counted_for_evict"));
    info.count("maxmemory") > 0 && counted > info.count("maxmemory")
}

/// A cache is normally at `maxmemory`. It refuses writes only when it has no key left to evict.
fn can_evict(info: &Info) -> bool {
    let candidates = match info.get("maxmemory_policy").and_then(|it| it.split('-').next()) {
        Some("allkeys") => "keys",
        Some("volatile") => "expires",
        _ => return false,
    };
    let databases = info.fields().filter(|(name, _)| name.starts_with("db"));
    databases.filter_map(|(_, value)| part(value, candidates)).any(|count| count != "0")
}

/// `idle` is the time since the loop that checks the group and the data files last ran.
pub fn of_reconciler(idle: Duration) -> Option<Problem> {
    (idle >= ASSESSMENT_EXPIRES_AFTER).then(|| Condition::ReconcileStalled(idle).into())
}

/// `entries` are those of the directory `dir` that hold data, with their bytes. `why` is the
/// latest reason for which files went there, which matters only for as long as they exist.
pub fn of_set_aside(dir: &Path, entries: &[(PathBuf, u64)], why: Option<&Problem>) -> Vec<Problem> {
    let Some(newest) = entries.iter().map(|(path, _)| path).max() else { return Vec::new() };
    let still_there = |why: &&Problem| {
        entries.iter().any(|(path, _)| why.detail.contains(&*path.to_string_lossy()))
    };
    let why = why.filter(still_there);
    let size = mebibytes(entries.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add));
    let kept = Problem::new(
        Cause::SetAside,
        format!(
            "{} holds {size} of data files that the server no longer uses, the newest in {}",
            dir.display(),
            newest.file_name().unwrap_or_default().display()
        ),
        "they may hold writes that exist nowhere else: load them into a spare server to see, and \
         then delete them; the agent never does",
    );
    why.cloned().into_iter().chain([kept]).collect()
}

/// `restore_url` and `source` apply only to a group with no data, and must not be ignored in silence.
pub fn of_origin(settings: &Settings, state: &State, snapshot: &Snapshot) -> Option<Problem> {
    let ignored = [
        ("restore_url", !settings.backup.restore.is_empty() && state.restore.is_none()),
        ("source", settings.source.is_some() && state.standby.is_none()),
    ];
    let (key, _) =
        ignored.iter().find(|(_, is_ignored)| *is_ignored && snapshot.info().is_some())?;
    let detail = format!("`{key}` has no effect, because this volume was in use before it was set");
    Some(Problem::new(Cause::SettingIgnored, detail, "remove it, or install a new group with it"))
}
