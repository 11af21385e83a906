//! Whether one server can take in what another holds.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::data_files::RdbFormat;
use crate::model::info::part;
use crate::model::state::slot_moves::databases_in_use;
use crate::model::{Cause, Info, Problem, ServerVersion};

/// Parts of the server that some releases list as modules, whether or not anyone uses them.
const BUILT_IN: [&str; 2] = ["lua", "vectorset"];
/// For the receiver's buffers and tables, beside an eighth of the keys' own size.
const SLACK: u64 = 128 << 10;

/// A digest of each function library's code, by name.
pub type Libraries = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub name: String,
    pub version: Option<ServerVersion>,
    pub modules: BTreeSet<String>,
    /// `None` if it has no keys.
    pub last_database_in_use: Option<u32>,
    pub databases: u32,
    /// Valkey's `rdb-version-check relaxed`.
    pub tries_any_format: bool,
}

impl Profile {
    /// Uses the defaults for the two settings that only Valkey can change.
    pub fn new(name: String, info: &Info) -> Self {
        let modules = info.fields().filter(|(field, _)| *field == "module");
        let modules = modules.filter_map(|(_, module)| part(module, "name"));
        Self {
            name,
            version: info.version(),
            modules: modules.map(str::to_lowercase).collect(),
            last_database_in_use: databases_in_use(info).max(),
            databases: 1,
            tries_any_format: false,
        }
    }
}

/// `receiver` may be a replica, which would drop what it cannot take and say nothing.
pub fn mismatch(giver: &Profile, receiver: &Profile) -> Option<Problem> {
    let (from, to) = (&giver.name, &receiver.name);
    let mut lacking = giver.modules.difference(&receiver.modules);
    if let Some(module) = lacking.find(|module| !BUILT_IN.contains(&module.as_str())) {
        return Some(Problem::new(
            Cause::LacksModule,
            format!("{from} has the module {module:?}, and {to} does not"),
            "load it in the shard that receives, or unload it where nothing uses it",
        ));
    }
    let last_database = giver.last_database_in_use?;
    if let Some((writer, reader)) = giver.version.zip(receiver.version) {
        let format = RdbFormat::written_by(writer);
        if !format.is_readable_by(reader, Some(writer)) && !receiver.tries_any_format {
            return Some(Problem::new(
                Cause::RdbFormat,
                format!(
                    "{from} runs {writer}, whose keys are in {format}, and {to} runs {reader}, which cannot read that"
                ),
                format!("run {} in the shard that receives", format.readers()),
            ));
        }
    }
    (last_database >= receiver.databases).then(|| {
        Problem::new(
            Cause::LacksDatabase,
            format!("{from} has keys in database {last_database}, which {to} does not have"),
            format!(
                "set `cluster-databases` to at least {} in the shard that receives",
                last_database + 1
            ),
        )
    })
}

/// The libraries to copy. One that differs is left alone, as either side may be the newer.
pub fn missing_libraries(
    (from, giver): (&str, &Libraries),
    (to, receiver): (&str, &Libraries),
) -> Result<Vec<String>, Problem> {
    let differs = |name: &&String| receiver.get(*name).is_some_and(|code| *code != giver[*name]);
    match giver.keys().find(differs) {
        Some(name) => Err(Problem::new(
            Cause::FunctionsDiffer,
            format!("{from} and {to} have different code in the function library {name:?}"),
            "load the right code on every primary, with FUNCTION LOAD REPLACE",
        )),
        None => Ok(giver.keys().filter(|name| !receiver.contains_key(*name)).cloned().collect()),
    }
}

/// What a server can take in before it evicts or refuses, by its `INFO memory`. `None` is no limit.
pub fn room(memory: &Info) -> Option<u64> {
    let bytes = |name| memory.number::<u64>(name).unwrap_or(0);
    let used = bytes("used_memory").saturating_sub(bytes("mem_not_counted_for_evict"));
    Some(bytes("maxmemory")).filter(|limit| *limit > 0).map(|limit| limit.saturating_sub(used))
}

