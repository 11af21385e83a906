//! The operators' controllers cannot run here, so these tests play their part.
//!
//! Pods get the operators' variables and paths, and run the commands that our manifests name.

mod container;
mod kubeblocks;
mod opstree;
mod services;

use redis_agent_tests::*;
use serde_json::Value;

fn manifest(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn words(list: &Value) -> Vec<String> {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap().to_owned()).collect()
}

fn wait_for_link(pod: &Pod) {
    wait_for(&format!("the link of {pod:?}"), || {
        pod.info()?.expect("master_link_status", "up").map(drop)
    });
}

fn wait_for_app_user(pod: &Pod) {
    let access = pod.access().with_user("app", "app pass");
    wait_for(&format!("the user `app` on {pod:?}"), || access.connect(&pod.address()));
}

/// `SENTINEL FAILOVER`, once Sentinel has seen that `candidate` in its present run can be elected.
fn fail_over(sentinel: &Pod, group: &str, candidate: &Pod) {
    wait_for("a failover", || {
        let (mut link, info) = (sentinel.connect()?, candidate.info()?);
        let replicas: Vec<_> = link.query(&["SENTINEL", "REPLICAS", group])?;
        let is_fit =
            |view: Fields| view["runid"] == info["run_id"] && &view["slave-priority"] == "100";
        anyhow::ensure!(replicas.into_iter().map(Fields).any(is_fit), "it has no candidate");
        link.query::<()>(&["SENTINEL", "FAILOVER", group])
    });
    wait_for("the new primary", || candidate.info()?.expect("role", "master").map(drop));
}
