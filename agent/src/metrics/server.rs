//! The `redis_*` families, which dashboards and alerts written for redis_exporter read.

use std::collections::BTreeMap;

use super::Scrape;
use super::families::Families;
use super::fields::{self, Field};
use crate::model::info::part;
use crate::model::{Info, Role};

/// Scripts can invent error codes without end, and servers before 7.2 keep every one.
const MAX_SERIES: usize = 1024;
/// redis_exporter reports 0 for each of the default databases that is empty.
const DEFAULT_DATABASES: [&str; 16] = [
    "db0", "db1", "db2", "db3", "db4", "db5", "db6", "db7", "db8", "db9", "db10", "db11", "db12",
    "db13", "db14", "db15",
];
const INSTANCE_LABELS: [&str; 10] = [
    "master_replid",
    "maxmemory_policy",
    "os",
    "process_id",
    "redis_build_id",
    "redis_version",
    "role",
    "run_id",
    "tcp_port",
    "valkey_version",
];
const MICROSECONDS: f64 = 1e6;

pub fn write(out: &mut Families, scrape: &Scrape) {
    out.flag("redis_up", "1 if the server answered this scrape.", scrape.info.is_some());
    let Some(info) = scrape.info else { return };
    instance(out, info);
    plain_fields(out, info, fields::INFO);
    out.number("redis_config_maxclients", "The maxclients setting.", info.number("maxclients"));
    out.number("redis_config_maxmemory", "The maxmemory setting.", info.number("maxmemory"));
    let fork = info.number::<f64>("latest_fork_usec").map(|usec| usec / MICROSECONDS);
    out.number("redis_latest_fork_seconds", "How long the latest fork stopped the server.", fork);
    commands(out, info);
    if info.role() == Some(Role::Sentinel) {
        monitored_groups(out, info);
    } else {
        databases(out, info);
        replicas(out, info);
        primary_link(out, info);
    }
    if let Some(cluster_info) = scrape.cluster_info {
        plain_fields(out, cluster_info, fields::CLUSTER_INFO);
    }
}

fn plain_fields(out: &mut Families, info: &Info, fields: &[Field]) {
    for (field, name, help) in fields {
        out.number(name, help, info.get(field).and_then(value_of));
    }
}

fn instance(out: &mut Families, info: &Info) {
    let known = INSTANCE_LABELS.into_iter().filter_map(|name| Some((name, info.get(name)?)));
    let labels: Vec<_> = known.chain(info.mode().map(|mode| ("redis_mode", mode))).collect();
    out.add("redis_instance_info", "Always 1; the labels describe the server.", [(labels, 1.0)]);
}

fn commands(out: &mut Families, info: &Info) {
    let commands = prefixed(info, "cmdstat_");
    for (key, divisor, name, help) in [
        ("calls", 1.0, "redis_commands_total", "Calls of a command."),
        ("usec", MICROSECONDS, "redis_commands_duration_seconds_total", "Time spent in a command."),
        (
            "rejected_calls",
            1.0,
            "redis_commands_rejected_calls_total",
            "Calls refused before running.",
        ),
        ("failed_calls", 1.0, "redis_commands_failed_calls_total", "Calls that ended in an error."),
    ] {
        out.add(name, help, by_label("cmd", &commands, key, divisor));
    }
    let errors = prefixed(info, "errorstat_");
    out.add("redis_errors_total", "Error replies by code.", by_label("err", &errors, "count", 1.0));
}

fn databases(out: &mut Families, info: &Info) {
    let mut databases: BTreeMap<_, _> = numbered(info, "db").collect();
    let with_ttl = by_label("db", &databases, "avg_ttl", 1e3);
    out.add("redis_db_avg_ttl_seconds", "Estimated mean TTL of the keys that expire.", with_ttl);
    let count = if info.is("cluster_enabled", "1") { 1 } else { DEFAULT_DATABASES.len() };
    for name in DEFAULT_DATABASES.into_iter().take(count) {
        databases.entry(name).or_insert("keys=0,expires=0");
    }
    out.add("redis_db_keys", "Keys in a database.", by_label("db", &databases, "keys", 1.0));
    let expiring = by_label("db", &databases, "expires", 1.0);
    out.add("redis_db_keys_expiring", "Keys with a TTL.", expiring);
}

