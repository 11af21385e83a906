//! Decides which members are guests, which may log in without the group's password.
//!
//! A pod that was started without the password cannot learn it. So while the password is added or
//! removed pod by pod, members that have it admit those that do not, but no other client.

use crate::model::secrets::{Guest, Passwordless};
use crate::model::{Endpoint, Member, Password, Settings, Topology};

/// Whether this member lists data servers, and Sentinels, for which it has no password.
fn lacks(settings: &Settings) -> (bool, bool) {
    let (auth, group) = (&settings.auth, &settings.group);
    let grouped = settings.topology != Topology::Standalone;
    (
        grouped && auth.password.is_none() && !group.peers.is_empty(),
        grouped && auth.sentinel_password.is_none() && !group.sentinels.is_empty(),
    )
}

pub fn needs_key(settings: &Settings) -> bool {
    lacks(settings) != (false, false)
}

pub fn report(settings: &Settings, key: &Password) -> Option<Passwordless> {
    let (data, sentinels) = lacks(settings);
    (data || sentinels).then(|| Passwordless { key_hash: key.acl_hash(), data, sentinels })
}

/// `answers` holds the replies of the agents. A guest whose agent gave none is kept while it is
/// listed and `is_recent`, because its server and its `drain` work without the sidecar.
pub fn next(
    settings: &Settings,
    before: &[Guest],
    answers: &[(Member, Option<Passwordless>)],
    is_recent: impl Fn(&Endpoint) -> bool,
) -> Vec<Guest> {
    let group = &settings.group;
    let listed = group.peers.iter().chain(&group.sentinels);
    let guest = |member: &Member| match answers.iter().find(|(asked, _)| asked == member) {
        Some((_, said)) => admit(settings, member, said.as_ref()?),
        None => {
            before.iter().find(|it| it.member == member.endpoint && is_recent(&it.member)).cloned()
        }
    };
    listed.filter(|_| settings.own_password().is_some()).filter_map(guest).collect()
}

fn admit(settings: &Settings, member: &Member, said: &Passwordless) -> Option<Guest> {
    let is_data = settings.topology != Topology::Sentinel;
    let lacks_ours = if is_data { said.data } else { said.sentinels };
    // The hash goes into an ACL rule, so anything but 64 hex digits is refused.
    let is_hash = said.key_hash.len() == 64
        && said.key_hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_sentinel = settings.group.sentinels.contains(member);
    let same_shard = settings.group.me.as_ref().is_some_and(|me| me.shard == member.shard);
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
    use crate::model::SecretSource;

    fn member(shard: Option<&str>, host: &str) -> Member {
        let endpoint = format!("{host}:1").parse().unwrap();
        Member { shard: shard.map(Into::into), endpoint, http_port: 2 }
    }

    fn settings(topology: Topology) -> Settings {
        let mut settings = Settings::defaults(topology);
        settings.group.peers = vec![member(Some("a"), "me"), member(Some("a"), "sibling")];
        settings.group.peers.push(member(Some("b"), "other"));
        settings.group.sentinels = vec![member(None, "sentinel")];
        settings.group.me = Some(settings.group.peers[0].clone());
        settings.auth.password = Some(SecretSource::Variable("PASSWORD".into()));
        settings
    }

    fn lacking(data: bool) -> Option<Passwordless> {
        Some(Passwordless { key_hash: "0f".repeat(32), data, sentinels: !data })
    }

    #[test]
    fn a_guest_gets_only_what_its_place_in_the_group_needs() {
        let settings = settings(Topology::Replication);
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
            let guests = next(&settings, &[], &[(member.clone(), said)], |_| true);
            let found = guests.first().map(|guest| (guest.replicates, guest.monitors));
            assert_eq!(found, expected, "{member:?}");
        }
    }

    #[test]
    fn a_guest_goes_when_it_has_the_password_is_unlisted_or_stays_silent() {
        let mut settings = settings(Topology::Cluster);
        let sibling = settings.group.peers[1].clone();
        let guests = next(&settings, &[], &[(sibling.clone(), lacking(true))], |_| true);
        assert_eq!(next(&settings, &guests, &[], |_| true).len(), 1);
        assert_eq!(next(&settings, &guests, &[], |_| false), []);
        assert_eq!(next(&settings, &guests, &[(sibling, None)], |_| true), []);
        settings.group.peers.remove(1);
        assert_eq!(next(&settings, &guests, &[], |_| true), []);
    }

    #[test]
    fn a_sentinel_that_knows_no_data_member_does_not_ask_to_be_let_in() {
        let mut settings = settings(Topology::Sentinel);
        settings.auth.sentinel_password = settings.auth.password.take();
        assert!(needs_key(&settings));
        settings.group.peers.clear();
        assert!(!needs_key(&settings));
    }
}
