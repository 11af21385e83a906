//! What data files need from the config that loads them, and what to do when it has changed.
//!
//! An AOF holds commands by the names that they had when it was written. Any data file needs
//! enough databases, and the modules of its keys.

use std::collections::BTreeMap;

use crate::conf::line::Line;
use crate::conf::table;
use crate::model::data_files::{Layout, StartedWith, Stored};
use crate::model::password::sha256_hex;
use crate::model::{Cause, Directive, Problem, Topology};

/// A temporary config that can load the AOF, so that the AOF can be rewritten into a form that the
/// current config can load.
#[derive(Debug, PartialEq, Eq)]
pub struct Rewrite {
    pub lines: Vec<Directive>,
    /// Why the present config cannot load it, with the line at fault.
    pub because: String,
}

pub fn started_with(lines: &[Line], layout: &Layout, topology: Topology) -> StartedWith {
    let word = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase();
    let named = |name| lines.iter().filter(move |line| line.name() == name);
    let renamed = named("rename-command").filter_map(|line| match &line.directive.args[..] {
        [command, name] => Some((word(command), digest(&word(name)))),
        _ => None,
    });
    let modules = lines.iter().filter_map(|line| Some(line.module_file()?.display().to_string()));
    let (databases, usual) = databases_directive(topology);
    let databases = named(databases).next_back().and_then(|line| line.directive.args.first());
    StartedWith {
        rdb_name: layout.rdb_name.clone(),
        aof_name: layout.aof_name.clone(),
        aof_dir: layout.aof_dir.clone(),
        keeps_nothing: layout.keeps_nothing,
        databases: databases.and_then(|count| word(count).parse().ok()).unwrap_or(usual),
        modules: modules.collect(),
        renamed: renamed.collect(),
        ..StartedWith::default()
    }
}

fn databases_directive(topology: Topology) -> (&'static str, u32) {
    if topology == Topology::Cluster { ("cluster-databases", 1) } else { ("databases", 16) }
}

/// A renamed command's new name is a secret, so the state file holds only its hash.
fn digest(name: &str) -> String {
    sha256_hex(name.as_bytes())[..16].to_owned()
}

/// Whether the AOF may hold commands that the config `now` cannot replay, so it must be scanned.
pub fn may_not_replay(before: &StartedWith, now: &StartedWith, died_loading: bool) -> bool {
    before.renamed != now.renamed
        || now.databases < before.databases
        || (died_loading && !now.renamed.is_empty())
}

/// Whether the config has lost databases or modules. Only a test load shows if the files still fit.
pub fn is_narrowed(before: &StartedWith, now: &StartedWith) -> bool {
    now.databases < before.databases || !before.modules.is_subset(&now.modules)
}

/// `None` if the server can replay `aof` as it is. `aof` must have been scanned in full.
pub fn rewrite(
    aof: &Stored,
    before: &StartedWith,
    now: &StartedWith,
    lines: &[Line],
) -> Option<Rewrite> {
    let by_digest: BTreeMap<String, &str> =
        aof.commands.iter().map(|name| (digest(name), name.as_str())).collect();
    let (mut names, mut reasons) = (BTreeMap::new(), Vec::new());
    for (command, name) in before.renamed.iter().chain(&now.renamed) {
        let Some(in_use) = by_digest.get(name) else { continue };
        names.insert(command, *in_use);
        if now.renamed.get(command) != Some(name) {
            reasons.push(format!(
                "the AOF holds {} under the name that an earlier `rename-command` gave it",
                command.to_uppercase()
            ));
        }
    }
    let is_reused = |name: &str| now.renamed.values().any(|new| *new == digest(name));
    for line in lines.iter().filter(|line| line.name() == "rename-command") {
        let hidden = aof.commands.iter().find(|name| line.first_arg_is(name) && !is_reused(name));
        reasons.extend(hidden.map(|name| {
            line.remark(format!("hides {}, which the AOF holds", name.to_uppercase()))
        }));
    }
    // The server would ignore the failed SELECT, and put those keys into another database.
    if aof.highest_database >= now.databases {
        reasons.push(format!(
            "the AOF uses database {}, and the config allows only {}{}",
            aof.highest_database,
            now.databases,
            place_of_databases(lines)
        ));
    }
    let databases = aof.highest_database.saturating_add(1).max(before.databases).max(now.databases);
    let renames = names.iter().map(|(old, new)| Directive::new("rename-command", [old, *new]));
    let lines = renames.chain([Directive::set("databases", databases)]).collect();
    (!reasons.is_empty()).then(|| Rewrite { lines, because: reasons.join(", and ") })
}

