//! When to abort a `FAILOVER` that does not end.
//!
//! An abort just as the target accepts the role causes a split brain. A server that has just
//! stalled may be in that very exchange, so it first gets a moment to finish.

use std::time::Duration;

/// Redis 6.2 and its target can each block for 5 s, waiting for the other's reply over TLS.
pub const LONGEST_STALL: Duration = Duration::from_secs(8);
/// A reply that takes longer shows that the server was held up.
const STALL: Duration = Duration::from_millis(100);
const ABORT_GRACE: Duration = Duration::from_millis(500);

/// All times count from when the agent began to wait for the failover.
pub struct Abort {
    at: Duration,
}

impl Abort {
    pub fn after(max_wait: Duration) -> Self {
        Self { at: max_wait.max(ABORT_GRACE) }
    }

    /// Call this for each reply that shows the failover still running.
    pub fn is_due(&mut self, asked: Duration, answered: Duration) -> bool {
        if answered.saturating_sub(asked) > STALL && answered < LONGEST_STALL * 2 {
            self.at = self.at.max(answered + ABORT_GRACE);
        }
        answered > self.at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_aborted_only_after_a_moment_of_prompt_replies() {
        /// When each request was sent and answered, in ms.
        type Looks = &'static [(u64, u64)];
        let cases: [(u64, Looks, bool); 7] = [
            (4000, &[(3990, 3991)], false),
            (4000, &[(4000, 4001)], true),
            (4000, &[(10, 5050)], false),
            (4000, &[(10, 5050), (5500, 5501)], false),
            (4000, &[(10, 5050), (5560, 5561)], true),
            (0, &[(0, 1)], false),
            // A server that is always slow must not keep writes paused forever.
            (4000, &[(15_000, 15_900), (15_900, 16_800)], true),
        ];
        let ms = Duration::from_millis;
        for (max_wait, looks, expected) in cases {
            let mut abort = Abort::after(ms(max_wait));
            let verdicts: Vec<_> =
                looks.iter().map(|(from, to)| abort.is_due(ms(*from), ms(*to))).collect();
            assert_eq!(verdicts.last(), Some(&expected), "{looks:?}");
        }
    }
}