fn replicas(out: &mut Families, info: &Info) {
    let labels = [("slave_ip", "ip"), ("slave_port", "port"), ("slave_state", "state")];
    let replicas = labelled(info, "slave", labels);
    for (key, name, help) in [
        ("lag", "redis_connected_slave_lag_seconds", "Time since a replica last acknowledged."),
        ("offset", "redis_connected_slave_offset_bytes", "What a replica has acknowledged."),
    ] {
        let series = |(labels, line): (_, &&str)| Some((labels, number_in(line, key)?));
        out.add(name, help, replicas.iter().filter_map(series));
    }
}

fn primary_link(out: &mut Families, info: &Info) {
    let (Some(host), Some(port)) = (info.get("master_host"), info.get("master_port")) else {
        return;
    };
    let labels = [("master_host", host), ("master_port", port)];
    for (field, name, help) in [
        ("master_link_status", "redis_master_link_up", "1 while the link to the primary is up."),
        ("master_last_io_seconds_ago", "redis_master_last_io_seconds_ago", "Silence on the link."),
        ("master_sync_in_progress", "redis_master_sync_in_progress", "1 during a full sync."),
        ("slave_repl_offset", "redis_slave_repl_offset", "Bytes of the stream applied."),
    ] {
        out.add(name, help, info.get(field).and_then(value_of).map(|value| (labels, value)));
    }
}

fn monitored_groups(out: &mut Families, info: &Info) {
    let groups = labelled(info, "master", [("master_address", "address"), ("master_name", "name")]);
    let states = groups.iter().filter_map(|([address, name], line)| {
        let status = part(line, "status")?;
        Some(([*address, *name, ("master_status", status)], f64::from(status == "ok")))
    });
    out.add("redis_sentinel_master_status", "1 while the primary is not taken for down.", states);
    for (key, name, help) in [
        ("slaves", "redis_sentinel_master_slaves", "Replicas known in a group."),
        ("sentinels", "redis_sentinel_master_sentinels", "Sentinels known in a group."),
    ] {
        let series =
            groups.iter().filter_map(|(labels, line)| Some((labels, number_in(line, key)?)));
        out.add(name, help, series);
    }
}

/// The lines whose name starts with `prefix`, by the rest of their name.
fn prefixed<'a>(info: &'a Info, prefix: &str) -> BTreeMap<&'a str, &'a str> {
    let lines = info.fields().filter_map(|(name, line)| Some((name.strip_prefix(prefix)?, line)));
    lines.take(MAX_SERIES).collect()
}

/// The lines `prefix0`, `prefix1` and so on.
fn numbered<'a>(info: &'a Info, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_numbered = move |(name, _): &(&str, &str)| {
        name.strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok())
    };
    info.fields().filter(is_numbered).take(MAX_SERIES)
}

/// The numbered lines, keyed by labels taken from their parts. Replicas behind one address have the
/// same labels, and Prometheus refuses a duplicate series, so only the last is kept.
fn labelled<'a, const N: usize>(
    info: &'a Info,
    prefix: &str,
    keys: [(&'a str, &str); N],
) -> BTreeMap<[(&'a str, &'a str); N], &'a str> {
    let labels = |line| keys.map(|(label, key)| (label, part(line, key).unwrap_or_default()));
    numbered(info, prefix).map(|(_, line)| (labels(line), line)).collect()
}

/// One series for each line, holding the part `key` of that line.
fn by_label<'a>(
    label: &'a str,
    lines: &BTreeMap<&'a str, &str>,
    key: &str,
    divisor: f64,
) -> impl Iterator<Item = ([(&'a str, &'a str); 1], f64)> {
    lines
        .iter()
        .filter_map(move |(name, line)| Some(([(label, *name)], number_in(line, key)? / divisor)))
}

fn number_in(line: &str, key: &str) -> Option<f64> {
    value_of(part(line, key)?)
}

fn value_of(text: &str) -> Option<f64> {
    match text {
        "ok" | "up" => Some(1.0),
        "err" | "fail" | "down" => Some(0.0),
        number => number.parse().ok().filter(|number: &f64| number.is_finite()),
    }
}
