//! Keeps, ignores or refuses each line of the user's config, so that none breaks a guarantee.
//!
//! A line is ignored (overruled) if the server is safer without it, and refused if the server would
//! be less secure without it. `launch`, reloads, `render` and `set` all use these rules.

use std::time::Duration;

use super::line::Line;
use super::{defaults, sentinel_rules, table, values};
use crate::model::{AuthClients, Settings, Topology};

/// Commands that the agent, Sentinel or the servers among themselves send by name.
const NEEDED_ALWAYS: &[&str] = &["acl", "auth", "client", "config", "info", "ping", "shutdown"];
#[rustfmt::skip]
const NEEDED_IN_A_GROUP: &[&str] = &[
    "asking", "cluster", "exec", "failover", "migrate", "multi", "psync", "publish", "replconf",
    "replicaof", "restore-asking", "role", "sentinel", "slaveof", "subscribe", "sync",
];
const NEEDED_IN_A_CLUSTER: &[&str] = &["dump"];
/// The agent sends these too, and a client that has them can neither read nor change a value.
const HARMLESS_ALWAYS: &[&str] = &["bgrewriteaof", "bgsave"];
const HARMLESS_IN_A_CLUSTER: &[&str] = &["memory", "pttl", "pubsub", "wait"];
/// The server itself writes these to the AOF and to replicas, such as `DEL` for an expired key. It
/// writes the original name, so after a `rename-command` they cannot be replayed.
#[rustfmt::skip]
const WRITTEN_BY_THE_SERVER: &[&str] = &[
    "del", "exec", "hdel", "hmset", "hpexpireat", "hset", "lmove", "lpop", "multi", "persist",
    "pexpireat", "rpop", "rpoplpush", "rpush", "sadd", "select", "set", "srem", "unlink", "xadd",
    "xclaim", "xgroup", "xsetid", "zadd", "zpopmax", "zpopmin",
];
const USUAL_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// Each text completes a sentence that starts with the directive's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    InForce,
    /// In force, with this warning.
    Noted(String),
    /// Left out, for this reason.
    Overruled(String),
    Refused(String),
}

pub fn ruling(settings: &Settings, line: &Line) -> Ruling {
    if let Some(why) = refusal(settings, line) {
        Ruling::Refused(why.into())
    } else if let Some(why) = harm(settings, line) {
        Ruling::Overruled(why.into())
    } else if line.name() == "sentinel" {
        sentinel_rules::ruling(settings, &line.directive.args)
    } else {
        note(settings, line).map_or(Ruling::InForce, |note| Ruling::Noted(note.into()))
    }
}

fn is_in_a_group(settings: &Settings) -> bool {
    matches!(settings.topology, Topology::Replication | Topology::Cluster)
}

fn renames(line: &Line, commands: &[&str]) -> bool {
    line.name() == "rename-command" && commands.iter().any(|command| line.first_arg_is(command))
}

