//! Which users a server should have, and what it takes to get there.

use std::collections::BTreeMap;
use std::path::Path;

use crate::conf::credentials::{self, DEFAULT_USER};
use crate::model::secrets::{Credentials, User, acl};
use crate::model::text::lines;
use crate::model::{Cause, Problem, Settings, Topology};

/// The lines of `ACL LIST`, by user.
pub type Listing = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes<'a> {
    pub set: Vec<&'a User>,
    pub delete: Vec<String>,
}

/// Drops the ACL file's users that the agent manages itself, with a warning for each. `place` gives
/// the file and line of a user.
pub fn admit(
    settings: &Settings,
    users: Vec<User>,
    place: impl Fn(&str) -> String,
) -> Result<(Vec<User>, Vec<Problem>), Problem> {
    let (ours, theirs): (Vec<_>, Vec<_>) =
        users.into_iter().partition(|user| credentials::is_managed(settings, &user.name));
    let guards_default = ours.iter().any(|user| user.name == DEFAULT_USER && !user.is_open());
    if guards_default && settings.auth.password.is_none() {
        let detail =
            "acl_file restricts the default user, which the agent defines and would leave open";
        return Err(Problem::new(
            Cause::AclDefaultUser,
            format!("{}: {detail}", place(DEFAULT_USER)),
            "set password_file, and also `default_user_from_acl` to put the line in force",
        ));
    }
    let ignored = |User { name, .. }: &User| {
        let detail = format!("{}: the line for {name:?} in acl_file is ignored", place(name));
        let cure = match name.as_str() {
            DEFAULT_USER => "set `default_user_from_acl` to put it in force, or remove it",
            _ => "remove it: the agent defines this user",
        };
        Problem::new(Cause::AclLineIgnored, detail, cure)
    };
    let mut warnings: Vec<_> = ours.iter().map(ignored).collect();
    if settings.auth.password.is_none() && !theirs.is_empty() {
        warnings.push(Problem::new(
            Cause::AclWithoutPassword,
            "acl_file defines users, but anyone can connect as the default user",
            "set password_file",
        ));
    }
    if theirs.iter().any(|user| user.name == DEFAULT_USER && user.is_open()) {
        warnings.push(Problem::new(
            Cause::AclWithoutPassword,
            format!("{}: anyone can connect as the default user", place(DEFAULT_USER)),
            "unless you mean that, replace `nopass` with a password, or `on` with `off`",
        ));
    }
    Ok((theirs, warnings))
}

/// The file and line that define the user `name`.
pub fn place_of(name: &str, path: &Path, text: &[u8]) -> String {
    let above = lines(text).take_while(|line| name_in(line).as_deref() != Some(name)).count();
    format!("{}:{}", path.display(), above + 1)
}

/// Warns if `acl_store` restricts the default user, because `merge_store` drops the restriction.
pub fn overruled_in_store(path: &Path, stored: &[u8]) -> Option<Problem> {
    let line = lines(stored).find(|line| name_in(line).as_deref() == Some(DEFAULT_USER))?;
    acl::parse(line).ok()?.pop().filter(|user| !user.is_on() || !user.may_do_all())?;
    let place = place_of(DEFAULT_USER, path, stored);
    Some(Problem::new(
        Cause::AclLineIgnored,
        format!("{place}: the restrictions of \"default\" in acl_store are dropped"),
        "to restrict that user, use `acl_file` with `default_user_from_acl`",
    ))
}

/// Finds replication users that accept a password which this member does not, and gives their
/// correct password rules. Another shard's agent creates such a user for a slot migration, with the
/// passwords that it knew then, and may crash before it cleans up. The users of a Lease's followers
/// must also lack none of the passwords of the group's replication user.
pub fn stray_passwords(settings: &Settings, access: &Credentials, listed: &Listing) -> Vec<User> {
    let is_login = |rule: &&str| rule.starts_with('#') || *rule == "nopass";
    let managed = credentials::managed_users(settings, access);
    let prefix = credentials::follower_prefix(settings);
    let corrected = |(name, line): (&String, &Vec<u8>)| {
        let line = String::from_utf8_lossy(line);
        let is_follower = settings.topology == Topology::Replication && name.starts_with(&prefix);
        let model = if is_follower { prefix.trim_end_matches(':') } else { name };
        let mut rules = match managed.iter().find(|user| user.name == model) {
            Some(user) => user.rules.clone(),
            None => credentials::password_rules(&access.passwords),
        };
        rules.retain(|rule| is_login(&rule.as_str()));
        let strays = line.split(' ').filter(is_login).any(|it| rules.iter().all(|rule| rule != it));
        let lacks = is_follower && rules.iter().any(|rule| !line.contains(rule));
        (strays || lacks).then(|| User { name: name.clone(), rules })
    };
    let replicators = listed.iter().filter(|(name, _)| credentials::replicates(settings, name));
    replicators.filter_map(corrected).collect()
}

/// `before` and `settled` are the users last applied and what the server listed right afterwards.
///
/// A user that has not changed since then is left alone, so its clients notice nothing.
pub fn changes<'a>(
    settings: &Settings,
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
        !users.iter().any(|user| user.name == **name) && !credentials::is_managed(settings, name)
    };
    Changes {
        set: users.iter().filter(|user| !in_force(user)).collect(),
        delete: listed.keys().filter(unwanted).cloned().collect(),
    }
}

