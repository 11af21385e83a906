use super::merging::check;
use super::{lines, merged, target};
use crate::model::settings::Topology::{self, Cluster, Replication, Sentinel, Standalone};
use crate::model::settings::{Member, SecretSource, Settings};

fn settings(topology: Topology) -> Settings {
    let mut settings = Settings::defaults(topology);
    let member = |at: &str| Member { shard: None, endpoint: at.parse().unwrap(), http_port: 1 };
    settings.auth.password = Some(SecretSource::File("/password".into()));
    if topology != Standalone {
        settings.group.name = Some("g".into());
        settings.group.peers = ["a:1", "b:1"].map(member).into();
    }
    if matches!(topology, Replication | Sentinel) {
        settings.group.sentinels = ["s:1", "t:1", "u:1"].map(member).into();
        settings.group.me = Some(member("s:1"));
    }
    settings
}

/// What becomes of the last line of `text`.
fn fate(settings: &Settings, version: &str, text: &str) -> &'static str {
    let line = lines(text).pop().unwrap();
    let is_about = |said: &String| said.starts_with(&format!("{}: ", line.origin));
    match merged(target(settings, version), text) {
        Err(faults) if faults.0.iter().any(is_about) => "refused",
        Err(faults) => panic!("{faults:?}"),
        Ok(merged) => {
            let kept = merged.lines.iter().any(|kept| kept.origin == line.origin);
            match (kept, merged.warnings.iter().any(is_about)) {
                (true, false) => "kept",
                (true, true) => "noted",
                (false, true) => "ignored",
                (false, false) => "lost in silence",
            }
        }
    }
}

#[test]
fn each_line_is_in_force_refused_or_overruled_by_topology() {
    for (text, expected) in [
        ("replica-read-only no", "kept ignored ignored"),
        ("SLAVE-READ-ONLY No", "kept ignored ignored"),
        ("replica-read-only yes", "kept kept kept"),
        ("slave-ignore-maxmemory no", "kept ignored ignored"),
        ("replica-announced no", "kept ignored kept"),
        ("cluster-allow-replica-migration yes", "kept kept ignored"),
        ("cluster-migration-barrier 2", "kept kept noted"),
        ("shutdown-on-sigterm \"nosave now\"", "ignored ignored ignored"),
        ("shutdown-on-sigterm force", "ignored ignored ignored"),
        ("shutdown-on-sigterm now", "kept ignored ignored"),
        ("shutdown-on-sigterm save", "kept kept kept"),
        ("shutdown-timeout 45", "kept kept kept"),
        ("shutdown-timeout 46", "kept ignored ignored"),
        ("min-replicas-to-write 1", "kept kept kept"),
        ("cluster-announce-client-ipv4 127.0.0.9", "kept kept refused"),
        ("cluster-announce-client-tls-port 7000", "kept kept refused"),
        ("cluster-announce-client-port 0", "kept kept kept"),
        ("cluster-announce-client-ipv6 \"\"", "kept kept kept"),
        ("rename-command FLUSHDB \"\"", "kept kept kept"),
        ("rename-command BGREWRITEAOF \"\"", "ignored ignored ignored"),
        ("rename-command PSYNC \"\"", "kept refused refused"),
        ("rename-command FUNCTION \"\"", "kept kept kept"),
        ("rename-command FUNCTION x", "kept kept refused"),
        ("rename-command DEL \"\"", "refused refused refused"),
        ("appendonly no\nrename-command DEL \"\"", "kept refused refused"),
        ("dbfilename temp-1.rdb", "refused refused refused"),
        ("dbfilename nodes.conf", "kept kept refused"),
        ("appenddirname set-aside", "refused refused refused"),
        ("dbfilename redis-agent-config.json", "refused refused refused"),
        ("save \"\"", "noted noted noted"),
        ("appendonly yes\nsave \"\"", "kept kept kept"),
        ("sentinel parallel-syncs g 1", "refused refused refused"),
    ] {
        let fates =
            [Standalone, Replication, Cluster].map(|it| fate(&settings(it), "valkey-9.1", text));
        assert_eq!(fates.join(" "), expected, "{text}");
    }
}

#[test]
fn an_operator_that_owns_the_topology_may_let_replicas_migrate() {
    let mut settings = settings(Cluster);
    settings.group.auto_join = false;
    assert_eq!(fate(&settings, "redis-8.8", "cluster-allow-replica-migration yes"), "kept");
}

