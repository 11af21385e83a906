//! Keeps a backward step of the clock from stretching the waits recorded in the state file.
//!
//! These waits survive restarts and moves to other machines, so they cannot use a monotonic clock.
//! A start time in the future shows that the clock was set back, and is reset to now. A clock step
//! therefore at most doubles a wait.

use std::time::Duration;

use crate::model::Timestamp;
use crate::model::state::State;

/// A switchover records its election time in the future on purpose, but by less than this.
const ELECTION_LEAD: Duration = Duration::from_secs(60);

pub fn is_ahead(state: &State, now: Timestamp) -> bool {
    let quiet_since = state.cluster.term.as_ref().map(|term| term.quiet_since);
    state.pause.as_ref().is_some_and(|pause| pause.since > now)
        || quiet_since.max(Some(state.cluster.voted_on_at)) > Some(now + ELECTION_LEAD)
}

pub fn redate(state: &mut State, now: Timestamp) {
    if let Some(pause) = state.pause.as_mut().filter(|pause| pause.since > now) {
        pause.until = pause.until.map(|until| now + until.since(pause.since));
        pause.since = now;
    }
    let quiet_since = state.cluster.term.as_mut().map(|term| &mut term.quiet_since);
    for election in quiet_since.into_iter().chain([&mut state.cluster.voted_on_at]) {
        if *election > now + ELECTION_LEAD {
            *election = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::state::Pause;

    fn state(pause_since: u64, voted_on: u64, quiet_since: u64) -> State {
        let at = Timestamp::from_seconds;
        let pause = Pause {
            since: at(pause_since),
            until: Some(at(pause_since + 600)),
            ..Pause::default()
        };
        let mut state = State { pause: Some(pause), ..State::default() };
        state.cluster.voted_on_at = at(voted_on);
        state.cluster.term.get_or_insert_default().quiet_since = at(quiet_since);
        state
    }

    #[test]
    fn a_wait_that_began_in_the_future_begins_now() {
        let now = Timestamp::from_seconds(1000);
        for (before, after) in [
            (state(900, 1005, 1005), state(900, 1005, 1005)),
            (state(9000, 0, 0), state(1000, 0, 0)),
            (state(0, 9000, 5), state(0, 1000, 5)),
            (state(0, 5, 9000), state(0, 5, 1000)),
        ] {
            assert_eq!(is_ahead(&before, now), before != after);
            let mut redated = before;
            redate(&mut redated, now);
            assert_eq!(redated, after);
        }
    }
}
