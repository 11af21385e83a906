//! The sidecar's loop that starts scheduled backups.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::plan::schedule::{self, Due};
use super::{Backups, learn, status_of, survey};
use crate::model::backup::CronSchedule;
use crate::model::{Member, Problem, Timestamp};
use crate::pod::PodContext;
use crate::store::clock;

/// The wall clock can step, so no sleep is longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const WHILE_DUE: Duration = Duration::from_secs(1);
/// Each member looks this much later than the one before it. Most then find the backup under way.
const STAGGER: Duration = Duration::from_millis(100);

/// `start` begins the backup for a scheduled time.
pub async fn run(
    mut pods: watch::Receiver<PodContext>,
    backups: Arc<Backups>,
    start: impl Fn(Timestamp),
) {
    let mut taker = None;
    loop {
        let pod = pods.borrow_and_update().clone();
        let rest =
            Box::pin(look(&pod, &backups, &mut taker, &start)).await.unwrap_or_else(|problem| {
                tracing::warn!(
                    cause = problem.cause.as_str(),
                    "no backup can be scheduled: {problem}"
                );
                Some(LONGEST_SLEEP)
            });
        tokio::select! {
            () = tokio::time::sleep(rest.unwrap_or_default().min(LONGEST_SLEEP)), if rest.is_some() => {}
            changed = pods.changed() => if changed.is_err() { return },
        }
    }
}

/// Returns when to look again. `taker` is the member that was last seen taking a backup.
async fn look(
    pod: &PodContext,
    backups: &Backups,
    taker: &mut Option<Member>,
    start: &impl Fn(Timestamp),
) -> Result<Option<Duration>, Problem> {
    let (schedule, now) = (pod.settings.backup.schedule.as_ref(), clock::now());
    let is_scheduled = schedule.is_some();
    if is_scheduled || backups.report.borrow().next.is_some() {
        let since = move |old: Option<Timestamp>| old.or(Some(now)).filter(|_| is_scheduled);
        pod.state
            .change(move |state| {
                let state = state.backup.get_or_insert_default();
                state.scheduled_since = since(state.scheduled_since);
            })
            .await?;
    }
    let (next, due) = match schedule {
        Some(schedule) => (schedule.next_after(now), due(pod, schedule)?),
        None => (None, None),
    };
    backups.report.send_modify(|it| {
        (it.next, it.overdue_since) = (next, due.as_ref().map(|it| it.first_missed))
    });
    let members = pod.settings.data_members();
    let place = members.iter().position(|member| pod.settings.is_own(member));
    let (Some(schedule), Some(place)) = (schedule, place) else { return Ok(None) };
    if due.is_none() {
        return Ok(next.map(|next| next.since(now) + STAGGER * place as u32));
    }
    // Asking only that one keeps a large cluster quiet during a long backup.
    if let Some(member) = taker
        && status_of(pod, member).await.is_some_and(|it| it.backup.is_some_and(|it| it.running))
    {
        return Ok(Some(WHILE_DUE));
    }
    let agents = survey(pod).await;
    learn(pod, agents.iter().map(|(_, status)| status)).await?;
    let running = agents.iter().find(|(_, it)| it.backup.as_ref().is_some_and(|it| it.running));
    *taker = running.map(|(member, _)| member.clone());
    let Some(Due { latest, .. }) = self::due(pod, schedule)? else {
        return Ok(Some(Duration::ZERO));
    };
    let statuses: Vec<_> = agents.iter().map(|(_, status)| status).collect();
    let own = agents.iter().position(|(member, _)| pod.settings.is_own(member));
    if own.is_some_and(|own| schedule::is_own_turn(&statuses, own, latest, clock::now())) {
        start(latest);
    }
    Ok(Some(WHILE_DUE + STAGGER * members.len() as u32))
}

fn due(pod: &PodContext, schedule: &CronSchedule) -> Result<Option<Due>, Problem> {
    Ok(pod.state.peek()?.backup.as_ref().and_then(|it| schedule::due(schedule, it, clock::now())))
}