#[test]
fn a_file_that_closes_a_server_without_a_password_is_told_what_that_does() {
    let open = Settings::defaults;
    assert_eq!(fate(&open(Standalone), "redis-8.8", "protected-mode yes"), "noted");
    assert_eq!(fate(&open(Replication), "redis-8.8", "protected-mode yes"), "refused");
    assert_eq!(fate(&settings(Replication), "redis-8.8", "protected-mode yes"), "kept");
    let said = check(&open(Standalone), "redis-8.8", "bind 127.0.0.1");
    assert!(said.ends_with("listens on all addresses, with no password"), "{said}");
}

#[test]
fn each_sentinel_line_has_a_fate_with_the_agents_and_under_an_operator() {
    let id = "0123456789012345678901234567890123456789";
    for (text, expected) in [
        ("down-after-milliseconds g 45000", "kept kept"),
        ("down-after-milliseconds mymaster 45000", "noted kept"),
        ("down-after-milliseconds g 0", "refused refused"),
        ("down-after-milliseconds 45000", "refused refused"),
        ("down-after-miliseconds g 1", "refused refused"),
        ("parallel-syncs g 2", "kept kept"),
        ("monitor g a 1 2", "noted kept"),
        ("monitor g a 1 4", "refused kept"),
        ("monitor g a 1 10000", "refused refused"),
        ("monitor other a 1 10000", "refused refused"),
        ("monitor other a 1 2", "noted kept"),
        ("auth-pass g hunter2", "ignored kept"),
        ("auth-user g me", "ignored kept"),
        ("rename-command g CONFIG x", "ignored kept"),
        ("known-slave g b 1", "ignored kept"),
        (&format!("known-sentinel g t 1 {id}"), "ignored kept"),
        (&format!("myid {id}"), "ignored kept"),
        ("config-epoch g 3", "ignored ignored"),
        ("current-epoch 3", "ignored ignored"),
        ("announce-ip 127.0.0.9", "ignored ignored"),
        ("sentinel-pass hunter2", "ignored ignored"),
        ("resolve-hostnames no", "ignored kept"),
        ("announce-hostnames no", "ignored kept"),
        ("deny-scripts-reconfig maybe", "refused refused"),
        ("master-reboot-down-after-period g 0", "kept kept"),
        ("primary-reboot-down-after-period g 0", "ignored ignored"),
    ] {
        let text = format!("sentinel {text}");
        let both = [settings(Sentinel), Settings::defaults(Sentinel)];
        assert_eq!(both.map(|it| fate(&it, "redis-8.8", &text)).join(" "), expected, "{text}");
    }
    let newer = "sentinel master-reboot-down-after-period g 0";
    assert_eq!(fate(&settings(Sentinel), "redis-6.2", newer), "ignored");
}

#[test]
fn a_given_setting_overrules_a_sentinel_line_by_name() {
    let mut settings = settings(Sentinel);
    settings.sentinel.down_after_given = true;
    let said = check(&settings, "redis-8.8", "\nSENTINEL down-after-milliseconds g 45000");
    let expected = "redis.conf:2: `sentinel down-after-milliseconds` is ignored: \
                    it is set by the `sentinel_down_after` setting";
    assert!(said.ends_with(expected), "{said}");
}

#[test]
fn no_command_that_the_agent_sends_can_be_renamed() {
    fn sources(path: std::path::PathBuf) -> Vec<String> {
        match path.read_dir() {
            Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
            Err(_) => vec![std::fs::read_to_string(path).unwrap()],
        }
    }
    let code = sources(concat!(env!("CARGO_MANIFEST_DIR"), "/src").into()).concat();
    let calls = code.split("cmd(\"").skip(1).filter_map(|rest| Some(rest.split_once('"')?.0));
    let sent: std::collections::BTreeSet<_> = calls.collect();
    assert!(sent.contains("BGSAVE"));
    let cluster = settings(Cluster);
    let can_hide =
        |name: &&str| fate(&cluster, "redis-8.8", &format!("rename-command {name} x")) == "kept";
    // ECHO may be renamed, because the liveness check accepts any reply, even an error.
    // The others go only to a restore's scratch server, whose config renames nothing.
    let hidden: Vec<_> = sent.into_iter().filter(can_hide).collect();
    assert_eq!(hidden, ["DEBUG", "ECHO", "SAVE", "SCAN"]);
}
