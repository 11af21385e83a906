//! Records Events on this pod, for `kubectl describe` and `kubectl events`.

use anyhow::Result;
use hyper::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{mpsc, watch};

use super::api::Account;
use super::plan::objects::{Metadata, Pod};
use super::plan::report::Event;
use crate::pod::PodContext;
use crate::settings;
use crate::store::clock;

/// An Event that cannot be sent is dropped, as the log has the same news.
pub async fn run(
    pods: watch::Receiver<PodContext>,
    mut queue: mpsc::Receiver<Event>,
    mut own_pods: watch::Receiver<Option<Pod>>,
) {
    let mut has_warned = false;
    while let Some(event) = queue.recv().await {
        let known = own_pods.wait_for(Option::is_some).await.map(|pod| pod.clone());
        let Ok(Some(Pod { metadata, .. })) = known else { return };
        let account = Account::of(&pods.borrow().settings);
        if let (Err(error), false) = (send(&account, &metadata, event).await, has_warned) {
            tracing::warn!(
                "cannot record an Event, which needs the RBAC permission `create` on events: {error:#}"
            );
            has_warned = true;
        }
    }
}

async fn send(
    account: &Account,
    Metadata { name, uid, .. }: &Metadata,
    event: Event,
) -> Result<IgnoredAny> {
    let now = clock::now().to_string();
    let message = settings::chart().map(|it| it.adapt(&event.message)).unwrap_or(event.message);
    let body = json!({
        "metadata": {"generateName": format!("{name}.")},
        "involvedObject":
            {"apiVersion": "v1", "kind": "Pod", "namespace": account.namespace()?, "name": name, "uid": uid},
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": message,
        "source": {"component": "redis-agent"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    account.call(Method::POST, "events", body).await
}