pub fn lacks_room(name: &str, memory: &Info, bytes: u64) -> Option<Problem> {
    let (room, needed) = (room(memory)?, bytes.saturating_add(bytes / 8).saturating_add(SLACK));
    (bytes > 0 && needed > room).then(|| too_full(name, needed, room))
}

pub(super) fn too_full(name: &str, incoming: u64, room: u64) -> Problem {
    Problem::new(
        Cause::LacksMemory,
        format!(
            "{name} would receive about {} KiB, and has {} KiB left under its `maxmemory`",
            incoming >> 10,
            room >> 10
        ),
        "raise the memory of the shard that receives, or delete data first",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(version: &str, info: &str) -> Profile {
        let info = Info::parse(info.replace(' ', "\r\n"));
        Profile { version: version.parse().ok(), ..Profile::new("it".into(), &info) }
    }

    fn cause(giver: &Profile, receiver: &Profile) -> String {
        mismatch(giver, receiver).map(|problem| problem.cause.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_receiver_must_read_the_format_and_have_the_modules_and_databases() {
        let json = "db0:keys=1 module:name=ReJSON,ver=2 module:name=vectorset,ver=1";
        for (from, holds, to, has, expected) in [
            ("redis-7.4", "db0:keys=1", "redis-8.8", "", ""),
            ("redis-8.2", "db0:keys=1", "redis-7.4", "", ""),
            ("redis-7.2", "db0:keys=1", "valkey-9.1", "", ""),
            ("valkey-8.1", "db0:keys=1", "redis-7.2", "", ""),
            ("valkey-9.1", "db0:keys=1 module:name=lua,ver=1", "valkey-9.0", "", ""),
            ("redis-8.8", "", "redis-7.4", "", ""),
            ("redis-8.8", "db0:keys=1", "redis-8.6", "", "rdb_format"),
            ("redis-7.4", "db0:keys=1", "valkey-9.1", "", "rdb_format"),
            ("valkey-9.0", "db0:keys=1", "valkey-8.1", "", "rdb_format"),
            ("redis-8.2", json, "redis-8.2", "module:name=bf,ver=1", "lacks_module"),
            ("redis-8.2", json, "redis-7.4", "module:name=ReJSON,ver=3", ""),
            ("valkey-9.1", "db0:keys=1 db1:keys=1", "valkey-9.1", "", "lacks_database"),
        ] {
            assert_eq!(cause(&profile(from, holds), &profile(to, has)), expected, "{from} to {to}");
        }
        let lenient = Profile { tries_any_format: true, databases: 2, ..profile("valkey-9.1", "") };
        assert_eq!(cause(&profile("redis-7.4", "db1:keys=1"), &lenient), "");
    }

    #[test]
    fn a_library_is_copied_where_it_is_missing_and_never_replaced() {
        let of = |pairs: &[(&str, &str)]| -> Libraries {
            pairs.iter().map(|(name, code)| (name.to_string(), code.to_string())).collect()
        };
        let giver = of(&[("a", "1"), ("b", "1")]);
        let to = |pairs| {
            missing_libraries(("x", &giver), ("y", &of(pairs))).map_err(|it| it.cause.to_string())
        };
        assert_eq!(to(&[("a", "1"), ("c", "1")]), Ok(vec!["b".to_owned()]));
        assert_eq!(to(&[("b", "2")]), Err("functions_differ".into()));
    }

    #[test]
    fn room_is_what_counts_towards_maxmemory() {
        for (maxmemory, not_counted, bytes, lacks) in [
            (0, 0, 9 << 20, false),
            (8 << 20, 0, 3 << 20, false),
            (8 << 20, 0, 4 << 20, true),
            (8 << 20, 1 << 20, 4 << 20, false),
            (1 << 20, 0, 0, false),
        ] {
            let memory = Info::parse(format!(
                "used_memory:4194304\r\nmaxmemory:{maxmemory}\r\nmem_not_counted_for_evict:{not_counted}\r\n"
            ));
            assert_eq!(lacks_room("it", &memory, bytes).is_some(), lacks, "{maxmemory} {bytes}");
        }
    }
}
