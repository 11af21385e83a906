//! From the given values to what is wanted. A bad value is recorded, and its default stands in.

use std::path::Path;
use std::time::Duration;

use super::given::Given;
use super::machine::Machine;
use super::mistake::Source;
use super::{group, network, security};
use crate::conf::{owned, syntax};
use crate::model::sentinel::QUORUM_HOLD;
use crate::model::wanted::{
    AgentSettings, Member, RunAs, SentinelSettings, ServerSettings, Topology, Wanted,
};

/// The size of `sun_path`, less its final NUL.
const MAX_SOCKET_PATH: usize = 107;
const SHORTEST: Duration = Duration::from_millis(100);

/// `last_good` looks in a `run_dir` for the settings that were in force before.
pub fn wanted(
    given: &mut Given,
    machine: &Machine,
    last_good: impl FnOnce(&Path) -> Option<Wanted>,
) -> Wanted {
    use Topology::{Cluster, Replication, Sentinel, Standalone};
    let topologies = [Standalone, Replication, Cluster, Sentinel].map(|one| (one.as_str(), one));
    let mut wanted = Wanted::defaults(given.choice("topology", &topologies).unwrap_or(Standalone));
    wanted.data_dir = given.path("data_dir").unwrap_or(wanted.data_dir);
    wanted.run_dir = given.path("run_dir").unwrap_or(wanted.run_dir);
    if wanted.run_dir.join(owned::SOCKET).as_os_str().len() > MAX_SOCKET_PATH {
        given.fault("run_dir", "is too long to hold a unix socket; keep it to 95 bytes");
    }
    wanted.server = server(given, &wanted);
    wanted.tls = security::read_tls(given);
    wanted.auth = security::read_auth(given, &wanted);
    network::read_listeners(given, &mut wanted.network);
    let before = last_good(&wanted.run_dir).filter(|before| before.topology == wanted.topology);
    let me_before = before.as_ref().and_then(|before| before.group.me.clone());
    wanted.group = group::read(given, &wanted, machine, me_before);
    wanted.network = match before {
        // A pod that is scaled in loses its entry in `announce_map` too.
        Some(before) if is_unlisted(&wanted) => before.network,
        _ => network::read(given, &wanted, machine),
    };
    wanted.sentinel = sentinel(given, &wanted);
    wanted.agent = agent(given, wanted.agent);
    wanted
}

fn is_unlisted(wanted: &Wanted) -> bool {
    let group = &wanted.group;
    let listed = |me: &Member| group.peers.contains(me) || group.sentinels.contains(me);
    group.me.as_ref().is_some_and(|me| !listed(me))
}

fn server(given: &mut Given, wanted: &Wanted) -> ServerSettings {
    let usual = &wanted.server;
    let binary = given.text("server");
    let dirs = given.list("modules_dirs");
    let dirs = dirs.iter().filter(|dir| !dir.eq_ignore_ascii_case("none"));
    let dirs = dirs.map(|dir| given.absolute("modules_dirs", dir)).collect();
    let defaults = given.list("redis_defaults");
    for (number, line) in (1..).zip(&defaults) {
        if let Err(bad) = syntax::directive(line.as_bytes()) {
            given.fault("redis_defaults", format!("entry {number}: {bad}"));
        }
    }
    let entries = given.list("module_args");
    let module_args = entries.iter().filter_map(|entry| {
        let entry =
            entry.split_once('=').filter(|(_, args)| syntax::split(args.as_bytes()).is_ok());
        if entry.is_none() {
            given.fault("module_args", "an entry is not module=arguments, with its quotes closed");
        }
        entry.map(|(module, args)| (module.trim().to_owned(), args.trim().to_owned()))
    });
    let module_args = module_args.collect();
    let nodes_file = given.text("cluster_config_file");
    ServerSettings {
        binary: binary.map(|text| {
            if text.contains('/') { given.absolute("server", &text) } else { text.into() }
        }),
        redis_config: given.path("redis_config"),
        maxmemory_percent: (given.number("maxmemory_percent", 0, 100))
            .map_or(usual.maxmemory_percent, |percent| percent as u8),
        modules_dirs: if given.has("modules_dirs") { dirs } else { usual.modules_dirs.clone() },
        cluster_config_file: wanted.data_dir.join(nodes_file.as_deref().unwrap_or("nodes.conf")),
        defaults,
        module_args,
        run_as: given.parsed("run_as", run_as).unwrap_or(RunAs::Auto),
    }
}

fn run_as(text: &str) -> Result<RunAs, String> {
    let (user, group) = text.split_once(':').unwrap_or((text, text));
    match (user.parse(), group.parse()) {
        (Ok(user), Ok(group)) => Ok(RunAs::Ids { user, group }),
        _ if text.eq_ignore_ascii_case("auto") => Ok(RunAs::Auto),
        _ if text == "root" => Ok(RunAs::Ids { user: 0, group: 0 }),
        _ if syntax::is_name(text) => Ok(RunAs::Name(text.to_owned())),
        _ => Err(format!("{text:?} is not `auto`, a user's name or uid:gid")),
    }
}

fn sentinel(given: &mut Given, wanted: &Wanted) -> SentinelSettings {
    let usual = &wanted.sentinel;
    let quorum = given.number("sentinel_quorum", 1, QUORUM_HOLD - 1);
    let count = wanted.group.sentinels.len();
    if count > 0 && quorum.is_some_and(|quorum| usize::from(quorum) > count) {
        given.fault("sentinel_quorum", format!("{count} Sentinels can never reach it; lower it"));
    }
    let is_given = |key| !matches!(given.source(key), Source::Default | Source::Profile(_));
    SentinelSettings {
        quorum,
        down_after_given: is_given("sentinel_down_after"),
        failover_timeout_given: is_given("sentinel_failover_timeout"),
        down_after: given.duration("sentinel_down_after", SHORTEST).unwrap_or(usual.down_after),
        failover_timeout: (given.duration("sentinel_failover_timeout", SHORTEST))
            .unwrap_or(usual.failover_timeout),
    }
}

fn agent(given: &mut Given, usual: AgentSettings) -> AgentSettings {
    AgentSettings {
        live_timeout: given.duration("live_timeout", SHORTEST).unwrap_or(usual.live_timeout),
        drain_timeout: given.duration("drain_timeout", SHORTEST).unwrap_or(usual.drain_timeout),
        role_label: given.word("role_label", "-_./"),
        replica_word: given.word("replica_word", "-_").unwrap_or(usual.replica_word),
        log_json: given.choice("log_format", &[("text", false), ("json", true)]).unwrap_or(false),
        log_debug: given.choice("log_level", &[("info", false), ("debug", true)]).unwrap_or(false),
    }
}
