//! Merges the user's config, and has the real binary judge the result.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::binary::Binary;
use super::trial;
use crate::conf::complaint::Complaint;
use crate::conf::defaults::{self, Module};
use crate::conf::line::{Faults, Line};
use crate::conf::merge::{self, Merged, Target};
use crate::conf::table::{self, Support};
use crate::conf::{owned, render, sentinel_rules};
use crate::model::{Cause, Problem, Topology};
use crate::store::run_dir::RunDir;

/// Remembers the binary's answers, so that asking again about the same lines costs nothing.
pub struct Vetter {
    pub binary: Binary,
    run_dir: RunDir,
    lacking: BTreeSet<String>,
    passed: Vec<Line>,
}

pub struct Vetted {
    pub merged: Merged,
    /// The whole config.
    pub lines: Vec<Line>,
}

impl Vetter {
    pub fn new(binary: Binary, run_dir: RunDir) -> Self {
        Self { binary, run_dir, lacking: BTreeSet::new(), passed: Vec::new() }
    }

    /// `complete` adds the modules and the agent's lines to the merged ones.
    ///
    /// Patch releases gain directives too, so only the binary says what it lacks. The table says
    /// whether a name that it refuses is another version's or a typo.
    pub fn vet(
        &mut self,
        target: Target,
        user: &[Line],
        complete: impl Fn(&Merged) -> Vec<Line>,
    ) -> Result<Vetted, Problem> {
        // Each round ends the loop, or adds one of the table's names to `lacking`.
        loop {
            let support = |name: &str| {
                if self.lacking.contains(name) { Support::Lacks } else { Support::Has }
            };
            let merged = merge::merge(target, user, support).map_err(|faults| faults.problem())?;
            let lines = complete(&merged);
            let shown = trial::shown(&lines);
            if shown != self.passed {
                let checked = self.check(target, &merged, shown.clone());
                if let Some((complaint, about)) =
                    checked.map_err(|error| self.cannot_check(&error))?
                {
                    self.learn(complaint, &about)?;
                    continue;
                }
                self.passed = shown;
            }
            let faults: Vec<_> = merged.lines.iter().filter_map(unusable_script).collect();
            if !faults.is_empty() {
                return Err(Faults(faults).problem());
            }
            return Ok(Vetted { merged, lines });
        }
    }

    /// The server's complaint, with the lines that it was shown.
    fn check(
        &self,
        target: Target,
        merged: &Merged,
        mut lines: Vec<Line>,
    ) -> std::io::Result<Option<(Complaint, Vec<Line>)>> {
        let dir = self.run_dir.join("check");
        if target.settings.topology == Topology::Sentinel {
            // A Sentinel has other commands than a data server, so only it can judge its users.
            let is_about_users = |line: &mut Line| ["user", "aclfile"].contains(&line.name());
            let users: Vec<Line> = lines.extract_if(.., is_about_users).collect();
            if let Some(complaint) = trial::check_as_sentinel(&self.binary, &dir, &users)? {
                return Ok(Some((complaint, users)));
            }
        }
        // Modules are slow to load, so they are left out unless the config turns out to need them.
        let bare: Vec<Line> =
            lines.iter().filter(|line| line.name() != "loadmodule").cloned().collect();
        if bare.len() < lines.len()
            && !needs_modules(&merged.lines)
            && trial::check(&self.binary, &dir, &bare)?.is_none()
        {
            return Ok(None);
        }
        Ok(trial::check(&self.binary, &dir, &lines)?.map(|complaint| (complaint, lines)))
    }

