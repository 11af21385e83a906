//! Which users a server should have, and what it takes to get there.

use std::collections::BTreeMap;

use crate::conf::credentials::{self, DEFAULT_USER};
use crate::model::problem::Problem;
use crate::model::secrets::{User, without_bom};
use crate::model::wanted::Wanted;

/// The lines of `ACL LIST`, by user.
pub type Listing = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes<'a> {
    pub set: Vec<&'a User>,
    pub delete: Vec<String>,
}

/// Drops those of a file's users that are the agent's to define, with a warning for each.
pub fn admit(wanted: &Wanted, users: Vec<User>) -> Result<(Vec<User>, Vec<Problem>), Problem> {
    let (ours, theirs): (Vec<_>, Vec<_>) =
        users.into_iter().partition(|user| credentials::is_managed(wanted, &user.name));
    let guards_default = ours.iter().any(|user| user.name == DEFAULT_USER && !user.is_open());
    if guards_default && wanted.auth.password.is_none() {
        return Err(Problem::new(
            "acl_default_user",
            "acl_file restricts the default user, which the agent defines and would leave open",
            "set password_file to the default user's password",
        ));
    }
    let ignored = |user: &User| {
        let detail = format!("the line for {:?} in acl_file is ignored", user.name);
        Problem::new("acl_line_ignored", detail, "remove it: the agent defines this user")
    };
    let mut warnings: Vec<_> = ours.iter().map(ignored).collect();
    if wanted.auth.password.is_none() && !theirs.is_empty() {
        warnings.push(Problem::new(
            "acl_without_password",
            "acl_file defines users, but anyone can connect as the default user",
            "set password_file",
        ));
    }
    Ok((theirs, warnings))
}

/// `before` and `settled` are the users last applied and what the server listed right afterwards.
///
/// A user that is as it was then is left alone, so its clients notice nothing.
pub fn changes<'a>(
    wanted: &Wanted,
    users: &'a [User],
    before: &[User],
    settled: &Listing,
    listed: &Listing,
) -> Changes<'a> {
    let in_force = |user: &User| {
        let line = listed.get(&user.name);
        before.contains(user) && line.is_some() && line == settled.get(&user.name)
    };
    let unwanted = |name: &&String| {
        !users.iter().any(|user| user.name == **name) && !credentials::is_managed(wanted, name)
    };
    Changes {
        set: users.iter().filter(|user| !in_force(user)).collect(),
        delete: listed.keys().filter(unwanted).cloned().collect(),
    }
}

pub fn listing(lines: impl IntoIterator<Item = Vec<u8>>) -> Listing {
    lines.into_iter().filter_map(|line| Some((name_in(&line)?, line))).collect()
}

/// The content of `acl_store` with `users` as the agent's own. Other users stay as they are.
pub fn merge_store(wanted: &Wanted, stored: &[u8], users: &[User]) -> Vec<u8> {
    let replaced = |name: String| credentials::is_managed(wanted, &name);
    let lines = without_bom(stored).split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let kept = lines.filter(|line| {
        !line.is_empty() && !line.starts_with(b"#") && !name_in(line).is_some_and(replaced)
    });
    let all = users.iter().map(|user| user.line().into_bytes()).chain(kept.map(<[u8]>::to_vec));
    all.flat_map(|line| line.into_iter().chain(*b"\n")).collect()
}

fn name_in(line: &[u8]) -> Option<String> {
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.next().filter(|first| first.eq_ignore_ascii_case(b"user"))?;
    words.next().map(|name| String::from_utf8_lossy(name).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::secrets::acl;
    use crate::model::wanted::{SecretSource, Topology};

    fn users(text: &str) -> Vec<User> {
        acl::parse(text.as_bytes()).unwrap()
    }

    fn listed(text: &str) -> Listing {
        listing(text.lines().map(Vec::from))
    }

    #[test]
    fn no_line_for_the_default_user_changes_who_can_log_in() {
        let mut wanted = Wanted::defaults(Topology::Standalone);
        let causes = |wanted: &Wanted, text| match admit(wanted, users(text)) {
            Ok((kept, warnings)) => {
                assert!(kept.iter().all(|user| user.name == "app"));
                warnings.into_iter().map(|it| it.cause).collect::<Vec<_>>().join(" ")
            }
            Err(problem) => format!("error {}", problem.cause),
        };
        assert_eq!(causes(&wanted, "user default on >pw +@all"), "error acl_default_user");
        assert_eq!(causes(&wanted, "user default off"), "error acl_default_user");
        assert_eq!(causes(&wanted, "user app on >pw"), "acl_without_password");
        wanted.auth.password = Some(SecretSource::Variable("PASSWORD".into()));
        assert_eq!(causes(&wanted, "user default on nopass\nuser app on"), "acl_line_ignored");
        assert_eq!(causes(&wanted, "user app on >pw"), "");
    }

    #[test]
    fn only_users_that_differ_from_the_file_are_touched() {
        let wanted = Wanted::defaults(Topology::Cluster);
        let before = users("user same on\nuser drifted on\nuser edited on\nuser deleted on");
        let target = users("user same on\nuser drifted on\nuser edited off\nuser deleted on");
        let settled = listed("user same on\nuser drifted on\nuser edited on\nuser deleted on");
        let now = listed(
            "user same on\nuser drifted on +@all\nuser edited on\nuser stranger on\n\
             user default on\nuser redis-agent-replica:other:shard on",
        );
        let found = changes(&wanted, &target, &before, &settled, &now);
        let set: Vec<_> = found.set.iter().map(|user| &user.name).collect();
        assert_eq!(set, ["deleted", "drifted", "edited"]);
        assert_eq!(found.delete, ["stranger"]);
        assert_eq!(changes(&wanted, &before, &before, &settled, &settled), Changes::default());
    }

    #[test]
    fn a_store_keeps_the_users_that_are_not_the_agents() {
        let wanted = Wanted::defaults(Topology::Replication);
        let stored = "\u{feff}user default on nopass\r\n# note\r user app on ~* \nuser redis-agent-replica:old on";
        let merged = merge_store(&wanted, stored.as_bytes(), &users("user default off"));
        assert_eq!(merged, b"user default off\nuser app on ~*\n");
    }
}
