//! sentinel.conf, which is both a config and the file in which Sentinel keeps what it learns.
//!
//! Each start writes it afresh, and carries over only the learned lines.

use super::credentials::Login;
use super::syntax;
use crate::model::address::{Endpoint, Host};
use crate::model::directive::Directive;
use crate::model::sentinel::{managed_group, stable_id, tuning};
use crate::model::wanted::Wanted;

/// `sentinel` lines whose first argument is a group. Each is fatal without that group's `monitor`.
const PER_GROUP: [&str; 15] = [
    "monitor",
    "down-after-milliseconds",
    "failover-timeout",
    "parallel-syncs",
    "master-reboot-down-after-period",
    "primary-reboot-down-after-period",
    "notification-script",
    "client-reconfig-script",
    "rename-command",
    "auth-user",
    "auth-pass",
    "config-epoch",
    "leader-epoch",
    "known-replica",
    "known-sentinel",
];

/// The lines of an earlier sentinel.conf that cannot be derived again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Learned(Vec<Line>);

#[derive(Clone, Debug, PartialEq)]
pub struct Merged {
    pub lines: Vec<Directive>,
    /// The user's options for groups that are not monitored yet, each as `SENTINEL SET` takes it.
    pub held_back: Vec<Vec<String>>,
}

/// What follows the word `sentinel`.
#[derive(Clone, PartialEq)]
struct Line {
    kind: String,
    args: Vec<Vec<u8>>,
}

impl Learned {
    /// Passes over what it cannot read: Sentinel writes passwords without quotes, so its own file
    /// need not parse.
    pub fn parse(file: &[u8]) -> Self {
        let mut lines: Vec<Line> = Vec::new();
        for text in syntax::lines(file) {
            let parsed = syntax::directive(text).ok().flatten().as_ref().and_then(Line::of);
            let line = bare_password(text).or(parsed.filter(Line::is_learned));
            lines.extend(line.filter(|line| !lines.iter().any(|seen| seen.clashes_with(line))));
        }
        Self(lines)
    }

    /// The names that Sentinel looks up when it starts.
    pub fn names(&self) -> Vec<Host> {
        self.0.iter().filter_map(Line::host).filter(|host| host.ip().is_none()).collect()
    }

    /// Does nothing if the group is monitored already.
    pub fn add_monitor(&mut self, wanted: &Wanted, primary: &Endpoint) {
        let Some(group) = wanted.group.name.clone() else { return };
        let [(_, quorum), timings @ ..] = tuning(wanted);
        let words =
            [group.clone(), primary.host.to_string(), primary.port.to_string(), quorum.to_string()];
        let monitor = Line::new("monitor", words);
        if !self.0.iter().any(|line| line.clashes_with(&monitor)) {
            self.0.push(monitor);
            self.0
                .extend(timings.map(|(name, value)| Line::new(name, [&group, &value.to_string()])));
        }
    }

    pub fn forget_hosts(&mut self, hosts: &[Host]) {
        self.0.retain(|line| line.host().is_none_or(|host| !hosts.contains(&host)));
    }
}

/// `given` holds the user's lines and the agent's own; `login` is for the data servers.
pub fn merge(
    wanted: &Wanted,
    given: &[Directive],
    learned: &Learned,
    login: Option<&Login>,
) -> Merged {
    let mut lines: Vec<_> = given.iter().filter(|line| line.name != "sentinel").cloned().collect();
    let mut own = learned.0.clone();
    let mut replace = |line: Line| {
        own.retain(|kept| !kept.clashes_with(&line));
        own.push(line);
    };
    replace(Line::new("resolve-hostnames", ["yes"]));
    let announce = &wanted.network.announce;
    let members = wanted.group.peers.iter().map(|member| &member.endpoint);
    if members.chain([announce]).any(|endpoint| endpoint.host.ip().is_none()) {
        replace(Line::new("announce-hostnames", ["yes"]));
    }
    for line in given.iter().filter_map(Line::of) {
        // A user's `monitor` names the first primary; after a failover Sentinel knows better.
        if line.kind != "monitor" || !learned.0.iter().any(|known| known.clashes_with(&line)) {
            replace(line);
        }
    }
    replace(Line::new("announce-ip", [announce.host.to_string()]));
    replace(Line::new("announce-port", [announce.port.to_string()]));
    if let Some(me) = wanted.group.me.as_ref().filter(|me| wanted.group.sentinels.contains(me)) {
        replace(Line::new("myid", [stable_id(wanted, &me.endpoint)]));
    }
    if let Some((group, login)) = wanted.group.name.as_ref().zip(login) {
        replace(Line::new("auth-user", [group, &login.user]));
        replace(Line::new("auth-pass", [group.as_bytes(), login.password.expose()]));
    }
    if let Some(group) = managed_group(wanted) {
        let [(_, quorum), timings @ ..] = tuning(wanted);
        timings.into_iter().for_each(|(name, n)| replace(Line::new(name, [group, &n.to_string()])));
        let is_ours = |line: &&mut Line| line.kind == "monitor" && line.args[0] == group.as_bytes();
        if let Some(stored) = own.iter_mut().find(is_ours).and_then(|line| line.args.get_mut(3)) {
            *stored = quorum.to_string().into();
        }
    }

    let monitored: Vec<_> = own.iter().filter(|l| l.kind == "monitor").map(Line::group).collect();
    let is_placed = |line: &Line| line.group().is_none() || monitored.contains(&line.group());
    let mut placed: Vec<_> = own.iter().filter(|line| is_placed(line)).collect();
    placed.sort_by_key(|line| (line.group().is_some(), line.kind != "monitor"));
    lines.extend(placed.into_iter().map(Line::directive));
    let held_back = given.iter().filter_map(Line::of).filter(|line| !is_placed(line));
    Merged { lines, held_back: held_back.filter_map(|line| line.as_set_command()).collect() }
}

