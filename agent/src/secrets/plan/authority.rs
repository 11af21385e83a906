//! Rotates a CA in three steps: trust both, present the new certificate, drop the old CA.

use std::time::Duration;

use crate::model::Timestamp;
use crate::model::secrets::{Certificate, Replaced, StagedTls, TlsMaterial};
use crate::model::status::secrets::{Phase, Rotating, Trust};

/// An old leaf with less time left than this is replaced, whatever the peers trust.
const EXPIRY_MARGIN: Duration = Duration::from_secs(600);
/// How long to wait for a member that is down. By then the kubelet has updated its files.
const TIMEOUT_FOR_ABSENT: Duration = Duration::from_secs(120);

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
    retiring.retain(|authority| !new.trusts.contains(&authority.old.id()));
    let staged = StagedTls { mounted, held_back, retiring };
    if is_ambiguous(&staged) { StagedTls::settled(staged.mounted) } else { staged }
}

/// OpenSSL tries only the first CA with the issuer's name, unless a certificate also names the
/// issuer's key. Two such CAs cannot be trusted at once. A self-signed leaf must be that very
/// certificate, so there even two with one key cannot.
fn is_ambiguous(staged: &StagedTls) -> bool {
    let held = staged.held_back.iter().map(|held| &held.old);
    let identities = held.chain([&staged.mounted.identities]);
    let chains = identities.flat_map(|it| [&it.server.chain, &it.outgoing().chain]);
    chains.flat_map(|chain| chain.iter().enumerate()).any(|(depth, certificate)| {
        let clash = |old: &Certificate, new: &Certificate| match certificate.is_self_issued() {
            true => {
                depth == 0 && (!certificate.names_issuer_key || new.public_key == old.public_key)
            }
            false => !certificate.names_issuer_key && new.public_key != old.public_key,
        };
        let named = |ca: &&Certificate| ca.subject == certificate.issuer;
        let mut old = staged.retiring.iter().map(|authority| &authority.old).filter(named);
        old.any(|old| staged.mounted.authorities.iter().filter(named).any(|new| clash(old, new)))
    })
}

/// Ends each step of the rotation whose timeout has passed.
pub fn expire(mut staged: StagedTls, overlap: Duration, now: Timestamp) -> StagedTls {
    // If the clock was set back, a timestamp in the future would lengthen the wait.
    staged.held_back.iter_mut().for_each(|held| held.since = held.since.min(now));
    staged.retiring.iter_mut().for_each(|authority| authority.since = authority.since.min(now));
    // Switch after half the overlap, so that all members do so well before any drops the old CA.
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
    let max_wait = TIMEOUT_FOR_ABSENT.min(overlap / 4);
    let blocker = |since: Timestamp, blocks: &dyn Fn(&Trust) -> bool, step: &str| {
        peers.iter().find_map(|Peer { name, view }| match view {
            View::Reports(trust) => blocks(trust).then(|| format!("{name} to {step}")),
            View::Unknown => Some(format!("the agent of {name} to say which CA it uses")),
            View::Absent => (now < since + max_wait).then(|| format!("{name} to come back")),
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
            let id = authority.old.id();
            let needs_it = |trust: &Trust| trust.rests_on.contains(&id);
            let blocker = blocker(authority.since, &needs_it, "serve a certificate of the new CA");
            blocker.map(|blocker| wait = Some(blocker)).is_some()
        });
    }
    let rotating = wait.and_then(|wait| describe(&staged, overlap, wait));
    (staged, rotating)
}

