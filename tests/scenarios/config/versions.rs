//! One config for every server.

use std::collections::BTreeMap;

use redis_agent_tests::*;

use super::{refused, wrap_server};

/// Every directive that a plain server of this version reports, with its default.
fn directives(server: &Server) -> BTreeMap<String, String> {
    let lab = Lab::new(server);
    let pod = lab.pod("a");
    pod.start_part(Part::Launch).redis().query(&["CONFIG", "GET", "*"]).unwrap()
}

fn dropped(log: &str) -> Vec<&str> {
    let lines = log.lines().filter(|line| line.contains("is dropped"));
    let mut names: Vec<_> = lines.filter_map(|line| line.split('`').nth(1)).collect();
    names.sort_unstable();
    names
}

#[test]
fn versions_one_file_with_every_directive_starts_each_server() {
    let servers: Vec<_> =
        Server::installed().into_iter().map(|server| (directives(&server), server)).collect();
    // Dropping one of these is an error, and a server refuses the others' defaults in a file.
    let awkward = [
        "enable-",
        "tls-",
        "hide-user",
        "rdma-",
        "watchdog-period",
        "aclfile",
        "hash-seed",
        "locale",
        "oom-score-adj-values",
        "replicaof",
        "slaveof",
    ];
    for (own, server) in &servers {
        let mut all: BTreeMap<_, _> =
            servers.iter().flat_map(|(directives, _)| directives).collect();
        all.extend(own);
        all.retain(|name, _| !awkward.iter().any(|head| name.starts_with(head)));
        let lab = Lab::new(server);
        let pod = lab.pod("a");
        pod.set_redis_config(
            all.iter().map(|(name, value)| format!("{name} \"{value}\"\n")).collect::<String>(),
        );
        pod.start_part(Part::Launch).redis();
        let rendered =
            pod.cli(&["render", "--server", "absent", "--for", &server.name]).assert_ok();
        let (log, by_table) = (pod.log(Part::Launch), dropped(&rendered.stderr));
        assert_eq!(by_table, dropped(&log), "on {}", server.name);
        assert!(!by_table.is_empty() && by_table.iter().all(|name| !own.contains_key(*name)));
    }
}

#[test]
fn versions_a_hidden_directive_is_dropped_where_it_is_lacking() {
    for (server, lacking) in [
        ("redis-7.2", &["lua-enable-deprecated-api", "repl-rdb-channel"][..]),
        ("redis-8.8", &[]),
        ("valkey-9.1", &["repl-rdb-channel"]),
    ] {
        let lab = Lab::new(&Server::named(server));
        let pod = lab.pod("a");
        pod.set_redis_config("lua-enable-deprecated-api no\nrepl-rdb-channel no");
        pod.start_part(Part::Launch).redis();
        assert_eq!(dropped(&pod.log(Part::Launch)), lacking, "on {server}");
    }
}

#[test]
fn versions_a_6_2_cluster_node_starts_with_a_config_for_7_and_no_nodes_conf() {
    let lab = Lab::new(&Server::named("redis-6.2"));
    let group = lab.cluster(1, 1);
    let pod = &group.pods[0];
    pod.set("announce", "a.lab.test").set("endpoint_type", "hostname");
    pod.add_redis_config("cluster-preferred-endpoint-type hostname\nlatency-tracking no");
    let status = pod.start().wait_ready().status().unwrap();
    assert_eq!(status["launch"]["dropped"], serde_json::json!(["latency-tracking"]));
    assert!(pod.data_dir().join("nodes.conf").exists());
    pod.crash().wipe().add_redis_config("enable-debug-command no");
    refused(pod, 2).assert_says("less guarded");
}

#[test]
fn a_newer_server_is_treated_as_the_newest_known() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    let script = "[ \"$1\" = --version ] || exec \"$real\" \"$@\"\n\"$real\" --version | sed 's/v=[0-9]*/v=99/'";
    wrap_server(&pod, script);
    pod.set_redis_config("hz 20").start_part(Part::Launch).wait_for_log("is newer than this agent");
    assert_eq!(pod.redis().config("hz").unwrap(), "20");
}
