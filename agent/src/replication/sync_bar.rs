//! Takes this replica out of Sentinel's elections as soon as a full sync begins.
//!
//! It runs separately, as the reconciler waits for silent members and idles during a load.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::model::Server;
use super::observe::ReplicationAccess;
use super::plan::failover;
use crate::health::monitor::HealthMonitor;
use crate::model::{Info, Topology};
use crate::pod::PodContext;

const SAME_LOOK: Duration = Duration::from_millis(100);
/// A full sync can follow a lost link at any moment.
pub const PERIOD_UNLINKED: Duration = Duration::from_millis(250);

pub async fn run(pods: watch::Receiver<PodContext>, monitor: Arc<HealthMonitor>) {
    let mut shapes = monitor.shapes();
    loop {
        shapes.mark_unchanged();
        let pod = pods.borrow().clone();
        let unlinked = pod.settings.topology == Topology::Replication
            && pod.run_dir.managed()
            && match monitor.for_task(SAME_LOOK).await.snapshot.info() {
                Some(info) => check(&pod, info).await,
                None => false,
            };
        tokio::select! {
            () = tokio::time::sleep(PERIOD_UNLINKED), if unlinked => {}
            changed = shapes.changed() => if changed.is_err() { return },
        }
    }
}

/// Returns whether the server is a replica without a link.
pub async fn check(pod: &impl ReplicationAccess, info: &Info) -> bool {
    let (server, state) = (Server::new(info), pod.state().unwrap_or_default());
    for step in failover::bar(pod.settings().own_endpoint(), &server, &state.replication) {
        if let Err(error) = pod.apply(&step).await {
            // Some servers refuse CONFIG SET while they load, and are not elected then either.
            if !server.loading {
                tracing::warn!("{error:#}");
            }
            break;
        }
    }
    !server.is_primary() && !server.link_up
}
