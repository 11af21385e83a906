use redis_agent_tests::*;
use serde_json::Value;

use super::ready_pod;

fn has_trouble(status: &Value, cause: &str) -> bool {
    status["troubles"].as_array().unwrap().iter().any(|trouble| trouble["cause"] == cause)
}

#[test]
fn a_typo_in_the_settings_file_changes_nothing() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.set("prot", 1);
    let status = pod.wait_status("report the typo", |status| has_trouble(status, "bad_settings"));
    assert_eq!(status["ready"], true);
    pod.cli(&["reload"]).assert_code(3).assert_says("prot");
    pod.cli(&["probe", "live"]).assert_code(0);
    pod.kill(Part::Serve).start_part(Part::Serve).wait_ready();
    pod.unset("prot").wait_status("forget the typo", |status| !has_trouble(status, "bad_settings"));
    pod.cli(&["reload"]).assert_code(0).assert_says("nothing has changed");
}

#[test]
fn a_setting_that_shapes_the_server_waits_for_its_next_start() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.set("port", 7001);
    let is_pending =
        |status: &Value| status["ready"] == true && has_trouble(status, "settings_pending");
    pod.wait_status("see the change", is_pending);

    // Processes that start later also go by what the server has.
    pod.kill(Part::Serve);
    pod.cli(&["status"]).assert_says("sidecar").assert_says(&format!("{}:6379", pod.host()));
    pod.start_part(Part::Serve).wait_status("see the change again", is_pending);

    let sidecar = pod.pid(Part::Serve);
    pod.kill(Part::Launch).start_part(Part::Launch);
    pod.wait_status("follow the server", |status| {
        status["ready"] == true && !has_trouble(status, "settings_pending")
    });
    assert!(pod.status().unwrap()["announce"].as_str().unwrap().ends_with(":7001"));
    assert_eq!(pod.pid(Part::Serve), sidecar);
}
