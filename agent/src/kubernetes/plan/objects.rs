//! The few fields of Kubernetes' objects that the agent reads.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;

use crate::model::{Cause, Problem, Timestamp};

const REPORT_OOM_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StatefulSet {
    metadata: Metadata,
    pub spec: SetSpec,
    status: SetStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    generation: u64,
    labels: BTreeMap<String, String>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SetSpec {
    pub replicas: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SetStatus {
    observed_generation: u64,
    update_revision: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    state: ContainerState,
    last_state: ContainerState,
}

/// At most one is set.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Details>,
    running: Option<Details>,
    terminated: Option<Details>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    reason: String,
    finished_at: Option<String>,
}

impl StatefulSet {
    /// `None` until the controller has seen the latest change.
    pub fn wanted_revision(&self) -> Option<&str> {
        let is_current = self.status.observed_generation >= self.metadata.generation;
        is_current.then_some(&self.status.update_revision)
    }
}

impl Pod {
    /// One that is being deleted comes back with the current template.
    pub fn is_outdated(&self, revision: &str) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.metadata.labels.get("controller-revision-hash").is_some_and(|it| it != revision)
    }

    /// Whether it is failing and serves nobody. A server may serve beside a failing sidecar.
    pub fn is_stuck(&self, port_is_closed: bool) -> bool {
        let PodStatus { container_statuses: own, init_container_statuses: sidecars, .. } =
            &self.status;
        let is_server = |it: &&Container| own.len() == 1 || it.name == "redis";
        own.iter().find(is_server).is_none_or(|server| server.state.running.is_none())
            || (port_is_closed && sidecars.iter().any(|it| it.state.waiting.is_some()))
    }

    pub fn recent_oom_kill(&self, now: Timestamp) -> Option<Problem> {
        let status = &self.status;
        status.container_statuses.iter().chain(&status.init_container_statuses).find_map(|it| {
            let end = it.state.terminated.as_ref().or(it.last_state.terminated.as_ref())?;
            let at = humantime::parse_rfc3339(end.finished_at.as_ref()?).ok()?;
            let at = Timestamp::from_seconds(at.duration_since(UNIX_EPOCH).ok()?.as_secs());
            (end.reason == "OOMKilled" && now.since(at) < REPORT_OOM_FOR).then(|| {
                Problem::new(
                    Cause::OomKilled,
                    format!("the container {} ran out of memory, and was killed at {at}", it.name),
                    "raise its memory limit, or lower `maxmemory`",
                )
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(server: Value, sidecar: Value) -> Pod {
        let status = json!({"containerStatuses": [server], "initContainerStatuses": [sidecar]});
        serde_json::from_value(json!({"status": status})).unwrap()
    }

    #[test]
    fn a_pod_is_stuck_only_if_its_server_serves_nobody() {
        for (server, sidecar, is_closed, is_stuck) in [
            ("running", "running", false, false),
            ("running", "running", true, false),
            ("running", "waiting", false, false),
            ("running", "waiting", true, true),
            ("waiting", "running", false, true),
            ("terminated", "running", false, true),
        ] {
            let pod = pod(json!({"state": {server: {}}}), json!({"state": {sidecar: {}}}));
            assert_eq!(pod.is_stuck(is_closed), is_stuck, "{server} {sidecar} {is_closed}");
        }
        assert!(Pod::default().is_stuck(false), "it has not been scheduled");
    }

    #[test]
    fn an_oom_kill_is_reported_for_ten_minutes() {
        for (reason, seconds, is_reported) in
            [("OOMKilled", 0, true), ("OOMKilled", 700, false), ("Error", 100, false)]
        {
            let end = json!({"reason": reason, "finishedAt": "1970-01-01T00:01:00Z"});
            let pod = pod(json!({"name": "redis", "lastState": {"terminated": end}}), json!({}));
            let kill = pod.recent_oom_kill(Timestamp::from_seconds(seconds));
            assert_eq!(kill.is_some(), is_reported, "{reason} {seconds}");
        }
    }
}
