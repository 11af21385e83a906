//! `status` helps most when things are broken.

use redis_agent_tests::*;
use serde_json::Value;

fn status_of(pod: &Pod) -> Value {
    pod.cli(&["status", "--json"]).json()
}

#[test]
fn status_describes_a_healthy_pod_to_people_and_programs() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = super::ready_pod(&lab);
        pod.redis().run(&["MSET", "a", "1", "b", "2"]);
        pod.wait_status("count the keys", |status| status["server"]["keys"] == 2);

        let status = status_of(&pod);
        assert_eq!(status["sidecar_running"], true);
        assert_eq!(status["topology"], "standalone");
        let (major, minor, patch) = server.version;
        let text = wait_for("status", || pod.cli(&["status"]).ok());
        let text = text.assert_says("primary").assert_says(&format!("{major}.{minor}.{patch}"));
        for secret in [PASSWORD, TOKEN] {
            assert!(!text.says(secret) && !status.to_string().contains(secret));
        }
    }
}

#[test]
fn isolated_status_shows_each_member_once_by_its_short_name_in_100_columns() {
    let lab = Lab::isolated(&Server::newest());
    let group = lab.replication(2, 1);
    let primary = group.start().wait_settled().primary();
    let check = || {
        let text = primary.cli(&["status"]).assert_ok().stdout;
        assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
        assert_eq!(text.matches(DOMAIN).count(), 1, "only its own address is in full: {text}");
        let table = text.split("\n\n").find(|part| part.starts_with("MEMBER")).unwrap();
        let rows = table.lines().skip(1).filter(|line| !line.starts_with(' '));
        let names: Vec<_> = rows.filter_map(|row| row.split(' ').next()).collect();
        assert_eq!(names, group.all().map(Pod::name).collect::<Vec<_>>(), "{text}");
    };
    check();
    group.others(&primary)[0].crash();
    super::assert_ready_with_trouble(&primary, "replica_missing");
    check();
}

#[test]
fn in_a_pod_of_the_chart_advice_has_its_values_and_kubectl_but_json_does_not() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("cache-0");
    pod.set_env("REDIS_CHART_RELEASE", "shop/cache").set_env("REDIS_AGENT_POD_NAME", "cache-0");
    pod.start().wait_ready().redis().run(&["CONFIG", "SET", "maxmemory", "1"]);
    super::assert_ready_with_trouble(&pod, "out_of_memory");
    for command in ["status", "doctor"] {
        let output = pod.cli(&[command]).assert_says("Clients cannot add data");
        output.assert_says("the chart value `redis.resources`");
        assert!(!pod.cli(&[command, "--json"]).says("chart value"));
    }

    let logs = "`kubectl -n shop logs cache-0 -c redis`";
    pod.kill(Part::Launch).wait_not_ready("server_down");
    pod.wait_for_log(logs);
    pod.cli(&["status"]).assert_says("Clients cannot connect").assert_says(logs);
    pod.kill(Part::Serve).cli(&["reload"]).assert_says("`kubectl -n shop logs cache-0 -c agent`");
}

#[test]
fn status_works_with_the_sidecar_or_the_server_dead_or_frozen() {
    let lab = Lab::new(&Server::newest());
    let pod = super::ready_pod(&lab);
    pod.redis().run(&["SET", "a", "1"]);

    pod.signal(Part::Serve, Signal::STOP);
    assert_eq!(status_of(&pod)["sidecar_running"], false);
    pod.kill(Part::Serve);
    wait_until("the server's facts", || status_of(&pod)["server"]["keys"] == 1);
    pod.cli(&["status"]).assert_says("sidecar");

    pod.signal_server(Signal::STOP);
    assert_eq!(status_of(&pod)["not_ready"]["cause"], "silent");
    pod.kill(Part::Launch);
    let status = status_of(&pod);
    assert_eq!(status["not_ready"]["cause"], "server_down");
    assert_eq!(status["launch_running"], false);

    pod.start_part(Part::Serve).wait_not_ready("server_down");
    pod.cli(&["status"]).assert_says("not running");
}

#[test]
fn only_a_server_that_has_run_is_warned_of_as_down() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start_part(Part::Serve).wait_for_log("server_down");
    pod.start_part(Part::Launch).wait_ready();
    let warns =
        || pod.log(Part::Serve).lines().any(|it| it.contains("WARN") && it.contains("server_down"));
    assert!(!warns());
    pod.kill(Part::Launch);
    wait_until("a warning", warns);
}

#[test]
fn status_names_why_the_launch_failed() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.add_redis_config("maxmemroy 1gb").start_part(Part::Launch);
    assert_ne!(pod.wait_for_exit(Part::Launch).code, 0);
    pod.cli(&["status"]).assert_says("maxmemroy");
    pod.start_part(Part::Serve).wait_not_ready("maxmemroy");
    super::assert_live(&pod);
}

#[test]
fn a_sidecar_with_bad_input_keeps_listening_and_recovers() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set("topolgy", "standalone").secrets().remove("password");
    pod.start_part(Part::Serve).wait_not_ready("topolgy");
    super::assert_live(&pod);

    pod.unset("topolgy").wait_not_ready("password");
    pod.secrets().write("password", PASSWORD);
    pod.start_part(Part::Launch).wait_ready();
}
