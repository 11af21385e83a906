//! When a scheduled backup is due, and which agent takes it.
//!
//! No agent leads. If two take the same backup, they write to one directory, and one manifest stays.

use std::time::Duration;

use crate::model::Timestamp;
use crate::model::backup::CronSchedule;
use crate::model::state::backup::BackupState;
use crate::model::status::Status;

/// After a failure the wait is as long as the backup is late, within these bounds.
const RETRY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(600));
/// How long each agent waits for the one before it, whose clock or schedule may differ.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(30);
/// A recorded time this far ahead comes from a clock that has since been set back.
const CLOCK_STEP: Duration = Duration::from_secs(300);

#[derive(Debug, PartialEq)]
pub struct Due {
    /// The time to take a backup for. Earlier ones are not made up for.
    pub latest: Timestamp,
    pub first_missed: Timestamp,
}

pub fn due(schedule: &CronSchedule, state: &BackupState, now: Timestamp) -> Option<Due> {
    let times = [state.scheduled_since, state.last.as_ref().map(|last| last.taken_at)];
    let covered = times.into_iter().flatten().filter(|time| *time < now + CLOCK_STEP).max();
    let first_missed = schedule.next_after(covered.unwrap_or_default()).filter(|it| *it <= now)?;
    Some(Due { latest: schedule.latest_by(now)?, first_missed })
}

/// `statuses` are those of the agents that answer, in the order of `peers`, with this one's at `own`.
pub fn is_own_turn(statuses: &[&Status], own: usize, due: Timestamp, now: Timestamp) -> bool {
    let reports =
        || statuses.iter().enumerate().filter_map(|(at, it)| Some((at, it, it.backup.as_ref()?)));
    if reports().any(|(.., report)| report.running) {
        return false;
    }
    let able = reports()
        .filter(|(_, it, report)| report.next.is_some() && it.paused.is_none() && !it.draining);
    let mut queue: Vec<_> = able
        .map(|(at, _, report)| {
            (report.failure.as_ref().map(|it| it.at).filter(|at| *at >= due), at)
        })
        .collect();
    // The one whose failure is oldest goes first, so a member with a fault of its own blocks nobody.
    queue.sort();
    let failed = queue.last().and_then(|(failed, _)| *failed);
    let start = failed.map_or(due, |failed| failed + failed.since(due).clamp(RETRY.0, RETRY.1));
    let place = queue.iter().position(|(_, at)| *at == own);
    place.is_some_and(|place| now >= start + TAKE_OVER_AFTER * place as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::state::backup::LastBackup;
    use crate::model::status::backup::{BackupReport, Failure};
    use crate::model::{Cause, Problem};

    fn at(seconds: u64) -> Timestamp {
        Timestamp::from_seconds(seconds)
    }

    #[test]
    fn only_the_latest_missed_time_is_made_up_for() {
        let schedule = "* * * * *".parse().unwrap();
        for (since, last, now, wanted) in [
            (10, None, 59, None),
            (10, None, 60, Some((60, 60))),
            (10, Some(60), 119, None),
            (10, Some(61), 250, Some((240, 120))),
            (130, Some(61), 170, None),
            (10, Some(9000), 70, Some((60, 60))),
        ] {
            let last = last.map(|it| LastBackup { taken_at: at(it), ..LastBackup::default() });
            let state =
                BackupState { scheduled_since: Some(at(since)), last, ..BackupState::default() };
            let wanted =
                wanted.map(|(latest, first)| Due { latest: at(latest), first_missed: at(first) });
            assert_eq!(due(&schedule, &state, at(now)), wanted, "{state:?} at {now}");
        }
    }

    #[test]
    fn the_first_able_agent_goes_and_the_next_takes_over() {
        let agent = |word: &str| {
            let problem = Problem::new(Cause::StoreFailed, "", "");
            let failure = word.parse().ok().map(|it| Failure { at: at(it), problem });
            let report = BackupReport {
                next: Some(at(999)),
                running: word == "running",
                failure,
                ..Default::default()
            };
            Status {
                backup: (word != "old").then_some(report),
                draining: word == "draining",
                ..Status::default()
            }
        };
        for (agents, now, going) in [
            ("idle idle", 100, &[0][..]),
            ("idle idle", 130, &[0, 1]),
            ("old draining idle idle", 100, &[2]),
            ("idle running", 500, &[]),
            ("50 idle", 100, &[0]),
            ("101 idle", 105, &[]),
            ("101 idle", 106, &[1]),
            ("101 120", 139, &[]),
            ("101 120", 140, &[0]),
        ] {
            let agents: Vec<_> = agents.split(' ').map(agent).collect();
            let statuses = Vec::from_iter(&agents);
            let found =
                (0..agents.len()).filter(|own| is_own_turn(&statuses, *own, at(100), at(now)));
            assert_eq!(Vec::from_iter(found), going, "{agents:?} at {now}");
        }
    }
}