fn place_of_databases(lines: &[Line]) -> String {
    let line = lines.iter().rfind(|line| line.name().ends_with("databases"));
    line.map(|line| format!(" ({}: `{}`)", line.origin, line.name())).unwrap_or_default()
}

/// The lines that affect loading data files, apart from `databases` and `rename-command`.
pub fn for_loading(lines: &[Line]) -> Vec<Directive> {
    const NAMES: [&str; 7] = [
        "loadmodule",
        "aof-load-truncated",
        "aof-load-corrupt-tail-max-size",
        "proto-max-bulk-len",
        "rdbchecksum",
        "rdb-version-check",
        "sanitize-dump-payload",
    ];
    // Without the limits of the compact encodings, the same keys could take far more memory.
    let affects_loading = |name: &str| {
        NAMES.contains(&name)
            || !table::is_known(name)
            || ["hash-max-", "list-", "set-max-", "zset-max-"].iter().any(|it| name.starts_with(it))
    };
    lines
        .iter()
        .filter(|line| affects_loading(line.name()))
        .map(|line| line.directive.clone())
        .collect()
}

/// The config's own `rename-command` lines and number of databases.
pub fn as_configured(now: &StartedWith, lines: &[Line]) -> Vec<Directive> {
    let renames = lines.iter().filter(|line| line.name() == "rename-command");
    let renames = renames.map(|line| line.directive.clone());
    renames.chain([Directive::set("databases", now.databases)]).collect()
}

/// Why the test server exited, if its `log` blames the data files. Other failures are ignored,
/// because they may not happen at the real start.
pub fn failed_load(
    log: &str,
    before: &StartedWith,
    now: &StartedWith,
    lines: &[Line],
) -> Option<Problem> {
    const PHRASES: [&str; 10] = [
        "configured to handle more than",
        "no matching module",
        "Unknown command '",
        "Error reading the append only file",
        "Unexpected end of file reading",
        "Bad file format reading",
        "Internal error in RDB",
        "Short read or OOM loading DB",
        "Error reading the RDB",
        "error loading the DB",
    ];
    let said = log.lines().find(|line| PHRASES.iter().any(|phrase| line.contains(phrase)))?;
    let said = said.split_once(" # ").map_or(said, |(_, words)| words);
    let said = said.split(". You can:").next().unwrap_or(said).trim_end_matches(". Exiting");
    let mut detail =
        format!("the server cannot load its data files: {}", without_secret_name(said));
    let gone: Vec<&str> = before.modules.difference(&now.modules).map(String::as_str).collect();
    if !gone.is_empty() {
        detail += &format!(" (the config no longer loads {})", gone.join(", "));
    }
    Some(if said.contains(PHRASES[0]) {
        let cure = "allow as many databases as before; no file was changed";
        Problem::new(Cause::DataNeedsConfig, detail + &place_of_databases(lines), cure)
    } else if said.contains(PHRASES[1]) {
        let cure = "load that module, through `modules_dirs` or `loadmodule`; no file was changed";
        Problem::new(Cause::DataNeedsConfig, detail, cure)
    } else {
        Problem::new(
            Cause::DataUnloadable,
            detail,
            format!("put back the image and the config, {OR_EMPTY}"),
        )
    })
}

