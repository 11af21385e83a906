//! Replaces the outdated pods that a StatefulSet's rolling update would never reach.
//!
//! The update begins with the highest ordinal and waits until that pod is ready. It waits for good
//! if that pod needs a lower one, which is failing because it has the old template.

use std::time::Duration;

use anyhow::Result;
use hyper::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Account, refused_with};
use super::plan::objects::{Pod, StatefulSet};
use crate::client::stream;
use crate::model::{Endpoint, FaultKind};

const PERIOD: Duration = Duration::from_secs(3);
const DIAL_DEADLINE: Duration = Duration::from_secs(2);

/// Ends when no pod of `sets` is outdated. The caller sets the deadline. The pods in `also` are
/// replaced even though they serve.
pub async fn replace_stuck_pods(
    account: &Account,
    mut sets: Vec<String>,
    also: &[String],
    port: u16,
) -> Result<()> {
    loop {
        for name in sets.clone() {
            match pass(account, &name, also, port).await {
                Ok(is_updated) => sets.retain(|it| !is_updated || *it != name),
                Err(error) if refused_with(&error) == Some(StatusCode::FORBIDDEN) => {
                    return Err(error);
                }
                Err(error) => tracing::warn!("cannot check {name}: {error:#}"),
            }
        }
        if sets.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// Returns whether every pod has the current template.
async fn pass(account: &Account, name: &str, also: &[String], port: u16) -> Result<bool> {
    let set: StatefulSet =
        account.call(Method::GET, &format!("statefulsets/{name}"), Value::Null).await?;
    let Some(revision) = set.wanted_revision() else { return Ok(false) };
    let mut is_updated = true;
    for name in (0..set.spec.replicas).map(|ordinal| format!("{name}-{ordinal}")) {
        let object = format!("pods/{name}");
        let pod: Pod = match account.call(Method::GET, &object, Value::Null).await {
            Err(error) if refused_with(&error) == Some(StatusCode::NOT_FOUND) => continue,
            pod => pod?,
        };
        if !pod.is_outdated(revision) {
            continue;
        }
        is_updated = false;
        // A TLS server logs each dial, so it is dialled only if the answer matters.
        let is_closed = pod.is_stuck(true) && is_closed(&pod, port).await;
        if also.contains(&name) || pod.is_stuck(is_closed) {
            tracing::info!("deleting {name}, as the rolling update cannot get past it");
            let this_one = json!({"preconditions": {"uid": pod.metadata.uid}});
            account.call::<IgnoredAny>(Method::DELETE, &object, this_one).await?;
        }
    }
    Ok(is_updated)
}

async fn is_closed(pod: &Pod, port: u16) -> bool {
    let Ok(host) = pod.status.pod_ip.parse() else { return false };
    let dialled = stream::within(DIAL_DEADLINE, stream::tcp(&Endpoint::new(host, port))).await;
    matches!(dialled, Err(FaultKind::Closed))
}
