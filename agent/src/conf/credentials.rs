//! The lines about TLS files, users and logins.
//!
//! `requirepass` is never written: an ACL file silently cancels it, and it holds one password only.

use super::owned;
use crate::model::secrets::{Credentials, StartupSecrets, TlsFile, User};
use crate::model::{
    AuthClients, Capability, Directive, Password, ServerVersion, Settings, Topology,
};

pub const DEFAULT_USER: &str = "default";
/// Who the agent logs in as while `acl_file` defines the default user.
pub const ADMIN_USER: &str = "redis-agent-admin";
/// Who the agents of members without the password log in as, while there are any.
pub const GUEST_USER: &str = "redis-agent-guest";
/// A disabled user that is created briefly so that the server validates ACL rules.
pub const TRIAL_USER: &str = "redis-agent-trial";
const REPLICATION_USER: &str = "redis-agent-replica";
const SENTINEL_USER: &str = "redis-agent-sentinel";

const DEFAULT_RIGHTS: &str = "~* &* +@all";
const AGENT_RIGHTS: &str = "~* &* +@all -flushall -flushdb";
const REPLICATION_RIGHTS: &str = "resetchannels -@all +psync +sync +replconf +ping";
/// In Valkey's atomic slot migration, the source writes to the destination as its replication user.
/// It sends all that a replica would get, including PFCOUNT, MULTI and module commands.
const EXPORT_RIGHTS: &str = "~* +@all -@admin +psync +sync +replconf +cluster|syncslots";
const SENTINEL_RIGHTS: &str = "resetchannels &__sentinel__:hello -@all +ping +info +role +subscribe \
    +publish +multi +exec +slaveof +replicaof +failover +config|rewrite +client|setname \
    +client|kill +client|pause +client|unpause +script|kill";

/// A placeholder password, because a server sends a user name only together with a password.
const NO_PASSWORD: &str = "none";

/// How often a Sentinel that reloads its own TLS files looks at them.
pub const SELF_RELOAD_SECONDS: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: Password,
}

impl Login {
    pub fn each(user: &str, passwords: &[Password]) -> Vec<Self> {
        passwords.iter().map(|it| Self { user: user.to_owned(), password: it.clone() }).collect()
    }
}

pub fn directives(
    settings: &Settings,
    version: ServerVersion,
    start: &StartupSecrets,
) -> Vec<Directive> {
    let mut lines = tls_directives(settings, version, &start.access);
    if let Some(store) = &settings.auth.acl_store {
        lines.push(owned::path("aclfile", store));
    } else {
        let managed = managed_users(settings, &start.access);
        let of_file = file_users(settings, &start.access, &start.users);
        let users = managed.iter().chain(&of_file);
        lines.extend(
            users.map(|user| Directive::new("user", [&user.name].into_iter().chain(&user.rules))),
        );
    }
    if settings.topology == Topology::Sentinel {
        let password = start.access.sentinel_passwords.first();
        lines
            .extend(password.map(|it| Directive::new("sentinel", [b"sentinel-pass", it.expose()])));
    } else if let Some(login) = replication_login(settings, &start.access) {
        if login.user != DEFAULT_USER {
            lines.push(Directive::set("masteruser", &login.user));
        }
        lines.push(Directive::new("masterauth", [login.password.expose()]));
    }
    lines
}

fn tls_directives(
    settings: &Settings,
    version: ServerVersion,
    access: &Credentials,
) -> Vec<Directive> {
    let Some(tls) = &settings.tls else { return Vec::new() };
    let file = |name: &str, file: TlsFile| owned::path(name, &file.path(&settings.run_dir));
    let mut lines =
        vec![file("tls-cert-file", TlsFile::Server), file("tls-key-file", TlsFile::Server)];
    if tls.client_identity.is_some() {
        lines.push(file("tls-client-cert-file", TlsFile::Client));
        lines.push(file("tls-client-key-file", TlsFile::Client));
    }
    let auth_clients = match tls.auth_clients {
        AuthClients::No => "no",
        AuthClients::Optional => "optional",
        AuthClients::Yes => "yes",
    };
    lines.push(Directive::set("tls-auth-clients", auth_clients));
    // The server refuses `tls-replication` without a CA.
    if !access.tls.as_ref().is_some_and(|tls| tls.authorities.is_empty()) {
        lines.push(file("tls-ca-cert-file", TlsFile::Authorities));
        lines.push(Directive::set("tls-replication", "yes"));
    }
    match settings.topology {
        Topology::Cluster => lines.push(Directive::set("tls-cluster", "yes")),
        Topology::Sentinel if version.has(Capability::ReloadsCertificates) => {
            lines.push(Directive::set("tls-auto-reload-interval", SELF_RELOAD_SECONDS));
        }
        _ => {}
    }
    lines
}

