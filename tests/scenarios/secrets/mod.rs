//! Certificates, CAs, passwords and users change while the servers run.

mod certificates;
mod default_user;
mod first_password;
mod formats;
mod full_server;
mod groups;
mod passwords;
mod silent_members;
mod turning_tls_on;
mod users;

use anyhow::{Result, ensure};
use redis_agent_tests::*;
use serde_json::Value;

const NEW_PASSWORD: &str = "next \"secret\" #\\ 52d1 é";

/// Waits until input of this kind is out of force for `cause`, and gives the problem's words.
#[track_caller]
fn wait_failing(pod: &Pod, kind: &str, cause: &str) -> String {
    let failing = |status: &Value| status["secrets"]["failing"][kind].clone();
    let status = pod.wait_status(&format!("report {cause}"), |it| failing(it)["cause"] == cause);
    failing(&status).to_string()
}

/// Waits until nothing is failing, being replaced or waiting for a restart.
#[track_caller]
fn wait_at_rest(pod: &Pod) {
    wait_for(&format!("the secrets of {pod:?} to be at rest"), || {
        let report = &pod.status()?["secrets"];
        ensure!(!report["tls"].is_null(), "a new sidecar has yet to look at them");
        let rotations = ["ca_rotation", "password_rotation", "sentinel_password_rotation"];
        ensure!(rotations.iter().all(|name| report[name].is_null()), "{report}");
        ensure!(report["failing"] == serde_json::json!({}), "{report}");
        ensure!(report["restart_needed"] == false, "{report}");
        Ok(())
    });
}

#[track_caller]
fn wait_rotation(pod: &Pod, name: &str, phase: &str) {
    pod.wait_status(&format!("reach {phase} in {name}"), |it| {
        it["secrets"][name]["phase"] == phase
    });
}

#[track_caller]
fn wait_trouble(pod: &Pod, cause: &str) {
    pod.wait_status(&format!("name {cause}"), |it| it["troubles"].to_string().contains(cause));
}

fn ping(pod: &Pod, access: &Access) -> Result<String> {
    access.connect(&pod.address())?.query(&["PING"])
}

fn refuses(pod: &Pod, access: &Access, error: &str) -> Result<()> {
    let outcome = ping(pod, access).map_err(|error| format!("{error:#}"));
    ensure!(outcome.as_ref().is_err_and(|text| text.contains(error)), "{pod:?} says {outcome:?}");
    Ok(())
}

fn run_id(pod: &Pod) -> String {
    pod.redis().info().unwrap()["run_id"].to_owned()
}

/// No secret is in the logs, the status or the metrics.
#[track_caller]
fn assert_hidden(pod: &Pod, secrets: &[&str]) {
    let pages = ["/v1/status", "/metrics"].map(|path| pod.get(path).unwrap().body).concat();
    let shown = pod.logs() + &pages;
    for secret in secrets {
        let line = shown.lines().find(|line| line.contains(secret));
        assert_eq!(line, None, "{pod:?} shows a secret");
    }
}
