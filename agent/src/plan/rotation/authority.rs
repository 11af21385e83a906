//! A new CA in three steps: trust both, present the new leaf, drop the old CA.

use std::time::Duration;

use crate::model::secrets::{Phase, Replaced, Rotating, StagedTls, TlsMaterial, Trust};
use crate::model::time::Timestamp;

/// An old leaf with less time left than this is replaced, whatever the peers trust.
const EXPIRY_MARGIN: Duration = Duration::from_secs(600);
/// How long a member that is down is waited for. After that the kubelet has updated its files.
const PATIENCE_FOR_ABSENT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub view: View,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    Reports(Trust),
    /// Its server or agent may be running, and what it trusts is not known.
    Unknown,
    /// Neither its server nor its agent listens.
    Absent,
}

/// Takes newly mounted files, and keeps of the old ones whatever a peer may still need.
pub fn take(before: &StagedTls, mounted: TlsMaterial, now: Timestamp) -> StagedTls {
    let in_force = before.in_force();
    let new = mounted.trust(now);
    let proven = in_force.trust(now).rests_on;
    let needs_more_trust = new.rests_on.iter().any(|id| !proven.contains(id));
    let held_back = needs_more_trust.then(|| Replaced {
        since: before.held_back.as_ref().map_or(now, |held| held.since),
        old: in_force.identities,
    });
    let left =
        before.mounted.authorities.iter().map(|old| Replaced { old: old.clone(), since: now });
    let mut retiring: Vec<_> = before.retiring.iter().cloned().chain(left).collect();
    retiring.retain(|authority| !new.trusts.contains(&authority.old.authority_id()));
    StagedTls { mounted, held_back, retiring }
}

/// Ends whatever has run out of time.
pub fn expire(mut staged: StagedTls, overlap: Duration, now: Timestamp) -> StagedTls {
    // Half the overlap, so that all have switched well before the first drops the old CA.
    staged.held_back.take_if(|held| {
        let expiring = held.old.expiry().is_some_and(|expiry| expiry <= now + EXPIRY_MARGIN);
        expiring || now >= held.since + overlap / 2
    });
    staged.retiring.retain(|authority| now < authority.since + overlap);
    staged
}

/// Takes every step that `peers` allow, and says what the next one waits for.
pub fn advance(
    staged: StagedTls,
    peers: &[Peer],
    overlap: Duration,
    now: Timestamp,
) -> (StagedTls, Option<Rotating>) {
    let mut staged = expire(staged, overlap, now);
    let patience = PATIENCE_FOR_ABSENT.min(overlap / 4);
    let blocker = |since: Timestamp, blocks: &dyn Fn(&Trust) -> bool, step: &str| {
        peers.iter().find_map(|Peer { name, view }| match view {
            View::Reports(trust) => blocks(trust).then(|| format!("{name} to {step}")),
            View::Unknown => Some(format!("the agent of {name} to say which CA it uses")),
            View::Absent => (now < since + patience).then(|| format!("{name} to come back")),
        })
    };

    let mut wait = None;
    if let Some(held) = &staged.held_back {
        let needed = staged.mounted.trust(now).rests_on;
        let distrusts = |trust: &Trust| needed.iter().any(|id| !trust.trusts.contains(id));
        wait = blocker(held.since, &distrusts, "trust the new CA");
        staged.held_back.take_if(|_| wait.is_none());
    }
    if staged.held_back.is_none() {
        staged.retiring.retain(|authority| {
            let id = authority.old.authority_id();
            let needs_it = |trust: &Trust| trust.rests_on.contains(&id);
            let blocker = blocker(authority.since, &needs_it, "serve a certificate of the new CA");
            blocker.map(|blocker| wait = Some(blocker)).is_some()
        });
    }
    let rotating = wait.and_then(|wait| describe(&staged, overlap, wait));
    (staged, rotating)
}

/// `None` once it is settled.
pub fn describe(staged: &StagedTls, overlap: Duration, waiting_for: String) -> Option<Rotating> {
    let held = staged.held_back.as_ref().map(|held| held.since + overlap / 2);
    let retiring = staged.retiring.iter().map(|authority| authority.since + overlap);
    Some(Rotating {
        phase: if held.is_some() { Phase::UsingOld } else { Phase::UsingNew },
        deadline: retiring.chain(held).max()?,
        waiting_for,
    })
}
