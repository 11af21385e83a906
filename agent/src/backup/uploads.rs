//! The sidecar's loop that uploads this member's snapshot when an agent's order names it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;

use super::plan::layout;
use super::worker::{self, Job};
use super::{Backups, learn, status_of};
use crate::model::backup::SnapshotEntry;
use crate::model::status::backup::{Order, Upload};
use crate::model::{Cause, Member, Problem};
use crate::pod::PodContext;

/// Anyone may send hints, so this limits the cost of a flood of them.
const BETWEEN_HINTS: Duration = Duration::from_millis(50);
const CHECK_ORDER: Duration = Duration::from_secs(1);
/// The upload is cancelled if the agent that ordered it has not answered for this long.
const SILENCE: Duration = Duration::from_secs(15);

pub async fn run(pods: watch::Receiver<PodContext>, backups: Arc<Backups>) {
    let mut hints = backups.hints.subscribe();
    while hints.wait_for(|hints| !hints.is_empty()).await.is_ok() {
        let (pod, hints) = (pods.borrow().clone(), backups.hints.send_replace(Default::default()));
        for member in pod.settings.data_members().iter().filter(|it| hints.contains(&it.endpoint)) {
            Box::pin(follow_hint(&pod, &backups, member)).await;
        }
        tokio::time::sleep(BETWEEN_HINTS).await;
    }
}

async fn follow_hint(pod: &PodContext, backups: &Backups, taker: &Member) {
    let Some(status) = status_of(pod, taker).await else { return };
    if let Err(problem) = learn(pod, [&status].into_iter()).await {
        tracing::warn!("{problem}");
    }
    let is_new = |order: &Order| {
        backups.report.borrow().upload.as_ref().is_none_or(|it| it.attempt != order.attempt)
    };
    let Some(order) = status.backup.and_then(|it| it.order).filter(is_new) else { return };
    let own = pod.settings.own_endpoint();
    let Some(index) = order.snapshots.iter().position(|it| it.member == *own) else { return };
    let upload = Upload { attempt: order.attempt.clone(), ..Upload::default() };
    backups.report.send_modify(|report| report.upload = Some(upload));
    let stored = upload_snapshot(pod, backups, taker, &order, index).await;
    let stored = stored
        .map_err(|error| Problem::from_error(&error, Cause::BackupFailed, "take the backup again"));
    show(backups, |upload| match stored {
        Ok(entry) => upload.stored = Some(entry),
        // It says nothing against this member, so it must not count when the next one is chosen.
        Err(problem) if problem.cause == Cause::Cancelled => upload.progress = None,
        Err(problem) => upload.problem = Some(problem),
    });
}

async fn upload_snapshot(
    pod: &PodContext,
    backups: &Backups,
    taker: &Member,
    order: &Order,
    index: usize,
) -> Result<SnapshotEntry> {
    let settings = &pod.settings;
    let url = settings.backup.url.as_ref().context("`backup_url` is not set")?;
    let Order { series, id, attempt, encrypted, snapshots } = order;
    ensure!(
        *encrypted != settings.backup.recipients.is_empty(),
        "the members' `backup_recipients` differ"
    );
    let is_valid =
        layout::time_of(series).and(layout::time_of(id)).is_some() && layout::is_token(attempt);
    ensure!(is_valid, "the order has no valid name");
    let url = url.join(layout::group_name(settings)).join(series).join(id);
    let url = url.join(&layout::snapshot_name(index, attempt, *encrypted));
    let (mut checked, mut seen) = (Instant::now(), Instant::now());
    let check = async |amount| {
        show(backups, |upload| upload.progress = Some(amount));
        if checked.elapsed() < CHECK_ORDER {
            return Ok(());
        }
        let report = status_of(pod, taker).await.map(|it| it.backup.and_then(|it| it.order));
        checked = Instant::now();
        match report {
            Some(Some(now)) if now.attempt == *attempt => seen = checked,
            None if seen.elapsed() < SILENCE => {}
            _ => bail!(Problem::new(Cause::Cancelled, "the backup was given up", "take it again")),
        }
        Ok(())
    };
    worker::run(settings, Job::Upload { url, save: snapshots[index].save.clone() }, check).await
}

fn show(backups: &Backups, change: impl FnOnce(&mut Upload)) {
    backups.report.send_modify(|report| change(report.upload.get_or_insert_default()));
}
