//! `/metrics`, judged by promtool, by redis_exporter, and against the manual.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use redis_agent_tests::*;

const MANUAL: &str = include_str!("../../../docs/metrics.md");

#[track_caller]
fn wait_metric(pod: &Pod, series: &str, wanted: f64) {
    wait_for(&format!("{series} to be {wanted}"), || {
        let value = pod.metric(series)?;
        ensure!(value == wanted, "it is {value}");
        Ok(())
    });
}

fn scrape(pod: &Pod) -> Response {
    wait_for("a scrape that reaches the server", || {
        let response = pod.get("/metrics")?.expect(200)?;
        ensure!(response.metric("redis_up") == Some(1.0));
        Ok(response)
    })
}

fn series(scrape: &Response) -> impl Iterator<Item = &str> {
    let samples = scrape.body.lines().filter(|line| !line.starts_with('#'));
    samples.filter_map(|line| Some(line.rsplit_once(' ')?.0))
}

fn family(series: &str) -> &str {
    series.split('{').next().unwrap_or(series)
}

/// Some of everything, and an error code that is no label value until it is escaped.
fn exercise(pod: &Pod) {
    let mut redis = pod.redis();
    redis.run(&["MSET", "a", "1", "b", "2", "c", "3"]);
    redis.run(&["EXPIRE", "a", "1000"]);
    redis.run(&["MGET", "a", "absent"]);
    let _ = redis.query::<()>(&["EVAL", r#"return redis.error_reply('A"\\{é} odd')"#, "0"]);
    redis.query::<()>(&["HGET", "a", "field"]).unwrap_err();
}

#[track_caller]
fn assert_well_formed(lab: &Lab, scrape: &Response) {
    assert!(scrape.header("content-type").unwrap().starts_with("text/plain; version=0.0.4"));
    let mut promtool = lab.spawn(Command::new("promtool").args(["check", "metrics"]));
    promtool.feed(scrape.body.as_bytes());
    promtool.finish().assert_ok();
    let mut seen = BTreeSet::new();
    for series in series(scrape) {
        assert!(seen.insert(series), "{series} is there twice");
        let name = family(series);
        let short = name.strip_prefix("redis_agent_").or(name.strip_prefix("redis_")).unwrap();
        let is_listed =
            MANUAL.contains(&format!("`{short}`")) || MANUAL.contains(&format!("`{short}{{"));
        assert!(is_listed, "docs/metrics.md lacks {name}");
    }
    assert!(
        ![PASSWORD, SENTINEL_PASSWORD, TOKEN].iter().any(|secret| scrape.body.contains(secret))
    );
}

#[test]
fn prometheus_accepts_the_metrics_of_every_server() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.start_part(Part::Serve).wait_not_ready("server_down");
        assert_well_formed(&lab, &pod.get("/metrics").unwrap());
        pod.start_part(Part::Launch).wait_ready();
        exercise(&pod);
        wait_metric(&pod, r#"redis_db_keys{db="db0"}"#, 3.0);
        assert_well_formed(&lab, &scrape(&pod));
    }
}

#[test]
fn prometheus_accepts_the_metrics_of_every_topology() {
    let lab = Lab::new(&Server::newest());
    let (cluster, replication) = (lab.cluster(1, 1), lab.replication(2, 1));
    cluster.start();
    replication.start().wait_settled();
    cluster.wait_settled();

    let (node, sentinel) = (&cluster.pods[0], &replication.sentinels[0]);
    let [primary, replica] = &replication.pods[..] else { unreachable!() };
    let link =
        format!(r#"redis_master_link_up{{master_host="{}",master_port="6379"}}"#, primary.host());
    for (pod, series, value) in [
        (node, "redis_cluster_state", 1.0),
        (node, "redis_cluster_slots_ok", 16384.0),
        (node, "redis_agent_cluster_open_slots", 0.0),
        (primary, "redis_connected_slaves", 1.0),
        (replica, &link, 1.0),
        (replica, r#"redis_agent_role{role="replica"}"#, 1.0),
        (sentinel, r#"redis_agent_role{role="sentinel"}"#, 1.0),
        (sentinel, "redis_agent_sentinel_quorum_ok", 1.0),
        (sentinel, "redis_agent_sentinel_known_peers", 1.0),
    ] {
        wait_metric(pod, series, value);
    }
    for pod in [node, primary, replica, sentinel] {
        assert_well_formed(&lab, &scrape(pod));
    }
}

#[test]
fn the_exporter_gives_the_same_series_and_values() {
    // Debian's redis_exporter 1.45 is older than these.
    let newer = ["redis_max_clients", "redis_instance_info"];
    let steady = [
        "redis_db_keys",
        "redis_db_keys_expiring",
        "redis_keyspace_hits_total",
        "redis_keyspace_misses_total",
        "redis_memory_max_bytes",
        "redis_total_system_memory_bytes",
        "redis_config_maxclients",
        "redis_aof_enabled",
        "redis_aof_last_write_status",
        "redis_rdb_last_bgsave_status",
        "redis_rdb_last_save_timestamp_seconds",
        "redis_latest_fork_seconds",
    ];
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.add_redis_config("maxmemory 50mb\nmaxclients 77").start().wait_ready();
        exercise(&pod);
        wait_metric(&pod, r#"redis_db_keys{db="db0"}"#, 3.0);
        let (_exporter, request) = lab.exporter_for(&pod);
        let (ours, theirs) = (scrape(&pod), request.send().unwrap());

        let is_shared =
            |series: &&str| !series.starts_with("redis_agent_") && !newer.contains(&family(series));
        let mut compared = 0;
        for series in series(&ours).filter(is_shared) {
            assert!(theirs.metric(series).is_some(), "the exporter has no {series}");
            if steady.contains(&family(series)) || series.contains(r#"{cmd="mset"}"#) {
                assert_eq!(ours.metric(series), theirs.metric(series), "{series}");
                compared += 1;
            }
        }
        assert!(compared > 40, "only {compared} values were compared");
    }
}

#[test]
fn the_agents_metrics_follow_readiness_actions_and_the_served_certificate() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start().wait_ready();
    wait_metric(&pod, "redis_agent_ready", 1.0);
    wait_metric(&pod, r#"redis_agent_role{role="primary"}"#, 1.0);

    let expiry = "redis_agent_certificate_expiry_timestamp_seconds";
    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    let until = (now + 100 * hour).duration_since(UNIX_EPOCH).unwrap().as_secs() as f64;
    pod.mount_tls(&lab.ca.leaf_valid(now - hour, now + 100 * hour), &lab.ca.pem());
    wait_metric(&pod, expiry, until);
    wait_metric(&pod, r#"redis_agent_reloads_total{kind="certificate",outcome="applied"}"#, 1.0);

    pod.mount_tls(&lab.ca.leaf_valid(now - 2 * hour, now - hour), &lab.ca.pem());
    wait_metric(&pod, r#"redis_agent_reloads_total{kind="certificate",outcome="refused"}"#, 1.0);
    wait_metric(&pod, r#"redis_agent_reload_failing{kind="certificate"}"#, 1.0);
    wait_metric(&pod, expiry, until);

    pod.set("topolgy", "cluster");
    wait_metric(&pod, r#"redis_agent_reload_failing{kind="settings"}"#, 1.0);
    pod.unset("topolgy");
    wait_metric(&pod, r#"redis_agent_reload_failing{kind="settings"}"#, 0.0);

    pod.cli(&["pause"]).assert_ok();
    wait_metric(&pod, "redis_agent_paused", 1.0);
    wait_metric(&pod, r#"redis_agent_actions_total{action="pause",outcome="done"}"#, 1.0);

    let down = r#"redis_agent_not_ready{cause="server_down"}"#;
    pod.kill(Part::Launch);
    for (series, value) in [("redis_up", 0.0), ("redis_agent_ready", 0.0), (down, 1.0)] {
        wait_metric(&pod, series, value);
    }
    assert!(pod.metric("redis_connected_clients").is_err(), "no value outlives the server");
    pod.start_part(Part::Launch);
    wait_until("the cause to vanish", || pod.metric(down).is_err());
}