/// An `auth-pass` line whose password runs, unquoted, to the end of the line.
fn bare_password(text: &[u8]) -> Option<Line> {
    let rest = text.strip_prefix(b"sentinel auth-pass ")?;
    let (group, password) = rest.split_at(rest.iter().position(|byte| *byte == b' ')?);
    let quoted =
        password.starts_with(b" \"") && syntax::split(password).is_ok_and(|w| w.len() == 1);
    (!quoted).then(|| Line::new("auth-pass", [group, &password[1..]]))
}

impl Line {
    fn new<A: AsRef<[u8]>>(kind: &str, args: impl IntoIterator<Item = A>) -> Self {
        let Directive { name: kind, args } = Directive::new(kind, args);
        Self { kind: kind.replace("known-slave", "known-replica"), args }
    }

    fn of(directive: &Directive) -> Option<Self> {
        let (kind, args) = directive.args.split_first().filter(|_| directive.name == "sentinel")?;
        Some(Self::new(&String::from_utf8_lossy(kind), args)).filter(|line| !line.args.is_empty())
    }

    fn directive(&self) -> Directive {
        let args = self.args.iter().map(Vec::as_slice);
        Directive::new("sentinel", [self.kind.as_bytes()].into_iter().chain(args))
    }

    fn group(&self) -> Option<&[u8]> {
        self.args.first().filter(|_| PER_GROUP.contains(&self.kind.as_str())).map(Vec::as_slice)
    }

    fn host(&self) -> Option<Host> {
        let has_host = ["monitor", "known-replica", "known-sentinel"].contains(&self.kind.as_str());
        str::from_utf8(self.args.get(1).filter(|_| has_host)?).ok()?.parse().ok()
    }

    /// Scripts and renamed commands come from the user's file alone, so that removing one works.
    /// A damaged line would keep Sentinel from ever starting.
    fn is_learned(&self) -> bool {
        let number = |word: &[u8]| str::from_utf8(word).ok()?.parse::<u64>().ok();
        let up_to = |most: u64, word: &[u8]| number(word).is_some_and(|n| (1..=most).contains(&n));
        let is_address = |port: &[u8]| self.host().is_some() && up_to(u16::MAX.into(), port);
        match (self.kind.as_str(), self.args.as_slice()) {
            ("myid", [id]) => id.len() == 40,
            ("monitor", [_, _, port, quorum]) => is_address(port) && up_to(u16::MAX.into(), quorum),
            ("known-sentinel", [_, _, port, _]) | ("known-replica", [_, _, port]) => {
                is_address(port)
            }
            ("auth-user" | "auth-pass", [_, _]) => true,
            ("down-after-milliseconds" | "failover-timeout", [_, span]) => up_to(u64::MAX, span),
            ("current-epoch", [value])
            | (
                "config-epoch"
                | "leader-epoch"
                | "parallel-syncs"
                | "master-reboot-down-after-period"
                | "primary-reboot-down-after-period",
                [_, value],
            ) => number(value).is_some(),
            _ => false,
        }
    }

    /// Whether the two set the same thing.
    fn clashes_with(&self, other: &Self) -> bool {
        let key_length = match self.kind.as_str() {
            "known-replica" | "known-sentinel" => 3,
            "rename-command" => 2,
            _ => usize::from(self.group().is_some()),
        };
        self.kind == other.kind && self.args.get(..key_length) == other.args.get(..key_length)
    }

    /// `None` for what the agent sets itself, and for scripts, which only a start can set.
    fn as_set_command(&self) -> Option<Vec<String>> {
        let settable = self.kind == "parallel-syncs"
            || self.kind == "rename-command"
            || self.kind.ends_with("-reboot-down-after-period");
        let mut words: Vec<_> =
            self.args.iter().map(|arg| String::from_utf8_lossy(arg).into_owned()).collect();
        words.insert(1, self.kind.clone());
        settable.then_some(words)
    }
}

