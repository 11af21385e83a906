//! Keeps a label on this pod equal to its role, so that a Service can select by it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use hyper::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use super::api::{Account, refused_with};
use super::plan::objects::Pod;
use super::plan::report::sibling_pods;
use crate::model::{Backoff, Role, Schedule};
use crate::pod::PodContext;

/// A restarted sidecar gets this long to learn the role, so that it does not take a healthy
/// primary out of its Service.
const FIRST_ROLE_WAIT: Duration = Duration::from_secs(10);
/// The label is set again this often, in case someone else has changed it.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// Soon after a change, an old primary's last request may undo it. The reply also tells why a
/// container has ended, which the kubelet reports a moment later.
const REPEAT_SOON: Duration = Duration::from_secs(5);
const RETRIES: Schedule = Schedule::millis(250, 2.0, 4000);

/// While the role is unknown the pod has no such label. Ends when the sender is dropped.
pub async fn run(
    key: String,
    pods: watch::Receiver<PodContext>,
    mut roles: watch::Receiver<Option<Role>>,
    own_pod: watch::Sender<Option<Pod>>,
) {
    let _ = timeout(FIRST_ROLE_WAIT, roles.wait_for(Option::is_some)).await;
    let (name, mut retry, mut last_report) = (pod_name(), Backoff::default(), None);
    loop {
        let (role, account) = (*roles.borrow_and_update(), Account::of(&pods.borrow().settings));
        let labelled =
            set_label(&account, &name, &key, role).await.map(|pod| own_pod.send_replace(Some(pod)));
        let report = labelled.map(|_| role).map_err(|error| format!("{error:#}"));
        let is_news = last_report.as_ref() != Some(&report);
        match &report {
            _ if !is_news => {}
            Ok(Some(role)) => tracing::info!("labelled this pod {key}={}", role.as_str()),
            Ok(None) => {
                tracing::info!("this pod has no label {key} while its role is unknown or changing")
            }
            Err(error) => tracing::warn!("cannot set this pod's label {key}: {error}"),
        }
        let mut pause = if is_news || role.is_none() { REPEAT_SOON } else { REPEAT_AFTER };
        match report {
            Ok(_) => retry = Backoff::default(),
            Err(_) => pause = retry.next(RETRIES),
        }
        if report == Ok(Some(Role::Primary)) && *roles.borrow() == role {
            let siblings = sibling_pods(&pods.borrow().settings.group, &name);
            join_all(siblings.iter().map(|sibling| take_label(&account, sibling, &key))).await;
        }
        last_report = Some(report);

        if let Ok(Err(_closed)) = timeout(pause, roles.wait_for(|now| *now != role)).await {
            return;
        }
    }
}

async fn set_label(account: &Account, pod: &str, key: &str, role: Option<Role>) -> Result<Pod> {
    // In a merge patch, null removes the key.
    let patch = json!({"metadata": {"labels": {key: role.map(Role::as_str)}}});
    account.call(Method::PATCH, &format!("pods/{pod}"), patch).await.map_err(|error| {
        match refused_with(&error) {
            Some(StatusCode::FORBIDDEN) => {
                anyhow!("{error}; give the pod's service account the RBAC permission `patch` on this pod")
            }
            Some(StatusCode::NOT_FOUND) => anyhow!("{error}; set POD_NAME from metadata.name"),
            _ => error,
        }
    })
}

/// An old primary cannot remove its own label if its node or its sidecar is dead.
async fn take_label(account: &Account, pod: &str, key: &str) {
    let path = format!("/metadata/labels/{}", key.replace('/', "~1"));
    let patch = json!([
        {"op": "test", "path": path, "value": Role::Primary.as_str()},
        {"op": "remove", "path": path},
    ]);
    match account.call::<IgnoredAny>(Method::PATCH, &format!("pods/{pod}"), patch).await {
        Ok(_) => tracing::info!("removed the label {key} from {pod}, which was the primary"),
        Err(error) if refused_with(&error) == Some(StatusCode::UNPROCESSABLE_ENTITY) => {}
        Err(error) => tracing::debug!("cannot remove the label {key} from {pod}: {error:#}"),
    }
}

/// On the host's network the hostname is the node's, so the variables come first.
fn pod_name() -> String {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    variable("REDIS_AGENT_POD_NAME").or_else(|| variable("POD_NAME")).unwrap_or_else(|| {
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        hostname.split('.').next().unwrap_or_default().to_owned()
    })
}