pub fn listing(lines: impl IntoIterator<Item = Vec<u8>>) -> Listing {
    lines.into_iter().filter_map(|line| Some((name_in(&line)?, line))).collect()
}

/// Replaces the agent-managed users in the content of `acl_store` with `users`, and keeps the rest.
pub fn merge_store(settings: &Settings, stored: &[u8], users: &[User]) -> Vec<u8> {
    let replaced = |name: String| credentials::is_managed(settings, &name);
    let lines = lines(stored).map(<[u8]>::trim_ascii);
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
    use crate::model::{Password, SecretSource};

    fn users(text: &str) -> Vec<User> {
        acl::parse(text.as_bytes()).unwrap()
    }

    fn listed(text: &str) -> Listing {
        listing(text.lines().map(Vec::from))
    }

    #[test]
    fn no_line_for_the_default_user_changes_who_can_log_in() {
        let mut settings = Settings::defaults(Topology::Standalone);
        let causes = |settings: &Settings, text| match admit(settings, users(text), str::to_owned) {
            Ok((kept, warnings)) => {
                assert!(kept.iter().all(|user| user.name == "app"));
                warnings.into_iter().map(|it| it.cause.to_string()).collect::<Vec<_>>().join(" ")
            }
            Err(problem) => format!("error {}", problem.cause),
        };
        assert_eq!(causes(&settings, "user default on >pw +@all"), "error acl_default_user");
        assert_eq!(causes(&settings, "user default off"), "error acl_default_user");
        assert_eq!(causes(&settings, "user app on >pw"), "acl_without_password");
        settings.auth.password = Some(SecretSource::Variable("PASSWORD".into()));
        assert_eq!(causes(&settings, "user default on nopass\nuser app on"), "acl_line_ignored");
        assert_eq!(causes(&settings, "user app on >pw"), "");
    }

    #[test]
    fn a_default_line_that_opens_the_server_is_in_force_with_a_warning() {
        let mut settings = Settings::defaults(Topology::Standalone);
        settings.auth.password = Some(SecretSource::Variable("PASSWORD".into()));
        settings.auth.default_user_from_acl = true;
        for (rules, warnings) in [("on nopass +ping", 1), ("off nopass", 0), ("on >pw +@all", 0)] {
            let line = users(&format!("user default {rules}"));
            let (kept, said) = admit(&settings, line.clone(), str::to_owned).unwrap();
            assert_eq!((kept, said.len()), (line, warnings), "{rules}");
        }
    }

    #[test]
    fn a_store_that_restricts_the_default_user_is_overruled_with_its_line() {
        let said = |text: &str| overruled_in_store("s.acl".as_ref(), text.as_bytes());
        assert_eq!(said("user default on sanitize-payload nopass ~* &* alldbs +@all"), None);
        for rules in ["off ~* +@all", "on nopass ~* +@all -keys"] {
            let problem =
                said(&format!("\u{feff}user app on\r\n\r\nuser default {rules}")).unwrap();
            assert!(problem.detail.starts_with("s.acl:3: "), "{problem}");
        }
    }

    #[test]
    fn a_replication_user_keeps_no_password_that_this_member_has_dropped() {
        let mut settings = Settings::defaults(Topology::Cluster);
        settings.auth.replication_user = Some("shared".into());
        let access =
            Credentials { passwords: vec![Password::new("new")], ..Credentials::default() };
        let [old, new] = ["old", "new"].map(|it| format!("#{}", Password::new(it).acl_hash()));
        for (name, logins, strays) in [
            ("redis-agent-replica:g:other", format!("{new} {old}"), true),
            ("redis-agent-replica:g:other", "nopass".into(), true),
            ("redis-agent-replica:g:other", new.clone(), false),
            ("shared", old.clone(), true),
            ("app", old.clone(), false),
            ("default", old.clone(), false),
        ] {
            let line = format!("user {name} on {logins} +psync");
            let listed = [(name.to_owned(), line.into_bytes())].into();
            let expected = strays.then(|| User { name: name.into(), rules: vec![new.clone()] });
            assert_eq!(stray_passwords(&settings, &access, &listed).pop(), expected, "{name}");
        }
    }

    #[test]
    fn only_users_that_differ_from_the_file_are_touched() {
        let settings = Settings::defaults(Topology::Cluster);
        let before = users("user same on\nuser drifted on\nuser edited on\nuser deleted on");
        let target = users("user same on\nuser drifted on\nuser edited off\nuser deleted on");
        let settled = listed("user same on\nuser drifted on\nuser edited on\nuser deleted on");
        let now = listed(
            "user same on\nuser drifted on +@all\nuser edited on\nuser stranger on\n\
             user default on\nuser redis-agent-replica:other:shard on",
        );
        let found = changes(&settings, &target, &before, &settled, &now);
        let set: Vec<_> = found.set.iter().map(|user| &user.name).collect();
        assert_eq!(set, ["deleted", "drifted", "edited"]);
        assert_eq!(found.delete, ["stranger"]);
        assert_eq!(changes(&settings, &before, &before, &settled, &settled), Changes::default());
    }

    #[test]
    fn a_store_keeps_the_users_that_are_not_the_agents() {
        let settings = Settings::defaults(Topology::Replication);
        let stored = "\u{feff}user default on nopass\r\n# note\r user app on ~* \nuser redis-agent-replica:old on";
        let merged = merge_store(&settings, stored.as_bytes(), &users("user default off"));
        assert_eq!(merged, b"user default off\nuser app on ~*\n");
    }
}