/// Returns the setting that controls a user or login line, or `None` if redis.conf may set it.
pub fn setting_for(settings: &Settings, line: &Directive) -> Option<&'static str> {
    let first = line.args.first().map(|arg| String::from_utf8_lossy(arg)).unwrap_or_default();
    let (auth, is_sentinel) = (&settings.auth, settings.topology == Topology::Sentinel);
    let sentinels_password = "the `sentinel_password_file` setting";
    Some(match line.name.as_str() {
        "requirepass" if is_sentinel => sentinels_password,
        "user" if first == DEFAULT_USER && is_sentinel => sentinels_password,
        "sentinel"
            if ["sentinel-user", "sentinel-pass"].contains(&&*first.to_ascii_lowercase()) =>
        {
            sentinels_password
        }
        "user" if first == DEFAULT_USER => {
            "the `password_file` setting, or by `acl_file` with `default_user_from_acl`"
        }
        "user" if is_managed(settings, &first) => "the agent, which defines that user",
        "user" | "aclfile" if auth.acl_store.is_some() => "the `acl_store` setting",
        "user" if auth.acl_file.is_some() && !is_sentinel => "the `acl_file` setting",
        "masteruser" | "primaryuser" => "the `replication_user` setting",
        _ => return None,
    })
}

/// Where a line of `directives` was written, if it is one of `acl_file`.
pub fn origin(settings: &Settings, line: &Directive) -> Option<String> {
    let name = String::from_utf8_lossy(line.args.first().filter(|_| line.name == "user")?);
    let path = settings.auth.acl_file.as_ref().filter(|_| !is_managed(settings, &name))?;
    Some(format!("{}, user {name:?}", path.display()))
}

/// Whether this server's default user is the one of `acl_file`. A Sentinel ignores that file.
pub fn default_is_from_file(settings: &Settings) -> bool {
    settings.auth.default_user_from_acl && settings.topology != Topology::Sentinel
}

/// Who the agent logs in to data servers as.
pub fn agent_user(settings: &Settings) -> &'static str {
    if settings.auth.default_user_from_acl { ADMIN_USER } else { DEFAULT_USER }
}

/// The users of `acl_file`. If it should define the default user and does not, that user keeps
/// the agent's password: left out, it would be open to anyone.
pub fn file_users(settings: &Settings, access: &Credentials, users: &[User]) -> Vec<User> {
    let lacks_default =
        default_is_from_file(settings) && users.iter().all(|it| it.name != DEFAULT_USER);
    let default = lacks_default.then(|| user(DEFAULT_USER, &access.passwords, DEFAULT_RIGHTS));
    users.iter().cloned().chain(default).collect()
}

/// Gives a restricted default user every right and switches it off, and says whether it did.
///
/// Most servers replay the AOF as the default user, and silently skip each transaction that this
/// user may not run. So the restriction can come into force only after the load.
pub fn suspend_default(users: &mut [User]) -> bool {
    let restricted = users.iter_mut().find(|it| it.name == DEFAULT_USER && !it.may_do_all());
    // The rules stay in front, so that the server still checks them.
    restricted.map(|it| it.rules.extend(words("reset").chain(words(DEFAULT_RIGHTS)))).is_some()
}

