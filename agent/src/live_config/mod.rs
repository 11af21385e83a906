//! Puts a changed `redis_config` into force on the running server.

mod send;
pub mod users;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use self::send::Unsent;
use crate::client::Link;
use crate::conf::changes::Plan;
use crate::conf::line::{Faults, Line};
use crate::conf::merge::{self, Target};
use crate::conf::table::{self, Support};
use crate::conf::{changes as planner, defaults, values};
use crate::model::overrides::Hold;
use crate::model::reload::{Reload, ReloadKind, ReloadOutcome};
use crate::model::status::config::ConfigReport;
use crate::model::{Cause, Info, Problem, Settings, Snapshot, Topology};
use crate::pod::PodContext;
use crate::server::start_record::{self, ConfigRecord};
use crate::server::user_config;

/// A file that is rewritten in place is empty or cut short for a moment.
const SETTLE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Applier {
    run_id: String,
    arguments: Vec<Line>,
    /// The input that was last applied or refused for good. `report` holds the result.
    judged: Option<Input>,
    report: ConfigReport,
    users: users::AclSync,
    users_failing: Option<Problem>,
}

pub struct Applied {
    pub report: ConfigReport,
    pub reloads: Vec<Reload>,
}

#[derive(PartialEq)]
struct Input {
    settings: Arc<Settings>,
    lines: Result<Vec<Line>, Faults>,
}

pub fn watched(settings: &Settings) -> Vec<PathBuf> {
    user_config::files(settings)
}

impl Applier {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        may_change: bool,
    ) -> Applied {
        let outcome = match snapshot.info().filter(|info| !info.loading()) {
            Some(info) if pod.run_dir.managed() => {
                let outcome = self.look(pod, info, may_change).await;
                if may_change {
                    self.keep_users(pod).await;
                }
                outcome
            }
            _ => None,
        };
        let reloads = outcome.map(|outcome| Reload { kind: ReloadKind::Config, outcome });
        let failing = self.report.failing.clone().or_else(|| self.users_failing.clone());
        let report = ConfigReport { failing, ..self.report.clone() };
        Applied { report, reloads: reloads.into_iter().collect() }
    }

    async fn keep_users(&mut self, pod: &PodContext) {
        let failing = self.users.reconcile(pod).await.err().map(|error| {
            let detail = format!("cannot keep the users in `acl_store`: {error:#}");
            Problem::new(Cause::UsersNotKept, detail, "check the volume; the agent tries again")
        });
        if let Some(problem) = failing.as_ref().filter(|_| failing != self.users_failing) {
            tracing::warn!("{problem}");
        }
        self.users_failing = failing;
    }

    async fn look(
        &mut self,
        pod: &PodContext,
        info: &Info,
        may_change: bool,
    ) -> Option<ReloadOutcome> {
        if self.run_id != info.run_id() {
            let latest = ConfigRecord::started(&pod.run_dir)?.latest(&pod.run_dir);
            let (run_id, report) = (info.run_id().to_owned(), report_of(&latest));
            *self = Self { run_id, arguments: latest.arguments, report, ..Self::default() };
        }
        let read = || Input {
            settings: pod.settings.clone(),
            lines: user_config::read(&pod.settings, &self.arguments),
        };
        let input = read();
        if !may_change || self.judged.as_ref() == Some(&input) {
            return None;
        }
        let started = ConfigRecord::started(&pod.run_dir)?;
        let latest = started.latest(&pod.run_dir);
        if input.lines.as_ref() != Ok(&latest.read) {
            tokio::time::sleep(SETTLE).await;
            if read() != input {
                return None;
            }
        }
        // The running server would take some values that a start has refused, as pending.
        let refused = started.refused.as_ref().filter(|(lines, problem)| match &input.lines {
            Ok(mounted) => lines.as_ref() == Some(mounted),
            Err(faults) => problem.detail.ends_with(&faults.clone().problem().detail),
        });
        if let Some((_, problem)) = refused {
            (self.judged, self.report.failing) = (Some(input), Some(problem.clone()));
            return Some(ReloadOutcome::Refused(problem.clone()));
        }
        let applied = match &input.lines {
            Ok(lines) => apply(pod, &started, latest, lines).await,
            Err(faults) => Err(faults.clone().into()),
        };
        let (problem, is_final) = match applied {
            Ok(None) => return None,
            Ok(Some((record, summary))) => {
                self.judged = Some(input);
                self.report = report_of(&record);
                return summary.map(ReloadOutcome::Applied);
            }
            Err(Unsent::Refused(faults)) => (faults.problem(), true),
            Err(Unsent::Held(key)) => {
                let detail = format!("the config waits, as it changes `{key}` while that is 0");
                let cure = "the agent raises it after a sync or a switchover; if you set it by \
                            hand, set it back with CONFIG SET";
                (Problem::new(Cause::ConfigNotApplied, detail, cure), false)
            }
            Err(Unsent::Failed(fault)) => {
                let detail = format!("cannot apply the config: {fault}");
                (Problem::new(Cause::ConfigNotApplied, detail, "the agent tries again"), false)
            }
        };
        self.judged = is_final.then_some(input);
        let is_news = self.report.failing.replace(problem.clone()).as_ref() != Some(&problem);
        let outcome = if is_final { ReloadOutcome::Refused } else { ReloadOutcome::Failed };
        is_news.then(|| outcome(problem))
    }
}

