//! Each state that a running server can be in.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use super::{assert_live, assert_ready_with_trouble, assert_unready_but_live, ready_pod};

const A_WHILE: Duration = Duration::from_millis(600);

#[test]
fn a_healthy_primary_answers_every_route_in_plaintext_and_over_tls() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = ready_pod(&lab);
        for access in [Access::default(), pod.access()] {
            let get = |path: &str, status| {
                let request = pod.request("GET", path).over(access.clone());
                wait_for(path, || request.send()?.expect(status))
            };
            for path in ["/livez", "/startupz", "/readyz", "/primary", "/metrics", "/openapi.json"]
            {
                get(path, 200);
            }
            assert_eq!(get("/role", 200).body.trim(), "primary");
            get("/replica", 503);
            get("/nothing", 404);
        }
        for kind in ["live", "ready", "startup"] {
            wait_for(kind, || pod.cli(&["probe", kind]).ok());
        }
        assert_eq!(wait_for("role", || pod.cli(&["role"]).ok()).stdout.trim(), "primary");
    }
}

#[test]
fn a_pod_without_tls_or_a_password_is_ready() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.unset("tls_dir").unset("password_file").start().wait_ready().wait_role("primary");
    Access::default().connect(&pod.address()).unwrap().run(&["SET", "a", "1"]);
}

#[test]
fn the_sidecar_may_start_before_or_after_the_server() {
    let lab = Lab::new(&Server::oldest());
    let (early, late) = (lab.pod("early"), lab.pod("late"));
    early.start_part(Part::Serve);
    assert_unready_but_live(&early, "server_down");
    for path in ["/startupz", "/role", "/primary", "/replica"] {
        early.get(path).unwrap().expect(503).unwrap();
    }
    early.cli(&["probe", "ready"]).assert_code(1);
    early.cli(&["probe", "startup"]).assert_code(1);
    assert_eq!(early.cli(&["role"]).assert_code(1).stdout, "");
    early.start_part(Part::Launch).wait_ready();

    late.start_part(Part::Launch).redis();
    late.start_part(Part::Serve).wait_ready();
    late.kill(Part::Launch);
    assert_unready_but_live(&late, "server_down");
    late.start_part(Part::Launch).wait_ready();
}

#[test]
fn a_loading_server_is_live_however_long_it_takes() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        // Minutes' worth. The server answers between every thousand commands, too late for a probe.
        let commands = "*3\r\n$3\r\nSET\r\n$1\r\na\r\n$1\r\n1\r\n".repeat(600_000);
        fs::write(pod.data_dir().join("appendonly.aof"), commands).unwrap();
        pod.add_redis_config("key-load-delay 200");
        pod.set("live_timeout", "5s").start();
        assert_unready_but_live(&pod, "loading");
        holds_for("no role while it loads", A_WHILE, || pod.get("/role")?.expect(503).map(drop));
        wait_for("/startupz", || pod.get("/startupz")?.expect(200));
        assert_live(&pod);
    }
}

#[test]
fn a_long_script_is_busy_and_not_dead() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = ready_pod(&lab);
        let (mut script, mut operator) = (pod.redis(), pod.redis());
        operator.run(&["CONFIG", "SET", "lua-time-limit", "20"]);
        script.send(&["EVAL", "while true do end", "0"]);
        assert_unready_but_live(&pod, "busy");
        operator.run(&["SCRIPT", "KILL"]);
        pod.wait_ready();
    }
}

#[test]
fn a_replica_is_ready_once_synced_and_stays_so_while_its_primary_is_away() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let (primary, replica) = (lab.pod("primary"), lab.pod("replica"));
        replica.start_bare_tls_server(&["--replicaof", &primary.host(), "6379"]);
        replica.start_part(Part::Serve);
        assert_unready_but_live(&replica, "not_synced");
        replica.get("/replica").unwrap().expect(503).unwrap();

        primary.start_bare_tls_server(&["--repl-diskless-sync-delay", "0"]);
        replica.wait_ready().wait_role("replica");
        wait_for("/replica", || replica.get("/replica?max_lag=60")?.expect(200));
        replica.get("/primary").unwrap().expect(503).unwrap();
        replica.get("/replica?max_lag=soon").unwrap().expect(400).unwrap();

        primary.kill(Part::Launch);
        assert_ready_with_trouble(&replica, "link_down");
        wait_for("the lag to count", || replica.get("/replica?max_lag=0")?.expect(503));
        replica.redis().run(&["CONFIG", "SET", "replica-serve-stale-data", "no"]);
        assert_unready_but_live(&replica, "primary_down");
    }
}

#[test]
fn limits_on_writes_are_troubles_and_leave_the_pod_ready() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = ready_pod(&lab);
        let mut redis = pod.redis();
        for (setting, code, cause) in [
            ("maxmemory", "OOM", "out_of_memory"),
            ("min-replicas-to-write", "NOREPLICAS", "too_few_replicas"),
        ] {
            redis.run(&["CONFIG", "SET", setting, "1"]);
            let refusal = redis.query::<()>(&["SET", "a", "1"]).unwrap_err();
            assert!(refusal.to_string().starts_with(code), "{refusal}");
            assert_ready_with_trouble(&pod, cause);
            redis.run(&["CONFIG", "SET", setting, "0"]);
        }
        pod.wait_status("have no trouble", |status| status["troubles"] == serde_json::json!([]));
    }
}