/// The users that the agent defines on this server.
///
/// The derived users exist even while the settings name others, so that a rolling restart can
/// move to them.
pub fn managed_users(settings: &Settings, access: &Credentials) -> Vec<User> {
    let passwords = match settings.topology {
        Topology::Sentinel => &access.sentinel_passwords,
        _ => &access.passwords,
    };
    let mut users = vec![match default_is_from_file(settings) {
        true => user(ADMIN_USER, passwords, AGENT_RIGHTS),
        false => user(DEFAULT_USER, passwords, DEFAULT_RIGHTS),
    }];
    let mut add = |name: &str, rights: &str, is_open_to_guests: bool| {
        let mut new = user(name, passwords, rights);
        if is_open_to_guests {
            new.rules.extend(password_rules(&[Password::new(NO_PASSWORD)]));
        }
        match users.iter_mut().find(|user| user.name == name) {
            None => users.push(new),
            Some(_) if name == DEFAULT_USER => {}
            // The replication user and the Sentinel user have the same name, so merge their rules.
            Some(same) => {
                new.rules.retain(|it| it.starts_with(['+', '&', '#']) && !same.rules.contains(it));
                same.rules.extend(new.rules);
            }
        }
    };
    let guests = if passwords.is_empty() { &[][..] } else { &access.guests };
    let replicates = guests.iter().any(|guest| guest.replicates);
    let monitors = guests.iter().any(|guest| guest.monitors);
    if matches!(settings.topology, Topology::Replication | Topology::Cluster) {
        let name = derived_name(REPLICATION_USER, settings, own_shard(settings));
        add(&name, REPLICATION_RIGHTS, replicates);
    }
    if settings.topology == Topology::Replication {
        add(&derived_name(SENTINEL_USER, settings, None), SENTINEL_RIGHTS, monitors);
    }
    if settings.topology != Topology::Sentinel {
        let auth = &settings.auth;
        auth.replication_user.iter().for_each(|name| add(name, REPLICATION_RIGHTS, replicates));
        auth.sentinel_user.iter().for_each(|name| add(name, SENTINEL_RIGHTS, monitors));
    }
    if !guests.is_empty() {
        // A Sentinel has no command that flushes, and refuses a rule that names one.
        let rights =
            if settings.topology == Topology::Sentinel { DEFAULT_RIGHTS } else { AGENT_RIGHTS };
        let keys = guests.iter().map(|guest| format!("#{}", guest.key_hash));
        let rules = words("on").chain(keys).chain(words(rights)).collect();
        users.push(User { name: GUEST_USER.to_owned(), rules });
    }
    users
}

/// Whether `name` is the agent's to define: one of `managed_users`, or such a user of another
/// shard or group.
pub fn is_managed(settings: &Settings, name: &str) -> bool {
    let stem = name.split_once(':').map_or(name, |(stem, _)| stem);
    let named = [&settings.auth.replication_user, &settings.auth.sentinel_user];
    [REPLICATION_USER, SENTINEL_USER].contains(&stem)
        || [ADMIN_USER, GUEST_USER, TRIAL_USER].contains(&name)
        || (name == DEFAULT_USER && !default_is_from_file(settings))
        || named.into_iter().flatten().any(|user| user == name)
}

/// Whether `name` is a user that exists only for replication, in any shard or group.
pub fn replicates(settings: &Settings, name: &str) -> bool {
    name.split(':').next() == Some(REPLICATION_USER)
        || (name != DEFAULT_USER && settings.auth.replication_user.as_deref() == Some(name))
}

/// Who the members of `shard` replicate as.
pub fn replication_user(settings: &Settings, shard: Option<&str>) -> String {
    match (&settings.auth.replication_user, settings.topology) {
        (Some(name), _) => name.clone(),
        (None, Topology::Standalone) => DEFAULT_USER.to_owned(),
        (None, _) => derived_name(REPLICATION_USER, settings, shard),
    }
}

/// Under a Lease each member has a replication user of its own, whose name starts with this.
pub fn follower_prefix(settings: &Settings) -> String {
    format!("{}:", derived_name(REPLICATION_USER, settings, None))
}

/// How this server logs in to its primary. `None` needs no login.
pub fn replication_login(settings: &Settings, access: &Credentials) -> Option<Login> {
    login(replication_user(settings, own_shard(settings)), access)
}

/// How a Sentinel logs in to the data servers. `None` needs no login.
pub fn monitor_login(settings: &Settings, access: &Credentials) -> Option<Login> {
    let named = settings.auth.sentinel_user.clone();
    login(named.unwrap_or_else(|| derived_name(SENTINEL_USER, settings, None)), access)
}

/// The user that the other side of an atomic slot migration needs for as long as a member of
/// `shard` logs in there. `None` if its permanent users will do.
///
/// Afterwards delete it, unless it is one of `managed_users`: then set that again.
pub fn migration_user(
    settings: &Settings,
    access: &Credentials,
    version: ServerVersion,
    shard: Option<&str>,
) -> Option<User> {
    let name = replication_user(settings, shard);
    let mut user = user(&name, &access.passwords, REPLICATION_RIGHTS);
    if version.has(Capability::AtomicExport) {
        user.rules.extend(words(EXPORT_RIGHTS));
    }
    (name != DEFAULT_USER).then_some(user)
}

/// Even without a password, the user name prevents a login to another group's or shard's server.
fn login(user: String, access: &Credentials) -> Option<Login> {
    let stand_in = (user != DEFAULT_USER).then(|| Password::new(NO_PASSWORD));
    Some(Login { password: access.passwords.first().cloned().or(stand_in)?, user })
}

