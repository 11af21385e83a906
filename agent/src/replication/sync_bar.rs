//! Takes this replica out of Sentinel's elections as soon as a full sync begins.
//!
//! It runs beside the reconciler, which waits for silent members and rests while the server loads.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::act::apply;
use super::model::Server;
use super::observe::own_endpoint;
use super::plan::failover;
use crate::health::monitor::HealthMonitor;
use crate::model::settings::Topology;
use crate::pod::PodContext;

const SAME_LOOK: Duration = Duration::from_millis(100);
/// A full sync can follow a lost link at any moment.
const PERIOD_UNLINKED: Duration = Duration::from_millis(250);

pub async fn run(pods: watch::Receiver<PodContext>, monitor: Arc<HealthMonitor>) {
    let mut shapes = monitor.shapes();
    loop {
        shapes.mark_unchanged();
        let pod = pods.borrow().clone();
        let mut unlinked = false;
        if pod.settings.topology == Topology::Replication
            && pod.run_dir.managed()
            && let Some(server) = monitor.for_task(SAME_LOOK).await.snapshot.info().map(Server::new)
        {
            unlinked = !server.is_primary() && !server.link_up;
            let state = pod.state.peek().unwrap_or_default();
            let steps = failover::bar(own_endpoint(&pod), &server, &state.replication);
            // Some servers refuse CONFIG SET while they load, and are not elected then either.
            if let (Err(error), false) = (apply(&pod, &steps).await, server.loading) {
                tracing::warn!("{error:#}");
            }
        }
        tokio::select! {
            () = tokio::time::sleep(PERIOD_UNLINKED), if unlinked => {}
            changed = shapes.changed() => if changed.is_err() { return },
        }
    }
}
