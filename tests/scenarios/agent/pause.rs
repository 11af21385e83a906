use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use super::ready_pod;

#[test]
fn a_pause_survives_a_restart_and_holds_a_rotation_back_until_resume() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.cli(&["pause"]).assert_code(0);
    pod.crash().start().wait_ready();
    assert_eq!(pod.metric("redis_agent_paused").unwrap(), 1.0);
    pod.cli(&["status"]).assert_says("until you run `resume`");

    let before = served_certificate(&pod.address()).unwrap();
    let leaf = lab.ca.leaf();
    pod.mount_tls(&leaf, &lab.ca.pem());
    holds_for("the old certificate", Duration::from_millis(500), || {
        ensure!(served_certificate(&pod.address())? == before);
        Ok(())
    });
    pod.cli(&["resume"]).assert_code(0).assert_says("resumed");
    pod.wait_serving(&leaf);
    assert_eq!(pod.metric("redis_agent_paused").unwrap(), 0.0);
    pod.cli(&["resume"]).assert_code(0).assert_says("nothing to do");
}

#[test]
fn a_pause_with_a_length_ends_by_itself() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.cli(&["pause", "--for", "1h"]).assert_code(0);
    let pause = &pod.status().unwrap()["paused"];
    assert_eq!(pause["until"].as_u64().unwrap() - pause["since"].as_u64().unwrap(), 3_600_000);
    pod.cli(&["pause", "--for", "1s"]).assert_code(0);
    pod.wait_status("end the pause", |status| status["paused"].is_null());
}

#[test]
fn a_clock_that_is_set_back_does_not_stretch_a_pause() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.cli(&["pause"]).assert_ok();
    let mut state = pod.status().unwrap()["state"].clone();
    // As a pause of 2 s looks after the clock has gone back by a day.
    let since = state["pause"]["since"].as_u64().unwrap() + 86_400_000;
    state["pause"] = serde_json::json!({"since": since, "until": since + 2000});
    std::fs::write(pod.crash().data_dir().join("redis-agent.json"), state.to_string()).unwrap();
    pod.start().wait_ready().wait_status("end the pause", |status| {
        status["paused"].is_null() && status["state"]["pause"]["until"].is_u64()
    });
}