/// Why a line can be neither kept nor ignored.
fn refusal(settings: &Settings, line: &Line) -> Option<&'static str> {
    let args = &line.directive.args;
    let open = settings.own_password().is_none();
    let has_users = settings.auth.acl_file.is_some() || settings.auth.acl_store.is_some();
    let is_set = !args.iter().all(Vec::is_empty);
    let alone = settings.topology == Topology::Standalone;
    let on_loopback = settings.network.bind.is_some_and(|ip| ip.is_loopback());
    Some(match line.name() {
        "requirepass" if open && is_set => {
            "would be ignored, and the server left open; put the password in `password_file`"
        }
        "user" if open && line.first_arg_is("default") => {
            "would be ignored for `default`, and the server left open; use `password_file`"
        }
        "aclfile" if is_set && !has_users => {
            "would be ignored, and its users lost; name the file in `acl_file`"
        }
        "protected-mode" if open && !alone && !on_loopback && line.first_arg_is("yes") => {
            "shuts out the other members, as there is no password; \
             set `password_file`, or remove the line"
        }
        "tls-port" if settings.tls.is_none() && !line.first_arg_is("0") => {
            "would be ignored, and the server would use plaintext; set `tls_dir`"
        }
        "tls-protocols" if settings.tls.is_some() && is_set && !has_recent_tls(args) => {
            "leaves the agent no way to reach the server; add TLSv1.2 or TLSv1.3"
        }
        "cluster-enabled" if alone && line.first_arg_is("yes") => {
            "would be ignored, and this cluster node would run standalone; set `topology`"
        }
        name if name.starts_with("cluster-announce-client-")
            && settings.topology == Topology::Cluster
            && is_set
            && !line.first_arg_is("0") =>
        {
            "changes the addresses by which the agents know the nodes; \
             give the clients' address in the `announce` setting"
        }
        "dbfilename" | "appendfilename" | "appenddirname" if is_reserved(settings, args) => {
            "takes a name that the agent or the server uses for other files; choose another"
        }
        "sentinel" if settings.topology != Topology::Sentinel => {
            "belongs in a Sentinel's `redis_config`, and would stop this server from starting"
        }
        _ if hides_a_needed_command(settings, line) => {
            "hides a command that the agent or its peers send; deny it to users by ACL instead"
        }
        _ if args.is_empty() && table::is_known(line.name()) => "has no value",
        _ => return None,
    })
}

fn hides_a_needed_command(settings: &Settings, line: &Line) -> bool {
    // If `FUNCTION` is disabled rather than renamed, there are no functions to copy to a new shard.
    let has_a_new_name = line.directive.args.get(1).is_some_and(|name| !name.is_empty());
    let stops_slot_moves =
        renames(line, NEEDED_IN_A_CLUSTER) || (renames(line, &["function"]) && has_a_new_name);
    renames(line, NEEDED_ALWAYS)
        || (settings.topology != Topology::Standalone && renames(line, NEEDED_IN_A_GROUP))
        || (settings.topology == Topology::Cluster && stops_slot_moves)
}

fn has_recent_tls(args: &[Vec<u8>]) -> bool {
    let text = String::from_utf8_lossy(&args.concat()).to_ascii_lowercase();
    text.contains("tlsv1.2") || text.contains("tlsv1.3")
}

fn is_reserved(settings: &Settings, args: &[Vec<u8>]) -> bool {
    let name = String::from_utf8_lossy(&args.concat()).into_owned();
    let is_temporary = name.strip_prefix("temp-").is_some_and(|rest| {
        rest.starts_with(|first: char| first.is_ascii_digit()) || rest.starts_with("rewriteaof-")
    });
    let path = settings.data_dir.join(&name);
    is_temporary
        || name == "set-aside"
        || name == "temp-redis-agent-restore"
        || (name.starts_with("redis-agent") && (name.contains(".json") || name.ends_with(".acl")))
        || settings.auth.acl_store.as_ref() == Some(&path)
        || (settings.topology == Topology::Cluster && path == settings.server.cluster_config_file)
}