/// An unknown command may be the secret name from a `rename-command`. A module's has a dot.
fn without_secret_name(said: &str) -> String {
    match said.split_once('\'').and_then(|(start, rest)| Some((start, rest.rsplit_once('\'')?))) {
        Some((start, (name, end)))
            if start.ends_with("Unknown command ") && !name.contains('.') =>
        {
            format!("{start}(a renamed or disabled one){end}")
        }
        _ => said.into(),
    }
}

const OR_EMPTY: &str =
    "restore a backup, or start empty with `redis-agent promote --accept-data-loss`";

pub fn failed_rewrite(rewrite: &Rewrite, why: &str) -> Problem {
    Problem::new(
        Cause::DataUnloadable,
        format!("{}; the agent could not rewrite the AOF: {why}", rewrite.because),
        format!("make room on the volume, undo that change to the config, {OR_EMPTY}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conf::syntax;

    fn config(text: &str) -> (Vec<Line>, StartedWith) {
        let text = text.replace(';', "\n").replace("rename", "rename-command");
        let numbered = syntax::parse(text.as_bytes()).unwrap().into_iter();
        let lines: Vec<_> = numbered.map(|(at, it)| Line::new(format!("file:{at}"), it)).collect();
        let started = started_with(&lines, &Layout::from_config(|_| None), Topology::Standalone);
        (lines, started)
    }

    #[test]
    fn an_aof_is_rewritten_under_the_names_and_databases_that_it_uses() {
        for (before, now, command, highest_database, expected) in [
            ("", "rename FLUSHDB ''", "set", 0, None),
            ("", "rename FLUSHDB ''", "flushdb", 0, Some("databases 16")),
            ("rename FLUSHDB X", "rename flushdb x", "x", 0, None),
            ("", "rename FLUSHDB X", "x", 0, None),
            ("rename FLUSHDB X", "", "x", 0, Some("rename flushdb x;databases 16")),
            ("rename FLUSHDB X", "rename FLUSHDB Y", "x", 0, Some("rename flushdb x;databases 16")),
            ("", "rename FLUSHDB ''; rename FLUSHALL FLUSHDB", "flushdb", 0, None),
            ("", "databases 4", "set", 3, None),
            ("databases 32", "databases 4", "set", 4, Some("databases 32")),
        ] {
            let ((_, old), (lines, new)) = (config(before), config(now));
            let aof =
                Stored { commands: [command.into()].into(), highest_database, ..Stored::default() };
            let planned = rewrite(&aof, &old, &new, &lines).map(|it| syntax::text(&it.lines));
            let planned = planned.map(|it| it.trim().replace('\n', ";").replace("-command", ""));
            assert_eq!(planned.as_deref(), expected, "{before} to {now}, with {command}");
        }
    }

    #[test]
    fn a_failed_load_names_a_modules_command_and_no_renamed_one() {
        let (lines, now) = config("");
        for (name, is_shown) in [("json.set", true), ("s3cr3t", false)] {
            let log = format!("1:M # Unknown command '{name}' reading the append only file a.aof");
            let detail = failed_load(&log, &now, &now, &lines).unwrap().detail;
            assert!(detail.contains(name) == is_shown && detail.ends_with("a.aof"), "{detail}");
        }
    }

    #[test]
    fn a_server_that_ends_for_another_reason_does_not_hold_the_start() {
        let (lines, now) = config("hz 1;databases 4");
        let explain = |log| failed_load(log, &now, &now, &lines);
        assert_eq!(explain("1:M # Module a.so initialization failed. Module not loaded"), None);
        let log = "1:M # FATAL: created with a server configured to handle more than 4 databases";
        let problem = explain(log).unwrap();
        assert!(
            problem.cause == Cause::DataNeedsConfig
                && problem.detail.ends_with("(file:2: `databases`)")
        );
    }
}
