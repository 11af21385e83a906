//! Which acknowledged writes may be lost, and which must last.

use std::fmt;
use std::time::Instant;

use redis_agent_tests::{Ack, Router};

/// Each later operation reads these back too, so that a late rollback is seen.
const KEPT_OF_EACH_OPERATION: usize = 60;

/// A fault of one server. Redis replicates asynchronously, so it may take writes with it.
pub struct Casualty {
    /// Each `host:port` that clients may know it by.
    pub addresses: Vec<String>,
    /// Its replicas held all that it had acknowledged by then.
    pub replicated_until: Instant,
    /// When it came back to life, if it has several replicas. One may have been elected by then,
    /// while another still confirms its writes.
    pub resumed_at: Option<Instant>,
}

#[derive(Default)]
pub struct Ledger {
    kept: Vec<String>,
}

#[derive(Default)]
pub struct Totals {
    pub operations: usize,
    pub acknowledged: usize,
    pub lost_with_a_server: usize,
    /// Of those, the ones that a replica confirmed after another had been elected.
    pub passed_over: usize,
    pub wrongly_lost: usize,
}

impl Casualty {
    fn excuses(&self, ack: &Ack) -> bool {
        (!ack.confirmed || self.resumed_at.is_some_and(|resumed| ack.at >= resumed))
            && ack.at >= self.replicated_until
            && self.addresses.iter().any(|address| **address == *ack.by)
    }
}

impl Ledger {
    pub fn keep(&mut self, keys: impl Iterator<Item = String>) {
        self.kept.extend(keys);
    }

    /// Reads back all the writes of one operation, and the kept ones of those before.
    pub fn audit(
        &mut self,
        router: &mut Router,
        acks: &[Ack],
        casualty: Option<&Casualty>,
        totals: &mut Totals,
    ) -> Result<String, String> {
        let missing = router.missing(acks.iter().map(|ack| ack.key.clone()));
        let missing = std::collections::BTreeSet::from_iter(missing);
        let (lost, present): (Vec<_>, Vec<_>) =
            acks.iter().partition(|ack| missing.contains(&ack.key));
        let (excused, wrong): (Vec<&Ack>, Vec<_>) =
            lost.into_iter().partition(|ack| casualty.is_some_and(|server| server.excuses(ack)));
        let older = router.missing(self.kept.iter().cloned());

        totals.acknowledged += acks.len();
        totals.lost_with_a_server += excused.len();
        totals.passed_over += excused.iter().filter(|ack| ack.confirmed).count();
        totals.wrongly_lost += wrong.len() + older.len();
        if !older.is_empty() {
            let (count, total) = (older.len(), self.kept.len());
            return Err(format!("{count} of {total} older keys are lost, first {}", older[0]));
        }
        if let (Some(first), Some(last)) = (wrong.first(), wrong.last()) {
            let confirmed = wrong.iter().filter(|ack| ack.confirmed).count();
            let when = |ack: &Ack| format!("{:.2?} ago by {}", ack.at.elapsed(), ack.by);
            return Err(format!(
                "{} writes are lost, {confirmed} of them confirmed by a replica; acknowledged from {} to {}",
                wrong.len(),
                when(first),
                when(last)
            ));
        }
        let stride = present.len().div_ceil(KEPT_OF_EACH_OPERATION).max(1);
        self.keep(present.iter().step_by(stride).map(|ack| ack.key.clone()));
        Ok(format!("{} acknowledged, {} lost with the failed server", acks.len(), excused.len()))
    }
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.operations += other.operations;
        self.acknowledged += other.acknowledged;
        self.lost_with_a_server += other.lost_with_a_server;
        self.passed_over += other.passed_over;
        self.wrongly_lost += other.wrongly_lost;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} operations passed; {} writes acknowledged, {} lost with a failed server \
             ({} of them confirmed by a replica that was passed over), {} lost against the promises",
            self.operations,
            self.acknowledged,
            self.lost_with_a_server,
            self.passed_over,
            self.wrongly_lost
        )
    }
}
