//! Starts the switchovers that spread a cluster's primaries.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::actions::Actions;
use crate::model::{Request, RoleAssessment};
use crate::pod::PodContext;

/// A switchover is refused for a while after an election, and each attempt is logged.
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(10);

pub async fn run(
    pods: watch::Receiver<PodContext>,
    mut assessments: watch::Receiver<Arc<RoleAssessment>>,
    actions: Arc<Actions>,
) {
    loop {
        let wanted = assessments.wait_for(|it| it.spread_to.is_some()).await;
        let Ok(Some(to)) = wanted.map(|it| it.spread_to.clone()) else { return };
        let pod = pods.borrow().clone();
        if pod.authority().may_repair() && !actions.running() {
            tracing::info!("handing over to {to}, to spread the primaries over nodes and zones");
            let (to, expect_primary) = (to.to_string(), pod.settings.own_endpoint().to_string());
            let (to, expect_primary) = (Some(to), Some(expect_primary));
            actions.submit_unasked(Request::Switchover { to, expect_primary, peers: None });
        }
        tokio::time::sleep(BETWEEN_ATTEMPTS).await;
    }
}
