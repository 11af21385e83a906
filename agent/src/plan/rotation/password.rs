//! A new password in three steps: accept both, log in with the new, refuse the old.

use std::time::Duration;

use crate::model::password::Password;
use crate::model::secrets::{Phase, Replaced, Rotating, Secret, StagedPassword};
use crate::model::time::Timestamp;

/// How far a member that lags can stretch the grace period.
const PATIENCE: Duration = Duration::from_secs(300);
const MAX_RETIRING: usize = 8;

/// A server that answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    /// This server logs in there, or will after a failover.
    pub is_target: bool,
    /// This server depends on its login there now.
    pub is_primary: bool,
    /// Those of the staged passwords that it takes.
    pub accepts: Vec<Secret>,
}

/// What is known of the other members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Others {
    pub answering: Vec<Peer>,
    /// A member whose agent says that it still logs in with an old password.
    pub using_old: Option<String>,
}

/// Takes a newly mounted password. It drops none, so the agent is never locked out of a server
/// that has yet to hear of the change.
pub fn take(before: &StagedPassword, mounted: Password, now: Timestamp) -> StagedPassword {
    if before.mounted.0 == mounted {
        return before.clone();
    }
    let mut staged = StagedPassword::settled(mounted);
    let replaced = Replaced { old: before.mounted.clone(), since: now };
    let all = [replaced].into_iter().chain(before.retiring.iter().cloned());
    staged.retiring = all.filter(|it| it.old != staged.mounted).take(MAX_RETIRING).collect();
    staged.held_back = Some(before.login().clone());
    tidy(staged)
}

/// Ends whatever has run out of time.
pub fn expire(mut staged: StagedPassword, grace: Duration, now: Timestamp) -> StagedPassword {
    staged.retiring.retain(|password| now < deadline(password, grace));
    tidy(staged)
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
    let merit = |password: &&Secret| {
        let accepting = || targets().filter(|peer| peer.accepts.contains(password));
        (accepting().any(|peer| peer.is_primary), accepting().count())
    };
    // The first of equals wins, which is the newest.
    let best = staged.newest_first().min_by_key(|password| std::cmp::Reverse(merit(password)));
    staged.held_back = best.cloned();

    let lags = |peer: &&Peer| !peer.accepts.is_empty() && !peer.accepts.contains(&staged.mounted);
    let waiting_for = if let Some(peer) = others.answering.iter().find(lags) {
        staged.accepted_since = None;
        format!("{} to accept the new password", peer.name)
    } else {
        let end = *staged.accepted_since.get_or_insert(now) + grace;
        match &others.using_old {
            _ if now < end => format!("the grace period to end at {end}"),
            Some(name) => format!("{name} to log in with the new password"),
            None => return (StagedPassword::settled(staged.mounted.0), None),
        }
    };
    let staged = tidy(staged);
    let rotating = describe(&staged, grace, waiting_for);
    (staged, rotating)
}

/// `None` once it is settled.
pub fn describe(staged: &StagedPassword, grace: Duration, waiting_for: String) -> Option<Rotating> {
    Some(Rotating {
        phase: if staged.held_back.is_some() { Phase::UsingOld } else { Phase::UsingNew },
        deadline: staged.retiring.iter().map(|password| deadline(password, grace)).max()?,
        waiting_for,
    })
}

/// A grace of zero is for a password that has leaked, so it waits for nobody.
fn deadline(password: &Replaced<Secret>, grace: Duration) -> Timestamp {
    if grace.is_zero() { password.since } else { password.since + grace + PATIENCE }
}

fn tidy(mut staged: StagedPassword) -> StagedPassword {
    staged.held_back.take_if(|login| !staged.retiring.iter().any(|it| it.old == *login));
    staged.accepted_since.take_if(|_| staged.retiring.is_empty());
    staged
}
