//! Pauses the writes of a primary that Sentinel may be replacing.
//!
//! It runs separately, as the reconciler waits for silent members just when the fence is needed.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::watch;

use super::model::Server;
use super::observe::{ReplicationAccess, view_within};
use super::plan::fence::{self, PATIENCE, PERIOD};
use crate::model::{Problem, RoleAssessment, Succession};
use crate::pod::PodContext;
use crate::sentinel::model::SentinelViews;

/// `fenced` holds the reason while writes are paused.
pub async fn run(
    pods: watch::Receiver<PodContext>,
    mut assessments: watch::Receiver<Arc<RoleAssessment>>,
    fenced: watch::Sender<Option<Problem>>,
) {
    loop {
        let (pod, was_paused) = (pods.borrow().clone(), fenced.borrow().is_some());
        let succession = assessments.borrow_and_update().succession.clone();
        if succession.is_none() && !was_paused {
            if assessments.changed().await.is_err() {
                return;
            }
            continue;
        }
        let is_on = || {
            let authority = pod.authority();
            pod.settings.group.fence && authority.may_override() && !authority.paused
        };
        match Box::pin(check(&pod, succession.as_ref(), is_on, was_paused)).await {
            Ok(reason) => {
                if let Some(why) = reason.as_ref().filter(|_| !was_paused) {
                    tracing::warn!(cause = why.cause.as_str(), "{why}");
                }
                fenced.send_replace(reason);
            }
            Err(error) => tracing::debug!("cannot check the fence: {error:#}"),
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// One round. While every replica follows, it asks only this pod's server.
pub async fn check(
    pod: &impl ReplicationAccess,
    succession: Option<&Succession>,
    is_on: impl Fn() -> bool,
    was_paused: bool,
) -> Result<Option<Problem>> {
    let read = async || pod.info(None, "replication").await.map(|info| Server::new(&info));
    let (mut server, mut reason) = (read().await?, None);
    let is_exposed = |it: &&Succession| fence::lost_replica(it, &server).is_some() && is_on();
    if let Some(succession) = succession.filter(is_exposed) {
        let sentinels = pod.settings().group.sentinels.iter();
        let views = join_all(sentinels.map(|it| view_within(pod, &it.endpoint, PATIENCE))).await;
        server = read().await?;
        reason = fence::reason(succession, &server, &SentinelViews(views));
    }
    if let Some(step) = fence::step(reason.is_some(), was_paused, &server) {
        pod.apply(&step).await?;
    }
    Ok(reason)
}