    /// Records the directives that this server lacks. Any other complaint is returned as an error.
    fn learn(&mut self, complaint: Complaint, lines: &[Line]) -> Result<(), Problem> {
        let version = self.binary.version;
        let refused = |index: usize, reason: &str| match lines.get(index) {
            Some(line) => line.remark(format!("is refused by {version}: {reason}")),
            None => format!("{version} refuses the config: {reason}"),
        };
        let faults = match complaint {
            Complaint::NoTls => {
                let detail = format!("{} was built without TLS", self.binary.path.display());
                return Err(Problem::new(
                    Cause::NoTlsSupport,
                    detail,
                    "use an image built with TLS",
                ));
            }
            Complaint::Other(reason) => vec![refused(usize::MAX, &reason)],
            Complaint::Value(index, reason) => vec![refused(index, &reason)],
            Complaint::Unknown(indexes) => {
                let known_before = self.lacking.clone();
                let mut faults = Vec::new();
                for index in indexes {
                    match lines.get(index).filter(|line| !render::is_by_agent(line)) {
                        Some(line) if !table::is_known(line.name()) => {
                            faults.push(merge::unknown(line))
                        }
                        Some(line)
                            if !table::is_universal(line.name())
                                && !known_before.contains(line.name()) =>
                        {
                            self.lacking.insert(line.name().to_owned());
                        }
                        _ => faults.push(refused(index, "wrong number of arguments, or unknown")),
                    }
                }
                if faults.is_empty() && self.lacking != known_before {
                    self.learn_the_rest(lines);
                    return Ok(());
                }
                faults
            }
        };
        Err(Faults(faults).problem())
    }

    /// A server reports only the first directive that it lacks. Asking about the other doubtful
    /// ones in one trial run saves a server start for each.
    fn learn_the_rest(&mut self, lines: &[Line]) {
        let names = lines.iter().filter(|line| !render::is_by_agent(line)).map(Line::name);
        let doubted = |name: &&str| {
            table::support(name, self.binary.version) == Support::Lacks
                && !self.lacking.contains(*name)
        };
        let doubted: Vec<&str> = names.filter(doubted).collect();
        if doubted.len() > 1
            && let Ok(has) =
                trial::defaults(&self.binary, &self.run_dir.join("check"), &[], &doubted)
        {
            self.lacking.extend(
                doubted.into_iter().filter(|name| !has.contains_key(*name)).map(String::from),
            );
        }
    }

    fn cannot_check(&self, error: &std::io::Error) -> Problem {
        let detail =
            format!("cannot have {} check the config: {error}", self.binary.path.display());
        Problem::new(Cause::LaunchFailed, detail, "check that `run_dir` is writable and has room")
    }
}

/// What each directive returns to when the user removes its line.
/// The sidecar has no binary to ask.
pub fn server_defaults(
    binary: &Binary,
    run_dir: &RunDir,
    target: Target,
    modules: &[Module],
    user: &[Line],
) -> anyhow::Result<BTreeMap<String, String>> {
    let from_settings = defaults::from_settings(target.settings);
    let lines = || from_settings.iter().chain(user);
    let settable = lines().filter(|line| {
        !table::is_file_only(line.name())
            && merge::owner(target.settings, &line.directive).is_none()
    });
    let mut names: Vec<&str> =
        settable.map(Line::name).collect::<BTreeSet<_>>().into_iter().collect();
    if names.is_empty() && target.settings.server.redis_config.is_none() {
        return Ok(BTreeMap::new());
    }
    let mut loads = Vec::new();
    if names.iter().any(|name| !table::is_known(name)) {
        let own = lines().filter(|line| line.name() == "loadmodule").cloned();
        let all = defaults::modules(target.settings, modules, user).into_iter().chain(own);
        loads.extend(all.map(|line| line.directive));
    }
    // `CONFIG GET *` omits hidden settings, hence the names. `*` covers lines that are added later.
    names.push("*");
    let mut all = trial::defaults(binary, &run_dir.join("bare"), &loads, &names)?;
    all.retain(|name, _| owned::setting_for(name).is_none());
    Ok(all)
}

/// Sentinel does not start with a script that it cannot run.
fn unusable_script(line: &Line) -> Option<String> {
    let path =
        sentinel_rules::script(&line.directive.args).filter(|_| line.name() == "sentinel")?;
    let error = rustix::fs::access(OsStr::from_bytes(path), rustix::fs::Access::EXEC_OK).err()?;
    Some(line.remark(format!("names a file that cannot be run: {error}")))
}

fn needs_modules(lines: &[Line]) -> bool {
    lines.iter().any(|line| line.name() == "loadmodule" || !table::is_known(line.name()))
}
