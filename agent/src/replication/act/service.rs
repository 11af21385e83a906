//! Waits until the primary Service has dropped a primary that is about to hand over.
//!
//! By default kube-proxy applies changes once a second at most. So the removal can take that long,
//! and a handover that comes soon after it is in time for the very next update.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::client::stream::within;
use crate::pod::PodContext;
use crate::pod::drive::wait_until;

const TIMEOUT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);
/// Some proxies drop the packets for an empty Service, and do not refuse them.
const DIAL_TIMEOUT: Duration = Duration::from_millis(250);
/// Only this node's view of the Service can be seen from here.
const OTHER_NODES: Duration = Duration::from_millis(250);
const WITHOUT_ITS_NAME: Duration = Duration::from_millis(1300);

pub async fn await_empty(pod: &PodContext) {
    let Some(service) = &pod.settings.agent.primary_service else {
        return sleep(WITHOUT_ITS_NAME).await;
    };
    let is_empty = async || within(DIAL_TIMEOUT, pod.dialer.peer_stream(service)).await.is_err();
    // The label is still there at first, so a failure now means that this pod cannot tell.
    if is_empty().await {
        return sleep(WITHOUT_ITS_NAME - DIAL_TIMEOUT).await;
    }
    if !wait_until(Instant::now() + TIMEOUT, POLL, is_empty).await {
        tracing::warn!(
            "{service} still leads to the old primary after {TIMEOUT:?}, so its clients may get \
             READONLY for a moment; see the log of that pod's sidecar"
        );
    }
    sleep(OTHER_NODES).await;
}
