//! What the agent tells the Kubernetes API, where its pod has access: the role label, Events and
//! the Lease.
//!
//! The tasks of the label and the Events share only channels with the rest, so an API server outage affects nothing else.

mod api;
mod events;
pub mod lease;
mod plan;
pub mod pod_ips;
mod role_label;
pub mod rollout;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Notify, mpsc, watch};

pub use self::api::Account;
use self::plan::report::{Reporter, asks_to_leave_service};
use crate::health::monitor::{Observation, set_if_changed};
use crate::model::{Problem, Role};
use crate::pod::PodContext;
use crate::store::clock;

/// More Events than this are dropped while the API server is away.
const QUEUED_EVENTS: usize = 16;
const PEERS_TIMEOUT: Duration = Duration::from_millis(500);

/// `oom_kill` holds a recent OOM kill in this pod, which only Kubernetes knows of.
pub async fn report(
    key: String,
    pod: watch::Receiver<PodContext>,
    mut observations: watch::Receiver<Option<Arc<Observation>>>,
    oom_kill: watch::Sender<Option<Problem>>,
    nudges: Arc<Notify>,
) {
    let (label, labels) = watch::channel(None);
    let (own_pod, own_pods) = watch::channel(None);
    let (events, queue) = mpsc::channel(QUEUED_EVENTS);
    tokio::spawn(events::run(pod.clone(), queue, own_pods.clone()));
    tokio::spawn(role_label::run(key, pod.clone(), labels, own_pod));
    let mut reporter = Reporter::default();
    loop {
        let is_labelled_primary = *label.borrow() == Some(Role::Primary);
        tokio::select! {
            changed = observations.changed() => if changed.is_err() { return },
            () = nudges.notified(), if is_labelled_primary => {
                let pod = pod.borrow().clone();
                if Box::pin(is_about_to_hand_over(&pod)).await {
                    reporter.leave_service(Instant::now());
                }
            }
        }
        let Some(seen) = observations.borrow_and_update().clone() else { continue };
        let (health, now) = (&seen.health, Instant::now());
        set_if_changed(&label, reporter.label(health, now));
        let mut news = reporter.events(health, seen.snapshot.info(), now);
        let kill = own_pods.borrow().as_ref().and_then(|it| it.recent_oom_kill(clock::now()));
        if let (true, Some(kill)) = (set_if_changed(&oom_kill, kill.clone()), kill) {
            tracing::warn!(cause = kill.cause.as_str(), "{kill}");
            news.push(plan::report::Event::warning("OOMKilled", kill.to_string()));
        }
        for event in news {
            let _dropped_if_full = events.try_send(event);
        }
    }
}

/// Anyone may nudge, so the reason is looked up. A `drain` cannot remove the label itself, as the
/// server's container has no access to the API.
async fn is_about_to_hand_over(pod: &PodContext) -> bool {
    let (group, own) = (&pod.settings.group, pod.settings.own_endpoint());
    // This pod is asked like the others, because this thread must not wait for the volume.
    let statuses = group.peers.iter().map(|member| pod.dialer.status_of(member, group));
    let asks = FuturesUnordered::from_iter(statuses)
        .any(async |status| status.is_ok_and(|it| asks_to_leave_service(&it, own)));
    tokio::time::timeout(PEERS_TIMEOUT, asks).await.unwrap_or(false)
}