/// The rotation's progress for the status, or `None` if no rotation is running.
pub fn describe(staged: &StagedTls, overlap: Duration, waiting_for: String) -> Option<Rotating> {
    let held = staged.held_back.as_ref().map(|held| held.since + overlap / 2);
    let retiring = staged.retiring.iter().map(|authority| authority.since + overlap);
    Some(Rotating {
        phase: if held.is_some() { Phase::UsingOld } else { Phase::UsingNew },
        deadline: retiring.chain(held).max()?,
        waiting_for,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::secrets::testing::{Authority, NOW};

    const HOUR: Duration = Duration::from_secs(3600);

    fn minutes(count: u64) -> Timestamp {
        NOW + Duration::from_secs(60 * count)
    }

    fn replacing(old: TlsMaterial) -> StagedTls {
        take(&StagedTls::settled(old), Authority::new("new").material(), NOW)
    }

    fn phase(staged: &StagedTls, view: &View, overlap: Duration, at: Timestamp) -> Option<Phase> {
        let peers = [Peer { name: "peer".into(), view: view.clone() }];
        let (staged, rotating) = advance(staged.clone(), &peers, overlap, at);
        assert_eq!(staged.is_settled(), rotating.is_none());
        rotating.map(|rotating| rotating.phase)
    }

    #[test]
    fn a_renewed_leaf_waits_for_nobody() {
        let ca = Authority::new("ca");
        assert!(take(&StagedTls::settled(ca.material()), ca.material(), NOW).is_settled());
    }

    #[test]
    fn every_wait_is_bounded() {
        let old = Authority::new("old").material();
        let lagging = View::Reports(old.trust(NOW));
        let staged = replacing(old);
        for (view, overlap, minute, expected) in [
            (&lagging, HOUR, 29, Some(Phase::UsingOld)),
            (&lagging, HOUR, 30, Some(Phase::UsingNew)),
            (&lagging, HOUR, 60, None),
            (&lagging, Duration::ZERO, 0, None),
            (&View::Unknown, HOUR, 29, Some(Phase::UsingOld)),
            (&View::Unknown, HOUR, 59, Some(Phase::UsingNew)),
            (&View::Absent, HOUR, 1, Some(Phase::UsingOld)),
            (&View::Absent, HOUR, 2, None),
        ] {
            assert_eq!(
                phase(&staged, view, overlap, minutes(minute)),
                expected,
                "{view:?} {minute}"
            );
        }
    }

    #[test]
    fn a_step_back_of_the_clock_does_not_stretch_the_overlap() {
        let old = StagedTls::settled(Authority::new("old").material());
        let ahead = take(&old, Authority::new("new").material(), minutes(600));
        assert!(expire(expire(ahead, HOUR, NOW), HOUR, minutes(60)).is_settled());
    }

    #[test]
    fn an_expiring_leaf_does_not_wait() {
        let ca = Authority::new("old");
        let mut old = ca.material();
        let expiry = rcgen::date_time_ymd(2030, 1, 1) + Duration::from_secs(15 * 60);
        old.identities.server = ca.issue_with(|leaf| leaf.not_after = expiry);
        let staged = replacing(old);
        assert_eq!(phase(&staged, &View::Unknown, HOUR, minutes(4)), Some(Phase::UsingOld));
        assert_eq!(phase(&staged, &View::Unknown, HOUR, minutes(5)), Some(Phase::UsingNew));
    }

    #[test]
    fn namesakes_overlap_only_if_their_leaves_tell_them_apart() {
        let ca = Authority::new("new");
        let mut old = ca.material();
        assert!(!replacing(old.clone()).is_settled());
        old.identities.server =
            ca.issue_with(|it| it.use_authority_key_identifier_extension = false);
        assert!(replacing(old).is_settled());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Each event gives a member the new Secret or lets it take a step.
        #[test]
        fn members_accept_each_other_in_any_order_and_end_on_the_new_ca(
            events in prop::collection::vec((0usize..3, any::<bool>()), 0..20),
        ) {
            let (old, new) = (Authority::new("old").material(), Authority::new("new").material());
            let mut reports = vec![old.trust(NOW); 3];
            let mut members = vec![StagedTls::settled(old); 3];
            let all = |delivered| (0..3).map(move |member| (member, delivered));
            let to_the_end = all(true).chain(all(false)).chain(all(false));
            for (member, delivered) in events.into_iter().chain(to_the_end) {
                let others = reports.iter().cloned().enumerate().filter(|(other, _)| *other != member);
                let peer = |(_, it)| Peer { name: String::new(), view: View::Reports(it) };
                let peers: Vec<_> = others.map(peer).collect();
                members[member] = if delivered {
                    take(&members[member], new.clone(), NOW)
                } else {
                    advance(members[member].clone(), &peers, HOUR, NOW).0
                };
                reports[member] = members[member].in_force().trust(NOW);
                let shared = reports.iter().cloned().reduce(|all, one| all.together_with(&one)).unwrap();
                prop_assert!(!shared.rests_on.is_empty());
                prop_assert!(shared.rests_on.iter().all(|id| shared.trusts.contains(id)));
            }
            prop_assert!(members.iter().all(|member| member.in_force() == new));
        }
    }
}
