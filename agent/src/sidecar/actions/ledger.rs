//! The record of actions: the running ones, the latest finished ones, and counts by outcome.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{ActionRecord, ActionState, Cause, Outcome, Problem, Request, Timestamp};
use crate::pod::progress::Progress;

const KEPT_FINISHED: usize = 64;

#[derive(Default)]
pub struct Ledger {
    running: Vec<Running>,
    finished: VecDeque<ActionRecord>,
    pub counts: BTreeMap<(&'static str, ActionState), u64>,
    issued: u64,
}

#[derive(Clone)]
pub struct Running {
    pub id: String,
    pub request: Request,
    pub progress: Progress,
    /// Started by the agent itself, so a pause stops it.
    pub unasked: bool,
    started_at: Timestamp,
}

pub enum Admission {
    New(Running),
    /// The same request is running already, or another one is in the way.
    Answered(ActionRecord),
}

impl Ledger {
    pub fn admit(
        &mut self,
        request: Request,
        progress: Progress,
        unasked: bool,
        now: Timestamp,
    ) -> Admission {
        if let Some(same) = self.running.iter().find(|running| running.request == request) {
            return Admission::Answered(same.record());
        }
        self.issued += 1;
        // The time keeps a restarted agent from giving an old ID to another action.
        let id = format!("{}-{}", now.0, self.issued);
        let admitted = Running { id, request, progress, unasked, started_at: now };
        let rivals = self.running.iter().filter(|other| {
            other.request.changes_topology() && admitted.request.changes_topology()
        });
        // An action that the agent started itself yields to a requested one, and resumes later.
        let in_the_way = rivals.clone().find(|other| unasked || !other.unasked);
        // A drain stops whatever runs, and waits for the lock.
        match in_the_way.filter(|_| !matches!(admitted.request, Request::Drain { .. })) {
            Some(other) => {
                let problem = busy(&format!("`{}` (action {})", other.request.name(), other.id));
                Admission::Answered(self.close(&admitted, Outcome::Refused(problem), now))
            }
            None => {
                rivals.filter(|other| other.unasked).for_each(|other| other.progress.cancel());
                self.running.push(admitted.clone());
                Admission::New(admitted)
            }
        }
    }

    pub fn close(&mut self, action: &Running, outcome: Outcome, now: Timestamp) -> ActionRecord {
        self.running.retain(|running| running.id != action.id);
        let record = action.record().finished(outcome, now);
        *self.counts.entry((action.request.name(), record.state)).or_default() += 1;
        self.finished.truncate(KEPT_FINISHED - 1);
        self.finished.push_front(record.clone());
        record
    }

    pub fn changing_topology(&self) -> Option<&Running> {
        self.running.iter().rfind(|running| running.request.changes_topology())
    }

    pub fn unasked(&self) -> Vec<Running> {
        self.running.iter().filter(|running| running.unasked).cloned().collect()
    }

    /// The change of topology that runs, else the backup.
    pub fn cancellable(&self) -> Option<&Running> {
        let is_backup = |running: &&Running| matches!(running.request, Request::Backup { .. });
        self.changing_topology().or_else(|| self.running.iter().find(is_backup))
    }

    pub fn get(&self, id: &str) -> Option<ActionRecord> {
        let running = self.running.iter().find(|running| running.id == id);
        running
            .map(Running::record)
            .or_else(|| self.finished.iter().find(|record| record.id == id).cloned())
    }

    pub fn current_or_latest(&self) -> Option<ActionRecord> {
        self.cancellable().map(Running::record).or_else(|| self.finished.front().cloned())
    }
}

impl Running {
    pub fn record(&self) -> ActionRecord {
        let (message, progress) = self.progress.latest();
        ActionRecord {
            message,
            progress,
            ..ActionRecord::started(&self.id, &self.request, self.started_at)
        }
    }
}

pub fn busy(holder: &str) -> Problem {
    Problem::new(
        Cause::ActionRunning,
        format!("{holder} is running"),
        "try again when it has ended, or run `redis-agent cancel`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(ledger: &mut Ledger, request: Request) -> Result<Running, Box<ActionRecord>> {
        match ledger.admit(request, Progress::default(), false, Timestamp(1)) {
            Admission::New(running) => Ok(running),
            Admission::Answered(record) => Err(record.into()),
        }
    }

    #[test]
    fn one_change_of_topology_runs_at_a_time_and_a_repeat_joins_it() {
        let mut ledger = Ledger::default();
        let rebalance = Request::Rebalance { dry_run: false };
        let first = admit(&mut ledger, rebalance.clone()).unwrap();
        assert_eq!(admit(&mut ledger, rebalance).err().unwrap().id, first.id);
        let other = admit(&mut ledger, Request::Promote { accept_data_loss: false }).err().unwrap();
        assert_eq!(other.state, ActionState::Busy);
        assert!(other.message.contains("`rebalance`"), "{}", other.message);
        assert!(admit(&mut ledger, Request::Reload {}).is_ok());
        assert!(admit(&mut ledger, Request::Drain { stop: true }).is_ok());
    }

    #[test]
    fn history_is_bounded_and_counts_are_not() {
        let mut ledger = Ledger::default();
        let ids: Vec<String> = (0..100)
            .map(|_| {
                let action = admit(&mut ledger, Request::Reload {}).unwrap();
                ledger.close(&action, Outcome::Done(String::new()), Timestamp(2)).id
            })
            .collect();
        assert_eq!(ids.iter().filter(|id| ledger.get(id).is_some()).count(), KEPT_FINISHED);
        assert!(ledger.get(&ids[99]).is_some());
        assert_eq!(ledger.counts[&("reload", ActionState::Done)], 100);
    }
}
