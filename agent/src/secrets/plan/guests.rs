//! Which members are let in without the password.
//!
//! A pod that was started without the password cannot learn it. So while the password is added or
//! removed pod by pod, the members that have it let the others in, and no client but those.

use crate::model::address::Endpoint;
use crate::model::password::Password;
use crate::model::secrets::{Guest, Passwordless};
use crate::model::wanted::{Member, Topology, Wanted};

/// Whether this member lacks the password of the data servers, and of the Sentinels, that it lists.
fn lacks(wanted: &Wanted) -> (bool, bool) {
    let (auth, group) = (&wanted.auth, &wanted.group);
    let grouped = wanted.topology != Topology::Standalone;
    (
        grouped && auth.password.is_none() && !group.peers.is_empty(),
        grouped && auth.sentinel_password.is_none() && !group.sentinels.is_empty(),
    )
}

pub fn needs_key(wanted: &Wanted) -> bool {
    lacks(wanted) != (false, false)
}

pub fn report(wanted: &Wanted, key: &Password) -> Option<Passwordless> {
    let (data, sentinels) = lacks(wanted);
    (data || sentinels).then(|| Passwordless { key_hash: key.acl_hash(), data, sentinels })
}

/// `answers` holds what each agent that answered said. A guest that gave none stays if it is still
/// listed and `is_recent`, as its server and its `drain` work without the sidecar.
pub fn next(
    wanted: &Wanted,
    before: &[Guest],
    answers: &[(Member, Option<Passwordless>)],
    is_recent: impl Fn(&Endpoint) -> bool,
) -> Vec<Guest> {
    let group = &wanted.group;
    let listed = group.peers.iter().chain(&group.sentinels);
    let guest = |member: &Member| match answers.iter().find(|(asked, _)| asked == member) {
        Some((_, said)) => admit(wanted, member, said.as_ref()?),
        None => {
            before.iter().find(|it| it.member == member.endpoint && is_recent(&it.member)).cloned()
        }
    };
    listed.filter(|_| wanted.own_password().is_some()).filter_map(guest).collect()
}

fn admit(wanted: &Wanted, member: &Member, said: &Passwordless) -> Option<Guest> {
    let is_data = wanted.topology != Topology::Sentinel;
    let lacks_ours = if is_data { said.data } else { said.sentinels };
    // It becomes part of an ACL rule.
    let is_hash = said.key_hash.len() == 64
        && said.key_hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_sentinel = wanted.group.sentinels.contains(member);
    let same_shard = wanted.group.me.as_ref().is_some_and(|me| me.shard == member.shard);
    (lacks_ours && is_hash).then(|| Guest {
        member: member.endpoint.clone(),
        key_hash: said.key_hash.clone(),
        replicates: is_data && !is_sentinel && same_shard,
        monitors: is_data && is_sentinel,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::wanted::SecretSource;

    fn member(shard: Option<&str>, host: &str) -> Member {
        let endpoint = format!("{host}:1").parse().unwrap();
        Member { shard: shard.map(Into::into), endpoint, http_port: 2 }
    }

    fn wanted(topology: Topology) -> Wanted {
        let mut wanted = Wanted::defaults(topology);
        wanted.group.peers = vec![member(Some("a"), "me"), member(Some("a"), "sibling")];
        wanted.group.peers.push(member(Some("b"), "other"));
        wanted.group.sentinels = vec![member(None, "sentinel")];
        wanted.group.me = Some(wanted.group.peers[0].clone());
        wanted.auth.password = Some(SecretSource::Variable("PASSWORD".into()));
        wanted
    }

    fn lacking(data: bool) -> Option<Passwordless> {
        Some(Passwordless { key_hash: "0f".repeat(32), data, sentinels: !data })
    }

    #[test]
    fn a_guest_gets_only_what_its_place_in_the_group_needs() {
        let wanted = wanted(Topology::Replication);
        let bad_hash = Passwordless { key_hash: "0 nopass".into(), ..lacking(true).unwrap() };
        for (member, said, expected) in [
            (member(Some("a"), "sibling"), lacking(true), Some((true, false))),
            (member(Some("b"), "other"), lacking(true), Some((false, false))),
            (member(None, "sentinel"), lacking(true), Some((false, true))),
            (member(None, "sentinel"), lacking(false), None),
            (member(Some("a"), "sibling"), None, None),
            (member(Some("a"), "sibling"), Some(bad_hash), None),
            (member(Some("a"), "unlisted"), lacking(true), None),
        ] {
            let guests = next(&wanted, &[], &[(member.clone(), said)], |_| true);
            let found = guests.first().map(|guest| (guest.replicates, guest.monitors));
            assert_eq!(found, expected, "{member:?}");
        }
    }

    #[test]
    fn a_guest_goes_when_it_has_the_password_is_unlisted_or_stays_silent() {
        let mut wanted = wanted(Topology::Cluster);
        let sibling = wanted.group.peers[1].clone();
        let guests = next(&wanted, &[], &[(sibling.clone(), lacking(true))], |_| true);
        assert_eq!(next(&wanted, &guests, &[], |_| true).len(), 1);
        assert_eq!(next(&wanted, &guests, &[], |_| false), []);
        assert_eq!(next(&wanted, &guests, &[(sibling, None)], |_| true), []);
        wanted.group.peers.remove(1);
        assert_eq!(next(&wanted, &guests, &[], |_| true), []);
    }

    #[test]
    fn a_sentinel_that_knows_no_data_member_does_not_ask_to_be_let_in() {
        let mut wanted = wanted(Topology::Sentinel);
        wanted.auth.sentinel_password = wanted.auth.password.take();
        assert!(needs_key(&wanted));
        wanted.group.peers.clear();
        assert!(!needs_key(&wanted));
    }
}
