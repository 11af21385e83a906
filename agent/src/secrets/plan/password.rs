//! Rotates a password in three steps: accept both, log in with the new, refuse the old.

use std::time::Duration;

use crate::model::secrets::{Replaced, Secret, StagedPassword};
use crate::model::status::secrets::{FirstSeen, Phase, Rotating};
use crate::model::{Password, Timestamp};

/// The longest that a lagging member can extend the grace period.
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RETIRING: usize = 8;

/// A server that answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    /// This server logs in to the peer, or will after a failover.
    pub is_target: bool,
    /// The peer is the current primary, so this server needs its login to work now.
    pub is_primary: bool,
    /// The staged passwords that the peer accepts.
    pub accepts: Vec<Secret>,
}

/// What is known of the other members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Others {
    pub answering: Vec<Peer>,
    /// A member whose agent reports that it still logs in with an old password.
    pub using_old: Option<String>,
    /// A member that may be running but did not answer, so its passwords are unknown.
    pub unanswered: Option<String>,
}

/// Stages a newly mounted password. The old ones are kept, so the agent is not locked out of a
/// server that does not have the new one yet.
pub fn take(before: &StagedPassword, mounted: Password, now: Timestamp) -> StagedPassword {
    if before.mounted.0 == mounted {
        return before.clone();
    }
    let mut staged = StagedPassword::settled(mounted);
    staged.start = FirstSeen { at: now, is_change: true };
    let replaced = Replaced { old: before.mounted.clone(), since: now };
    let all = [replaced].into_iter().chain(before.retiring.iter().cloned());
    staged.retiring = all.filter(|it| it.old != staged.mounted).take(MAX_RETIRING).collect();
    staged.held_back = Some(before.login().clone());
    clear_finished(staged)
}

/// Drops each old password whose deadline has passed.
pub fn expire(mut staged: StagedPassword, grace: Duration, now: Timestamp) -> StagedPassword {
    // If the clock was set back, a timestamp in the future would lengthen the wait.
    staged.retiring.iter_mut().for_each(|password| password.since = password.since.min(now));
    staged.accepted_since = staged.accepted_since.map(|since| since.min(now));
    staged.retiring.retain(|password| now < deadline(password, grace));
    clear_finished(staged)
}

/// Takes every step that `others` allow, and says what the next one waits for.
pub fn advance(
    staged: StagedPassword,
    others: &Others,
    grace: Duration,
    now: Timestamp,
) -> (StagedPassword, Option<Rotating>) {
    let mut staged = expire(staged, grace, now);
    let targets = || others.answering.iter().filter(|peer| peer.is_target);
    let rank = |password: &&Secret| {
        let accepting = || targets().filter(|peer| peer.accepts.contains(password));
        (accepting().any(|peer| peer.is_primary), accepting().count())
    };
    // On a tie the first password wins, which is the newest.
    let best = staged.newest_first().min_by_key(|password| std::cmp::Reverse(rank(password)));
    // If no target answered, keep the current login: nothing shows that the new one works.
    if targets().next().is_some() || others.unanswered.is_none() {
        staged.held_back = best.cloned();
    }

    let lags = |peer: &&Peer| !peer.accepts.is_empty() && !peer.accepts.contains(&staged.mounted);
    let waiting_for = if let Some(peer) = others.answering.iter().find(lags) {
        staged.accepted_since = None;
        format!("{} to accept the new password", peer.name)
    } else if let Some(name) = &others.unanswered {
        format!("{name} to answer")
    } else {
        let end = *staged.accepted_since.get_or_insert(now) + grace;
        match &others.using_old {
            _ if now < end => format!("the grace period to end at {end}"),
            Some(name) => format!("{name} to log in with the new password"),
            None => {
                staged.retiring.clear();
                String::new()
            }
        }
    };
    let staged = clear_finished(staged);
    let rotating = describe(&staged, grace, waiting_for);
    (staged, rotating)
}

/// Whether a member has received the same password change as this one, judged by the times. It is
/// for members that only log in with the password, so that it cannot be tested on them.
pub fn has_arrived(theirs: FirstSeen, ours: FirstSeen) -> bool {
    theirs.at >= ours.at || theirs.is_change && theirs.at + TIMEOUT >= ours.at
}

/// The rotation's progress for the status, or `None` if no rotation is running.
pub fn describe(staged: &StagedPassword, grace: Duration, waiting_for: String) -> Option<Rotating> {
    Some(Rotating {
        phase: if staged.held_back.is_some() { Phase::UsingOld } else { Phase::UsingNew },
        deadline: staged.retiring.iter().map(|password| deadline(password, grace)).max()?,
        waiting_for,
    })
}

/// A grace period of zero is meant for a leaked password, so lagging members get no extra time.
fn deadline(password: &Replaced<Secret>, grace: Duration) -> Timestamp {
    if grace.is_zero() { password.since } else { password.since + grace + TIMEOUT }
}