/// Leaves the arguments out, as they may hold a password.
impl std::fmt::Debug for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sentinel {}", self.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::password::Password;
    use crate::model::wanted::{Member, Topology};

    const OLD: &str = "port 1\n\
        user default on nopass\n\
        sentinel known-replica g b.test 6379\n\
        sentinel monitor g a.test 6379 1\n\
        sentinel known-slave g b.test 6379\n\
        sentinel known-sentinel g 127.0.0.9 0 0123456789012345678901234567890123456789\n\
        sentinel down-after-milliseconds g 20000\n\
        sentinel config-epoch g 7\n\
        sentinel current-epoch 8\n\
        sentinel auth-pass g it's \"odd\n";

    fn wanted(listed: bool) -> Wanted {
        let mut wanted = Wanted::defaults(Topology::Sentinel);
        let member =
            |text: &str| Member { shard: None, endpoint: text.parse().unwrap(), http_port: 9121 };
        wanted.group.name = Some("g".into());
        if listed {
            wanted.group.peers = vec![member("a.test:6379"), member("b.test:6379")];
            wanted.group.sentinels = ["s0:1", "s1:1", "s2:1"].map(member).into();
            wanted.group.me = Some(member("s1:1"));
        }
        wanted
    }

    fn render(wanted: &Wanted, user: &str, old: &str, login: Option<&Login>) -> (String, Merged) {
        let given: Vec<_> =
            syntax::parse(user.as_bytes()).unwrap().into_iter().map(|l| l.1).collect();
        let merged = merge(wanted, &given, &Learned::parse(old.as_bytes()), login);
        (syntax::text(&merged.lines), merged)
    }

    #[test]
    fn learned_lines_stay_and_the_settings_win() {
        let login = Login { user: "watcher".into(), password: Password::new("new one") };
        let (text, _) = render(&wanted(true), "port 26379", OLD, Some(&login));
        let per_group = text.split_once("sentinel monitor").unwrap().1;
        assert_eq!(
            per_group,
            " g a.test 6379 2\n\
             sentinel known-replica g b.test 6379\n\
             sentinel config-epoch g 7\n\
             sentinel auth-user g watcher\n\
             sentinel auth-pass g \"new one\"\n\
             sentinel down-after-milliseconds g 5000\n\
             sentinel failover-timeout g 30000\n"
        );
        assert!(text.contains("current-epoch 8\n") && !text.contains("nopass"), "{text}");
        assert_eq!(render(&wanted(true), "port 26379", &text, Some(&login)).0, text);
    }

    #[test]
    fn what_an_operator_set_survives_any_number_of_starts() {
        let (text, _) = render(&wanted(false), "", OLD, None);
        for kept in ["g a.test 6379 1\n", "g 20000\n", "auth-pass g \"it's \\x22odd\"\n"] {
            assert!(text.contains(kept), "{kept} in {text}");
        }
        assert_eq!(render(&wanted(false), "", &text, None).0, text);
        for end in ["\r\n", "\r"] {
            let untidy = format!("\u{feff}{}", OLD.replace('\n', end));
            assert_eq!(render(&wanted(false), "", &untidy, None).0, text);
        }
    }

    #[test]
    fn a_damaged_line_that_would_stop_sentinel_is_not_carried_over() {
        for line in [
            "monitor g 127.0.",
            "monitor g a.test x 2",
            "monitor g a.test 6379 0",
            "known-replica g b.test 99999",
            "known-sentinel g 127.",
            "down-after-milliseconds g 0",
            "failover-timeout g soon",
            "rename-command g config",
        ] {
            assert_eq!(Learned::parse(format!("sentinel {line}").as_bytes()).0, [], "{line}");
        }
    }

    #[test]
    fn a_users_lines_wait_for_their_monitor_and_never_undo_a_failover() {
        let (text, merged) = render(&wanted(true), "sentinel parallel-syncs g 3", "", None);
        assert!(!text.contains(" g "), "{text}");
        assert_eq!(merged.held_back, [["g", "parallel-syncs", "3"]]);
        let (text, _) = render(&wanted(false), "SENTINEL Monitor g first.test 6379 2", OLD, None);
        assert!(text.contains("monitor g a.test") && !text.contains("first"), "{text}");
    }

    #[test]
    fn forgetting_the_primarys_name_keeps_the_epoch_and_drops_its_group() {
        let mut learned = Learned::parse(OLD.as_bytes());
        learned.forget_hosts(&["a.test".parse().unwrap()]);
        let text = syntax::text(&merge(&wanted(true), &[], &learned, None).lines);
        assert!(text.contains("current-epoch 8") && !text.contains(" g "), "{text}");
    }
}
