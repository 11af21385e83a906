use super::{merged, target};
use crate::conf::{defaults, syntax, table};
use crate::model::{SecretSource, Settings, Topology};

/// The lines that stay, then the warnings; or the faults.
pub(super) fn check(settings: &Settings, version: &str, text: &str) -> String {
    match merged(target(settings, version), text) {
        Ok(merged) => {
            let kept = merged.lines.iter().map(|line| syntax::line(&line.directive));
            kept.chain(merged.warnings).collect::<Vec<_>>().join("\n")
        }
        Err(faults) => format!("refused:\n{}", faults.0.join("\n")),
    }
}

fn with_password() -> Settings {
    let mut settings = Settings::defaults(Topology::Standalone);
    settings.auth.password = Some(SecretSource::File("/password".into()));
    settings
}

#[test]
fn the_user_overrides_defaults_and_loses_to_the_agent() {
    let text = "appendonly no\nport 1\nrequirepass x\nuser default on nopass\nuser app on\nslaveof a 1\nmaxmemory 2gb";
    insta::assert_snapshot!(check(&with_password(), "redis-7.2", text), @r#"
    appendonly no
    user app on
    maxmemory 2gb
    redis.conf:2: `port` is ignored: it is set by the `port` and `tls_dir` settings
    redis.conf:3: `requirepass` is ignored: it is set by the `password_file` setting
    redis.conf:4: `user` is ignored: it is set by the `password_file` setting, or by `acl_file` with `default_user_from_acl`
    redis.conf:6: `slaveof` is ignored: it is set by the `topology` and `peers` settings, or by `source` for a server outside the group
    redis.conf:7: `maxmemory` leaves no room under the container's limit of 1000000000 bytes, so the server can be killed before it evicts
    "#);
}

#[test]
fn what_a_version_lacks_is_dropped_and_a_typo_is_not() {
    let settings = with_password();
    let dropped = |version, text| merged(target(&settings, version), text).unwrap().dropped;
    assert_eq!(
        dropped("redis-6.2", "latency-tracking no\nenable-debug-command yes"),
        ["enable-debug-command", "latency-tracking"]
    );
    assert_eq!(dropped("redis-7.0", "latency-tracking no\ngopher-enabled no"), ["gopher-enabled"]);
    assert_eq!(dropped("redis-99", "lookahead 8\navailability-zone a"), ["availability-zone"]);
    let text = "hz 5\nmaxmemry 1gb\nenable-debug-command no\nzzz 1\nsave 60\nhz\nsearch-timeout 1\nhunter2";
    insta::assert_snapshot!(check(&settings, "redis-6.2", text), @r#"
    refused:
    redis.conf:2: `maxmemry` is not a directive; did you mean `maxmemory`?
    redis.conf:3: `enable-debug-command` is unknown to redis-6.2.0, which would run less guarded than the line asks; remove the line, or use a server that has it
    redis.conf:4: `zzz` is not a directive
    redis.conf:5: `save` takes pairs of seconds and changes
    redis.conf:6: `hz` has no value
    redis.conf:7: `search-timeout` belongs to no loaded module; check `loadmodule` and `modules_dirs`
    redis.conf:8: the line is not a directive
    "#);
}

#[test]
fn a_line_is_never_ignored_if_that_would_open_the_server() {
    let open = Settings::defaults(Topology::Standalone);
    for line in [
        "requirepass x",
        "user default on >x",
        "aclfile /a",
        "tls-port 6379",
        "cluster-enabled yes",
        "rename-command Config \"\"",
    ] {
        assert!(check(&open, "redis-7.2", line).starts_with("refused:\nredis.conf:1: "), "{line}");
    }
    for line in ["requirepass \"\"", "tls-port 0", "rename-command FLUSHALL \"\""] {
        assert!(!check(&open, "redis-7.2", line).starts_with("refused"), "{line}");
    }
}

#[test]
fn a_users_line_replaces_a_default_under_any_alias_and_does_not_add_to_it() {
    let mut settings = with_password();
    settings.server.maxmemory_percent = 0;
    settings.server.defaults = vec!["save 900 1".into(), "slave-priority 5".into(), "hz 20".into()];
    let kept = check(&settings, "redis-6.2", "save \"60 1 30 2\"\nreplica-priority 7");
    assert_eq!(kept, "appendonly yes\nhz 20\nsave 60 1\nsave 30 2\nreplica-priority 7");
}

#[test]
fn a_module_is_loaded_once() {
    let mut settings = with_password();
    settings.server.module_args = [("b".into(), "SIZE \"1 2\"".into())].into();
    let found = ["/image/a.so", "/image/b.so", "/other/b.so"]
        .map(|path| defaults::Module { path: path.into(), args: vec![b"USUAL".into()] });
    let lines = defaults::modules(&settings, &found, &super::lines("loadmodule /mine/a.so"));
    let lines: Vec<_> = lines.iter().map(|line| syntax::line(&line.directive)).collect();
    assert_eq!(lines, ["loadmodule /image/b.so SIZE \"1 2\""]);
}

#[test]
fn the_table_names_each_directive_once() {
    let names: std::collections::BTreeSet<_> = table::names().collect();
    assert_eq!(names.len(), table::names().count());
    assert!(table::is_universal("hz") && !table::is_universal("cluster-port"));
}

#[test]
fn a_bus_port_is_refused_where_the_server_cannot_listen_on_it() {
    let mut settings = Settings::defaults(Topology::Cluster);
    settings.network.announce_bus_port = 1060;
    assert_eq!(check(&settings, "redis-6.2", "").matches("refused").count(), 0);
    settings.network.bus_port = 1060;
    assert_eq!(check(&settings, "redis-7.0", "").matches("refused").count(), 0);
    assert!(check(&settings, "redis-6.2", "").starts_with("refused:\n`bus_port` is 1060"));
}
