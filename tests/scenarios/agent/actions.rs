use redis_agent_tests::*;
use serde_json::json;

use super::{post, ready_pod};

#[test]
fn an_action_over_tcp_needs_tls_and_the_token() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    let pause = || pod.request("POST", "/v1/actions/pause");
    for (request, status) in [
        (pause().bearer(TOKEN), 403),
        (pause().over(pod.access()), 401),
        (pause().over(pod.access()).bearer("wrong"), 401),
        (pause().over(pod.access()).bearer(PASSWORD), 401),
        (pod.request("GET", "/v1/actions/1-1").over(pod.access()), 401),
    ] {
        assert_eq!(request.send().unwrap().status, status);
    }
    assert!(pod.status().unwrap()["paused"].is_null());

    let done = post(&pod, "pause").send().unwrap().expect(200).unwrap().json().unwrap();
    assert!(pod.status().unwrap()["paused"].is_object());
    let path = format!("/v1/actions/{}", done["id"].as_str().unwrap());
    let again = pod.request("GET", &path).over(pod.access()).bearer(TOKEN).send().unwrap();
    assert_eq!(again.json().unwrap(), done);
    assert_eq!(
        pod.metric(r#"redis_agent_actions_total{action="pause",outcome="done"}"#).unwrap(),
        1.0
    );
}

#[test]
fn without_a_token_only_the_socket_takes_actions() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.unset("token_file").start().wait_ready();
    let response = post(&pod, "pause").send().unwrap();
    assert_eq!(response.status, 403);
    assert!(response.body.contains("token_file"), "{}", response.body);
    pod.cli(&["pause"]).assert_code(0);
}

#[test]
fn a_bad_request_is_named_and_changes_nothing() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    for (request, status, text) in [
        (post(&pod, "flush"), 404, "switchover"),
        (post(&pod, "move_slots"), 404, "is not an action"),
        (post(&pod, "pause").json("{"), 400, "bad body"),
        (post(&pod, "pause").json(json!({"second": 5})), 400, "second"),
        (post(&pod, "rebalance"), 412, "standalone"),
        (post(&pod, "switchover").json(json!({"to": null})), 200, "nothing to do"),
    ] {
        let response = request.send().unwrap();
        assert!(
            response.status == status && response.body.contains(text),
            "{} {}",
            response.status,
            response.body
        );
    }
    assert!(pod.status().unwrap()["paused"].is_null());
    pod.cli(&["rebalance"]).assert_code(3).assert_says("standalone");
    pod.cli(&["pause", "--for", "soon"]).assert_code(2).assert_says("30s");
}

#[test]
fn the_command_line_reaches_another_pod_by_its_url() {
    let lab = Lab::new(&Server::newest());
    let (pod, caller) = (ready_pod(&lab), lab.pod("caller"));
    let (https, http) =
        (format!("https://{}", pod.http_address()), format!("http://{}", pod.http_address()));
    caller.cli(&["pause", "--url", &http]).assert_code(2).assert_says("plaintext");
    caller.cli(&["role", "--url", &http]).assert_code(0).assert_says("primary");
    assert_eq!(caller.cli(&["pause", "--url", &https, "--json"]).json()["state"], "done");
    assert!(caller.cli(&["status", "--url", &https, "--json"]).json()["paused"].is_object());
    caller.secrets().write("token", "another");
    caller.cli(&["resume", "--url", &https]).assert_code(3).assert_says("token");
    caller.cli(&["resume"]).assert_code(1).assert_says("redis-agent serve");
}

#[test]
fn a_long_action_outlives_its_caller_and_keeps_others_out() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.signal_server(Signal::STOP);
    let stop = || post(&pod, "drain?wait=0").json(json!({"stop": true})).send().unwrap();
    let first = stop().expect(202).unwrap().json().unwrap();
    assert_eq!(stop().json().unwrap()["id"], first["id"]);
    assert_eq!(post(&pod, "join").send().unwrap().status, 409);
    let url = format!("https://{}", pod.http_address());
    pod.cli(&["drain", "--stop", "--url", &url, "--wait", "0"]).assert_code(4);
    pod.signal_server(Signal::CONT);
    pod.wait_for_exit(Part::Launch).assert_code(0);
    pod.wait_status("finish the drain", |status| {
        status["action"]["id"] == first["id"] && status["action"]["state"] == "done"
    });
}