#[test]
fn a_failed_save_is_not_ready_until_a_save_works() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.add_redis_config("save 3600 1").start().wait_ready();
        let (mut redis, snapshot) = (pod.redis(), pod.data_dir().join("dump.rdb"));
        let _ = fs::remove_file(&snapshot);
        fs::create_dir(&snapshot).unwrap();
        wait_for("a save to start", || redis.query::<()>(&["BGSAVE"]));
        assert_unready_but_live(&pod, "cannot_persist");
        fs::remove_dir(&snapshot).unwrap();
        wait_for("a save to start", || redis.query::<()>(&["BGSAVE"]));
        pod.wait_ready();
    }
}

#[test]
fn a_write_pause_is_ready_and_a_full_pause_is_live() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = ready_pod(&lab);
        let mut redis = pod.redis();
        redis.run(&["CLIENT", "PAUSE", "600000", "WRITE"]);
        std::thread::sleep(Duration::from_millis(150));
        pod.wait_ready().wait_role("primary");
        redis.run(&["CLIENT", "PAUSE", "600000", "ALL"]);
        assert_unready_but_live(&pod, "clients_paused");
    }
}

#[test]
fn a_server_at_its_client_limit_is_live_and_recovers() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = ready_pod(&lab);
        let mut operator = pod.redis();
        operator.run(&["CONFIG", "SET", "maxclients", "1"]);
        assert_unready_but_live(&pod, "too_many_clients");
        pod.kill(Part::Serve).start_part(Part::Serve);
        assert_unready_but_live(&pod, "too_many_clients");
        operator.run(&["CONFIG", "SET", "maxclients", "100"]);
        pod.wait_ready();
    }
}

#[test]
fn only_a_frozen_server_fails_liveness_and_probes_leave_nothing_behind() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set("live_timeout", "2s").start().wait_ready();
    let descriptors =
        || fs::read_dir(format!("/proc/{}/fd", pod.pid(Part::Serve).unwrap())).unwrap().count();
    let before = descriptors();

    pod.signal_server(Signal::STOP).wait_not_ready("silent");
    wait_for("/livez to fail", || pod.get("/livez")?.expect(503));
    wait_until("`probe live` to fail", || pod.cli(&["probe", "live"]).code == 1);
    std::thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| pod.get("/readyz").unwrap().expect(503).unwrap());
        }
    });
    pod.get("/role").unwrap().expect(503).unwrap();
    assert_eq!(pod.metric("redis_up").unwrap(), 0.0);
    assert_eq!(pod.members(Part::Serve).len(), 1, "a probe forks nothing");
    wait_for("the probes' sockets to close", || {
        ensure!(descriptors() <= before + 4, "{} are open, and {before} were", descriptors());
        Ok(())
    });

    pod.signal_server(Signal::CONT).wait_ready();
    assert_live(&pod);
}

#[test]
fn liveness_asks_the_server_itself_when_the_sidecar_is_dead() {
    let lab = Lab::new(&Server::oldest());
    let pod = lab.pod("a");
    pod.set("live_timeout", "2s").start_part(Part::Launch).redis();
    pod.cli(&["probe", "live"]).assert_ok();
    pod.cli(&["probe", "ready"]).assert_code(1);

    pod.config().write("agent.toml", format!("{}prot = 1\n", pod.config().read("agent.toml")));
    pod.secrets().write("password", "");
    pod.tls().write("tls.crt", "garbage");
    pod.cli(&["probe", "live"]).assert_ok();

    pod.signal_server(Signal::STOP);
    wait_until("`probe live` to fail", || pod.cli(&["probe", "live"]).code == 1);
    pod.signal_server(Signal::CONT);
    wait_for("`probe live` to pass", || pod.cli(&["probe", "live"]).ok());
}

#[test]
fn the_agent_reconnects_when_its_connections_are_killed() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    let killed: u32 = pod.redis().query(&["CLIENT", "KILL", "TYPE", "normal"]).unwrap();
    assert!(killed > 0);
    holds_for("no false verdict", A_WHILE, || {
        let answer = pod.get("/readyz")?;
        // A loaded machine may make a healthy server late, and that is all it may do.
        ensure!(answer.status == 200 || answer.body.contains("silent"), "{answer}");
        Ok(())
    });
}

#[test]
fn a_password_that_is_removed_by_hand_never_leaves_a_ready_open_server() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = ready_pod(&lab);
        pod.cli(&["pause"]).assert_ok();
        pod.redis().run(&["ACL", "SETUSER", "default", "nopass"]);
        assert_unready_but_live(&pod, "no_password");
    }
}

#[test]
fn a_cluster_node_that_waits_for_its_peers_is_live_and_not_ready() {
    let lab = Lab::new(&Server::newest());
    let cluster = lab.cluster(3, 1);
    let first = cluster.pods[0].start();
    first.wait_status("say why it is not ready", |status| status["not_ready"]["cure"].is_string());
    holds_for("it to stay unready", A_WHILE, || first.get("/readyz")?.expect(503).map(drop));
    assert_live(first);
}

#[test]
fn each_change_of_readiness_is_logged_once() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    let mut operator = pod.redis();
    operator.run(&["CONFIG", "SET", "maxclients", "1"]);
    pod.wait_not_ready("too_many_clients");
    holds_for("it to stay unready", A_WHILE, || pod.get("/readyz")?.expect(503).map(drop));
    let log = pod.log(Part::Serve);
    let lines: Vec<_> = log.lines().filter(|line| !line.contains("silent")).collect();
    let is_named = |line: &&str| line.contains("raise `maxclients`");
    let late = log.matches("silent").count();
    assert!((1..=1 + late).contains(&lines.into_iter().filter(is_named).count()), "{log}");
}
