//! What the probes, `role` and `status` say in each state of a server, and `run` and `install`.

mod foreign;
mod install;
mod reports;
mod run;
mod silence;
mod states;
mod status;
mod troubles;
mod volume;

use anyhow::ensure;
use redis_agent_tests::*;

/// The pod is not ready for `cause`, says so on `/readyz` with a cure, and is not to be restarted.
#[track_caller]
fn assert_unready_but_live(pod: &Pod, cause: &str) {
    let problem = pod.wait_not_ready(&format!("\"{cause}\""));
    assert!(problem["cure"].as_str().is_some_and(|cure| !cure.is_empty()), "{problem}");
    wait_for(&format!("/readyz to name {cause}"), || {
        let answer = pod.get("/readyz")?.expect(503)?;
        ensure!(answer.body.contains(cause), "{answer}");
        Ok(())
    });
    assert_live(pod);
}

#[track_caller]
fn assert_live(pod: &Pod) {
    pod.get("/livez").unwrap().expect(200).unwrap();
    pod.cli(&["probe", "live"]).assert_ok();
}

/// The pod stays ready, and `status` lists `cause` among its troubles.
#[track_caller]
fn assert_ready_with_trouble(pod: &Pod, cause: &str) {
    pod.wait_status(&format!("be ready with the trouble {cause}"), |status| {
        let troubles = status["troubles"].as_array().into_iter().flatten();
        status["ready"] == true && troubles.into_iter().any(|problem| problem["cause"] == cause)
    });
}

fn ready_pod(lab: &Lab) -> Pod {
    let pod = lab.pod("a");
    pod.start().wait_ready();
    pod
}

/// The causes of the pod's troubles.
fn troubles(pod: &Pod) -> Vec<String> {
    let status = pod.status().unwrap();
    let troubles = status["troubles"].as_array().unwrap().iter();
    troubles.map(|trouble| trouble["cause"].as_str().unwrap().to_owned()).collect()
}
