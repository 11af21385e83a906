//! Builds `Settings` from the raw values. A bad value is recorded and replaced by its default.

use std::path::Path;
use std::time::Duration;

use super::machine::Machine;
use super::mistake::Source;
use super::raw::RawSettings;
use super::{backup, group, network, security};
use crate::conf::{owned, syntax};
use crate::model::sentinel::QUORUM_HOLD;
use crate::model::{
    AgentSettings, Member, RunAs, SentinelSettings, ServerSettings, Settings, Topology,
};

/// The size of `sun_path`, less its final NUL.
const MAX_SOCKET_PATH: usize = 107;
const SHORTEST: Duration = Duration::from_millis(100);

/// `last_good` looks in a `run_dir` for the settings that were in force before.
pub fn settings(
    raw: &mut RawSettings,
    machine: &Machine,
    last_good: impl FnOnce(&Path) -> Option<Settings>,
) -> Settings {
    use Topology::{Cluster, Replication, Sentinel, Standalone};
    let topologies = [Standalone, Replication, Cluster, Sentinel].map(|one| (one.as_str(), one));
    let mut settings =
        Settings::defaults(raw.choice("topology", &topologies).unwrap_or(Standalone));
    settings.data_dir = raw.path("data_dir").unwrap_or(settings.data_dir);
    settings.run_dir = raw.path("run_dir").unwrap_or(settings.run_dir);
    if settings.run_dir.join(owned::SOCKET).as_os_str().len() > MAX_SOCKET_PATH {
        raw.fault("run_dir", "is too long to hold a unix socket; keep it to 95 bytes");
    }
    settings.server = server(raw, &settings);
    settings.tls = security::read_tls(raw);
    settings.auth = security::read_auth(raw, &settings);
    network::read_listeners(raw, &mut settings.network);
    let before = last_good(&settings.run_dir).filter(|before| before.topology == settings.topology);
    let me_before = before.as_ref().and_then(|before| before.group.me.clone());
    settings.group = group::read(raw, &settings, machine, me_before);
    settings.network = match before {
        // A pod that is scaled in loses its entry in `announce_map` too.
        Some(before) if is_unlisted(&settings) => before.network,
        _ => network::read(raw, &settings, machine),
    };
    settings.sentinel = sentinel(raw, &settings);
    settings.agent = agent(raw, settings.agent);
    backup::read(raw, &mut settings);
    settings
}

fn is_unlisted(settings: &Settings) -> bool {
    let group = &settings.group;
    let listed = |me: &Member| group.peers.contains(me) || group.sentinels.contains(me);
    group.me.as_ref().is_some_and(|me| !listed(me))
}

fn server(raw: &mut RawSettings, settings: &Settings) -> ServerSettings {
    let usual = &settings.server;
    let binary = raw.text("server");
    let dirs = raw.list("modules_dirs");
    let dirs = dirs.iter().filter(|dir| !dir.eq_ignore_ascii_case("none"));
    let dirs = dirs.map(|dir| raw.absolute("modules_dirs", dir)).collect();
    let defaults = raw.list("redis_defaults");
    for (number, line) in (1..).zip(&defaults) {
        if let Err(bad) = syntax::directive(line.as_bytes()) {
            raw.fault("redis_defaults", format!("entry {number}: {bad}"));
        }
    }
    let entries = raw.list("module_args");
    let module_args = entries.iter().filter_map(|entry| {
        let entry =
            entry.split_once('=').filter(|(_, args)| syntax::split(args.as_bytes()).is_ok());
        if entry.is_none() {
            raw.fault("module_args", "an entry is not module=arguments, with its quotes closed");
        }
        entry.map(|(module, args)| (module.trim().to_owned(), args.trim().to_owned()))
    });
    let module_args = module_args.collect();
    let nodes_file = raw.text("cluster_config_file");
    ServerSettings {
        binary: binary.map(|text| {
            if text.contains('/') { raw.absolute("server", &text) } else { text.into() }
        }),
        redis_config: raw.path("redis_config"),
        maxmemory_percent: (raw.number("maxmemory_percent", 0, 100))
            .map_or(usual.maxmemory_percent, |percent| percent as u8),
        modules_dirs: if raw.has("modules_dirs") { dirs } else { usual.modules_dirs.clone() },
        cluster_config_file: settings.data_dir.join(nodes_file.as_deref().unwrap_or("nodes.conf")),
        defaults,
        module_args,
        run_as: raw.parsed("run_as", run_as).unwrap_or(RunAs::Auto),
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

fn sentinel(raw: &mut RawSettings, settings: &Settings) -> SentinelSettings {
    let usual = &settings.sentinel;
    let quorum = raw.number("sentinel_quorum", 1, QUORUM_HOLD - 1);
    let count = settings.group.sentinels.len();
    if count > 0 && quorum.is_some_and(|quorum| usize::from(quorum) > count) {
        raw.fault("sentinel_quorum", format!("{count} Sentinels can never reach it; lower it"));
    }
    let is_given = |key| !matches!(raw.source(key), Source::Default | Source::Profile(_));
    SentinelSettings {
        quorum,
        down_after_given: is_given("sentinel_down_after"),
        failover_timeout_given: is_given("sentinel_failover_timeout"),
        down_after: raw.duration("sentinel_down_after", SHORTEST).unwrap_or(usual.down_after),
        failover_timeout: (raw.duration("sentinel_failover_timeout", SHORTEST))
            .unwrap_or(usual.failover_timeout),
    }
}

fn agent(raw: &mut RawSettings, usual: AgentSettings) -> AgentSettings {
    AgentSettings {
        live_timeout: raw.duration("live_timeout", SHORTEST).unwrap_or(usual.live_timeout),
        drain_timeout: raw.duration("drain_timeout", SHORTEST).unwrap_or(usual.drain_timeout),
        role_label: raw.word("role_label", "-_./"),
        kube_account_dir: raw.path("kube_account_dir"),
        primary_service: raw.parsed("primary_service", str::parse),
        pod_lookup: raw.switch("pod_lookup").unwrap_or(false),
        replica_word: raw.word("replica_word", "-_").unwrap_or(usual.replica_word),
        log_json: raw.choice("log_format", &[("text", false), ("json", true)]).unwrap_or(false),
        log_debug: raw.choice("log_level", &[("info", false), ("debug", true)]).unwrap_or(false),
    }
}