fn user(name: &str, passwords: &[Password], rights: &str) -> User {
    let logins = password_rules(passwords);
    User { name: name.to_owned(), rules: words("on").chain(logins).chain(words(rights)).collect() }
}

pub fn password_rules(passwords: &[Password]) -> Vec<String> {
    if passwords.is_empty() {
        return vec!["nopass".to_owned()];
    }
    passwords.iter().map(|it| format!("#{}", it.acl_hash())).collect()
}

fn words(rules: &str) -> impl Iterator<Item = String> {
    rules.split_whitespace().map(str::to_owned)
}

fn own_shard(settings: &Settings) -> Option<&str> {
    settings.group.me.as_ref()?.shard.as_deref()
}

/// Adds the group and shard to a user name. If a server of another group or shard takes over a
/// primary's IP, it lacks this user, so no replica does a full sync from it.
fn derived_name(stem: &str, settings: &Settings, shard: Option<&str>) -> String {
    let mut name = stem.to_owned();
    for part in settings.group.name.as_deref().into_iter().chain(shard) {
        name.push(':');
        for byte in part.bytes() {
            if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
                name.push(char::from(byte));
            } else {
                name.push_str(&format!("%{byte:02x}"));
            }
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conf::merge;
    use crate::conf::syntax::masked;
    use crate::model::Member;

    fn settings(topology: Topology) -> Settings {
        let mut settings = Settings::defaults(topology);
        settings.group.name = Some("my shop".into());
        let shard = (topology == Topology::Cluster).then(|| "a".to_owned());
        settings.group.me =
            Some(Member { shard, endpoint: "r-0:6379".parse().unwrap(), http_port: 1 });
        settings
    }

    fn start(passwords: &[&str]) -> StartupSecrets {
        let passwords: Vec<_> = passwords.iter().map(|text| Password::new(*text)).collect();
        let access = Credentials {
            sentinel_passwords: passwords.clone(),
            passwords,
            ..Credentials::default()
        };
        StartupSecrets { access, ..StartupSecrets::default() }
    }

    /// Each masked line, cut after its first four words.
    fn outline(settings: &Settings, start: &StartupSecrets) -> Vec<String> {
        let lines = directives(settings, "redis-7.2.4".parse().unwrap(), start);
        assert!(lines.iter().all(|line| merge::owner(settings, line).is_some()));
        let text = |line: Directive| {
            let args = line.args.iter().take(3).map(|arg| String::from_utf8_lossy(arg));
            format!("{} {}", line.name, args.collect::<Vec<_>>().join(" "))
        };
        lines.iter().map(masked).map(text).collect()
    }

    #[test]
    fn each_topology_gets_only_the_users_that_it_needs() {
        let check = |topology, expected: &[&str]| {
            assert_eq!(outline(&settings(topology), &start(&["secret"])), expected);
        };
        check(Topology::Standalone, &["user default on #***", "masterauth ***"]);
        check(Topology::Sentinel, &["user default on #***", "sentinel sentinel-pass ***"]);
        check(
            Topology::Cluster,
            &[
                "user default on #***",
                "user redis-agent-replica:my%20shop:a on #***",
                "masteruser redis-agent-replica:my%20shop:a",
                "masterauth ***",
            ],
        );
    }

    #[test]
    fn logging_in_as_default_keeps_the_derived_users_ready() {
        let mut settings = settings(Topology::Replication);
        settings.auth.replication_user = Some("default".into());
        settings.auth.sentinel_user = Some("default".into());
        let expected = [
            "user default on nopass",
            "user redis-agent-replica:my%20shop on nopass",
            "user redis-agent-sentinel:my%20shop on nopass",
        ];
        assert_eq!(outline(&settings, &start(&[])), expected);
        assert_eq!(monitor_login(&settings, &Credentials::default()), None);
        assert!(
            managed_users(&settings, &Credentials::default())[0].line().ends_with("~* &* +@all")
        );
    }

    #[test]
    fn every_password_is_accepted_and_the_first_logs_in() {
        let (settings, start) = (settings(Topology::Replication), start(&["old", "new"]));
        for user in managed_users(&settings, &start.access) {
            assert_eq!(user.rules.iter().filter(|rule| rule.starts_with('#')).count(), 2);
        }
        assert_eq!(replication_login(&settings, &start.access).unwrap().password.expose(), b"old");
    }
}