/// Clears the fields that refer to an old password which is no longer accepted.
fn clear_finished(mut staged: StagedPassword) -> StagedPassword {
    staged.held_back.take_if(|login| !staged.retiring.iter().any(|it| it.old == *login));
    staged.accepted_since.take_if(|_| staged.retiring.is_empty());
    staged
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const GRACE: Duration = Duration::from_secs(10);

    fn at(seconds: u64) -> Timestamp {
        Timestamp::from_seconds(seconds)
    }

    fn changed() -> StagedPassword {
        take(&StagedPassword::settled(Password::new("old")), Password::new("new"), at(0))
    }

    /// The first is the primary.
    fn peers(accepting: &[&str]) -> Others {
        let peer = |(index, passwords): (usize, &&str)| Peer {
            name: format!("peer-{index}"),
            is_target: true,
            is_primary: index == 0,
            accepts: passwords.split_whitespace().map(|it| Secret(Password::new(it))).collect(),
        };
        Others { answering: accepting.iter().enumerate().map(peer).collect(), ..Others::default() }
    }

    fn text(staged: &StagedPassword) -> String {
        let words =
            staged.login_first().into_iter().map(|it| it.expose().escape_ascii().to_string());
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_login_is_what_the_primary_and_then_most_peers_accept() {
        for (accepting, expected) in [
            (&["old new", "old new"][..], "new old"),
            (&["old new", "old"], "old new"),
            (&["new", "old", "old"], "new old"),
            (&["old", "new", "new"], "old new"),
            (&[], "new old"),
        ] {
            assert_eq!(text(&advance(changed(), &peers(accepting), GRACE, at(1)).0), expected);
        }
    }

    #[test]
    fn the_grace_period_starts_when_the_last_peer_accepts() {
        let step =
            |staged, accepting, second| advance(staged, &peers(&[accepting]), GRACE, at(second)).0;
        let lagging = step(changed(), "old", 100);
        let caught_up = step(lagging.clone(), "old new", 200);
        assert_eq!(text(&step(caught_up.clone(), "old new", 209)), "new old");
        assert_eq!(text(&step(caught_up.clone(), "old new", 210)), "new");
        let behind = Others { using_old: Some("peer-0".into()), ..peers(&["old new"]) };
        assert_eq!(text(&advance(caught_up, &behind, GRACE, at(210)).0), "new old");
        // A peer that never catches up.
        assert_eq!(text(&step(lagging.clone(), "old", 309)), "old new");
        assert_eq!(text(&step(lagging, "old", 310)), "new");
    }

    #[test]
    fn a_member_that_does_not_answer_is_waited_for_up_to_the_deadline() {
        let silent = Others { unanswered: Some("peer-1".into()), ..peers(&["old new"]) };
        let (staged, _) = advance(changed(), &silent, GRACE, at(1));
        let (staged, rotating) = advance(staged, &silent, GRACE, at(309));
        assert_eq!(
            (&*text(&staged), &*rotating.unwrap().waiting_for),
            ("new old", "peer-1 to answer")
        );
        assert_eq!(text(&advance(staged, &silent, GRACE, at(310)).0), "new");
        let all_silent = Others { answering: Vec::new(), ..silent };
        assert_eq!(text(&advance(changed(), &all_silent, GRACE, at(1)).0), "old new");
    }

    #[test]
    fn a_step_back_of_the_clock_does_not_stretch_the_wait() {
        let ahead = take(&changed(), Password::new("newer"), at(100_000));
        assert_eq!(text(&expire(expire(ahead, GRACE, at(0)), GRACE, at(310))), "newer");
    }

    #[test]
    fn a_member_has_a_change_if_it_saw_one_lately_or_started_since() {
        let ours = FirstSeen { at: at(1000), is_change: true };
        for (second, is_change, expected) in [
            (940, true, true),
            (1060, true, true),
            (600, true, false),
            (999, false, false),
            (1001, false, true),
        ] {
            assert_eq!(
                has_arrived(FirstSeen { at: at(second), is_change }, ours),
                expected,
                "{second}"
            );
        }
    }

    #[test]
    fn a_grace_of_zero_waits_for_nobody() {
        assert_eq!(text(&advance(changed(), &peers(&["old"]), Duration::ZERO, at(0)).0), "new");
    }

    #[test]
    fn a_change_can_be_taken_back_or_overtaken() {
        assert_eq!(text(&take(&changed(), Password::new("old"), at(1))), "old new");
        assert_eq!(text(&take(&changed(), Password::new("newer"), at(1))), "old newer new");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Events are 4 s apart, so the grace period is far shorter than the members' lag.
        #[test]
        fn members_can_log_in_to_each_other_in_any_order_and_end_on_the_new_password(
            events in prop::collection::vec((0usize..3, any::<bool>()), 0..40),
        ) {
            let mut members = vec![StagedPassword::settled(Password::new("old")); 3];
            let all = |delivered| (0..3).map(move |member| (member, delivered));
            let to_the_end = all(true).chain(all(false)).chain(all(false));
            for (tick, (member, delivered)) in (0..).zip(events.into_iter().chain(to_the_end)) {
                let others = || members.iter().enumerate().filter(|(other, _)| *other != member);
                let accepting: Vec<_> = others().map(|(_, it)| text(it)).collect();
                let mut seen = peers(&[&accepting[0], &accepting[1]]);
                seen.using_old = others().any(|(_, it)| it.held_back.is_some()).then(String::new);
                members[member] = if delivered {
                    take(&members[member], Password::new("new"), at(4 * tick))
                } else {
                    advance(members[member].clone(), &seen, GRACE, at(4 * tick)).0
                };
                for (from, to) in members.iter().flat_map(|from| members.iter().map(move |to| (from, to))) {
                    prop_assert!(to.newest_first().any(|password| password == from.login()));
                }
            }
            prop_assert!(members.iter().all(|member| text(member) == "new"));
        }
    }
}