fn report_of(record: &ConfigRecord) -> ConfigReport {
    ConfigReport {
        failing: None,
        pending_restart: record.pending.clone(),
        dropped: record.dropped.clone(),
        overruled: record.overruled.clone(),
    }
}

/// The new record, and what changed if anything did. `None` if it is too early to say.
async fn apply(
    pod: &PodContext,
    started: &ConfigRecord,
    latest: ConfigRecord,
    lines: &[Line],
) -> Result<Option<(ConfigRecord, Option<String>)>, Unsent> {
    let launch = pod.run_dir.launch_record().unwrap_or_default();
    let Some(version) = launch.version else { return Ok(None) };
    let target = Target { settings: &pod.settings, version, memory_limit: launch.memory_limit };
    let link = pod.local().await?;
    let in_force = planner::in_force(&started.merged, &latest.merged, &latest.pending);
    let answers = ask(&link, target, lines, &latest).await?;
    let loads = |lines: &[Line]| values::of(lines).remove("loadmodule").map(|value| value.bytes);
    let modules_change = loads(lines) != loads(&started.read);
    // The sidecar has no server binary, so support is judged by the running server and its start.
    let merged = merge::merge(target, lines, |name| match table::support(name, version) {
        _ if answers.contains_key(name)
            || started.merged.iter().any(|line| line.name() == name) =>
        {
            Support::Has
        }
        Support::Unknown if modules_change => Support::Has,
        _ if started.dropped.iter().any(|dropped| dropped == name) => Support::Lacks,
        known => known,
    })?;
    let changes = planner::changes(&in_force, &values::of(&merged.lines));
    let mut defaults = latest.defaults.clone();
    for change in changes.iter().filter(|change| change.before.is_none()) {
        let name = change.line.name();
        defaults.extend(
            answers
                .get_key_value(name)
                .filter(|_| !defaults.contains_key(name))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
    }
    let mut plan = planner::plan(changes, &answers, &defaults);
    if let Some(key) = plan.held {
        return Err(Unsent::Held(key));
    }
    let holds = || {
        let state = pod.state.peek().unwrap_or_default();
        [Hold::Election, Hold::Syncs, Hold::Fence].map(|it| it.is_in_state(&state).then_some(it))
    };
    let held = holds();
    plan.defer_held(|hold| held.contains(&Some(hold)))?;
    send::send(&link, version, &mut plan).await?;
    plan.pending.sort();
    let summary =
        summary(&send::read_back(&link, &plan.sets).await?, &plan, &merged.dropped, &latest);
    // An override that ended meanwhile has restored the old values, so try again next pass.
    if !plan.deferred.is_empty() && holds() != held {
        return Ok(None);
    }
    let record = ConfigRecord {
        read: lines.to_vec(),
        merged: merged.lines,
        dropped: merged.dropped,
        overruled: merged.overruled,
        pending: plan.pending,
        defaults,
        ..latest.clone()
    };
    if record != latest {
        for warning in merged.warnings.iter().filter(|warning| !launch.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        if let Err(error) = record.write_changed(&pod.run_dir) {
            tracing::warn!("the config is in force, but a restart cannot fall back on it: {error}");
        }
        start_record::keep_on_volume(&pod.run_dir, &pod.settings);
    }
    Ok(Some((record, summary)))
}

/// The server's value of every directive that is or was set. A Sentinel has no `CONFIG`.
async fn ask(
    link: &Link,
    target: Target<'_>,
    lines: &[Line],
    latest: &ConfigRecord,
) -> Result<BTreeMap<String, String>, Unsent> {
    let settings = target.settings;
    let supplied =
        [defaults::lines(settings, target.memory_limit), defaults::from_settings(settings)]
            .concat();
    let all = supplied.iter().chain(lines).chain(&latest.merged);
    let mut answers = BTreeMap::new();
    for line in all.filter(|_| settings.topology != Topology::Sentinel) {
        if !answers.contains_key(line.name()) && merge::owner(settings, &line.directive).is_none() {
            let answer = link.config_get(line.name()).await?;
            answers.extend(answer.map(|answer| (line.name().to_owned(), answer)));
        }
    }
    Ok(answers)
}

fn summary(
    set: &[String],
    plan: &Plan,
    dropped: &[String],
    before: &ConfigRecord,
) -> Option<String> {
    let parts = [
        ("set", set),
        ("to protect the data, the agent holds and will later set", &plan.deferred),
        ("a restart is needed for", &plan.pending),
        ("this version lacks", dropped),
    ];
    let parts = parts.iter().filter(|(_, names)| !names.is_empty());
    let text: Vec<String> =
        parts.map(|(verb, names)| format!("{verb} {}", names.join(", "))).collect();
    let changed = !set.is_empty() || plan.pending != before.pending || dropped != before.dropped;
    (changed || !plan.deferred.is_empty()).then(|| {
        if text.is_empty() { "no restart is needed any more".into() } else { text.join("; ") }
    })
}