/// What the line would break.
fn harm(settings: &Settings, line: &Line) -> Option<&'static str> {
    let words = values::words(&line.directive);
    let has = |word: &str| words.iter().any(|given| given.eq_ignore_ascii_case(word.as_bytes()));
    let (in_a_group, in_a_cluster) =
        (is_in_a_group(settings), settings.topology == Topology::Cluster);
    let outlasts_a_drain = || {
        let most = USUAL_SHUTDOWN_TIMEOUT.max(settings.agent.drain_timeout / 2).as_secs();
        words.first().and_then(|word| values::size(word)).is_some_and(|seconds| seconds > most)
    };
    Some(match table::identity(line.name()).as_str() {
        "replica-read-only" if in_a_group && has("no") => {
            "a primary that has handed over would go on acknowledging writes, and lose them"
        }
        "replica-ignore-maxmemory" if in_a_group && has("no") => {
            "a replica would drop keys that its primary holds, and could then be promoted"
        }
        "replica-announced" if !settings.group.sentinels.is_empty() && has("no") => {
            "the Sentinels could elect a replica that the agents do not see; \
             `replica-priority 0` keeps one from being elected"
        }
        "cluster-allow-replica-migration"
            if in_a_cluster && settings.group.auto_join && has("yes") =>
        {
            "a replica would leave the shard that `peers` gives it"
        }
        "shutdown-on-sigterm" if has("nosave") || has("force") => {
            "a planned stop would end without saving the latest writes; \
             `save \"\"` turns snapshots off"
        }
        "shutdown-on-sigterm" if in_a_group && has("now") => {
            "a planned stop would not wait for the replicas"
        }
        "shutdown-timeout" if in_a_group && outlasts_a_drain() => {
            "a server that waits for over half of `drain_timeout` can be killed before it saves"
        }
        _ if renames(line, HARMLESS_ALWAYS)
            || (in_a_cluster && renames(line, HARMLESS_IN_A_CLUSTER)) =>
        {
            "the agent sends that command; deny it to users by ACL instead"
        }
        _ => return None,
    })
}

fn note(settings: &Settings, line: &Line) -> Option<&'static str> {
    let is_closed = line.name() == "protected-mode" && line.first_arg_is("yes");
    (is_closed && settings.own_password().is_none())
        .then_some("admits only clients on loopback, as there is no password")
}

/// The faults of lines that are harmful only together. `lines` include the defaults.
pub fn conflicts(settings: &Settings, lines: &[Line]) -> Vec<String> {
    let aof = last(lines, "appendonly").is_some_and(|line| line.first_arg_is("yes"));
    let replayed = |line: &&Line| renames(line, WRITTEN_BY_THE_SERVER);
    let hidden = lines.iter().filter(|_| aof || is_in_a_group(settings)).filter(replayed);
    let fault = "hides a command that the server itself writes to the AOF and to replicas; \
                 deny it to users by ACL instead";
    hidden.map(|line| line.remark(fault)).collect()
}

/// Warns where one of the agent's defaults defeats the clear intent of a user's line.
pub fn reversals(settings: &Settings, lines: &[Line]) -> Vec<String> {
    let is_default = |name| last(lines, name).is_some_and(|line| line.origin == defaults::ORIGIN);
    let no_snapshots = last(lines, "save").filter(|line| values::words(&line.directive).is_empty());
    let no_snapshots = no_snapshots.filter(|_| is_default("appendonly")).map(|line| {
        line.remark(
            "turns off only snapshots, as the agent's default is `appendonly yes`; \
             add `appendonly no` to keep nothing on disk, or `appendonly yes`",
        )
    });
    let barrier = last(lines, "cluster-migration-barrier").filter(|_| {
        settings.topology == Topology::Cluster && is_default("cluster-allow-replica-migration")
    });
    let barrier = barrier.map(|line| {
        line.remark("has no effect, as the agent's default is `cluster-allow-replica-migration no`")
    });
    no_snapshots.into_iter().chain(barrier).collect()
}

/// Says how the server is left exposed when a line that would have protected it is ignored.
pub fn left_open(settings: &Settings, line: &Line) -> Option<&'static str> {
    let everywhere = settings.network.bind.is_none_or(|ip| ip.is_unspecified());
    let asks_for_none =
        settings.tls.as_ref().is_some_and(|tls| tls.auth_clients != AuthClients::Yes);
    match line.name() {
        "bind" if everywhere && settings.own_password().is_none() => {
            Some("the server listens on all addresses, with no password")
        }
        "tls-auth-clients" if asks_for_none && line.first_arg_is("yes") => {
            Some("clients get in without a certificate")
        }
        _ => None,
    }
}

fn last<'a>(lines: &'a [Line], name: &str) -> Option<&'a Line> {
    lines.iter().rfind(|line| line.name() == name)
}
