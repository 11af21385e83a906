//! sentinel.conf, which is both a config and the file in which Sentinel keeps what it learns.
//!
//! Each start writes it afresh, and carries over only the learned lines.

use std::time::Duration;

use super::credentials::Login;
use super::{sentinel_rules, syntax};
use crate::model::sentinel::{QUORUM_HOLD, managed_group, stable_id, tuning};
use crate::model::{Directive, Endpoint, Host, Settings};

/// The lines of an earlier sentinel.conf that cannot be derived again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Learned(Vec<Line>);

/// Each is a name and its values, as `SENTINEL SET` takes them after the group.
pub type Options = Vec<Vec<String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Merged {
    pub lines: Vec<Directive>,
    /// The user's options for the group of the settings.
    pub options: Options,
    /// The names of the options that this start omits, because the group is not monitored yet.
    pub held_back: Vec<String>,
}

/// A `sentinel ...` directive without its first word.
#[derive(Clone, PartialEq)]
struct Line {
    kind: String,
    args: Vec<Vec<u8>>,
}

impl Learned {
    /// Skips lines that it cannot parse. Sentinel writes passwords without quotes, so even its own
    /// file can be invalid.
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
    pub fn add_monitor(&mut self, settings: &Settings, primary: &Endpoint) {
        let Some(group) = settings.group.name.clone() else { return };
        let [(_, quorum), timings @ ..] = tuning(settings);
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
    settings: &Settings,
    given: &[Directive],
    learned: &Learned,
    login: Option<&Login>,
) -> Merged {
    let mut lines: Vec<_> = given.iter().filter(|line| line.name != "sentinel").cloned().collect();
    let given: Vec<Line> = given.iter().filter_map(Line::of).collect();
    let ours = settings.group.name.as_deref().map(str::as_bytes);
    let is_ours = |line: &Line| line.group().is_some() && line.group() == ours;
    let options: Options =
        given.iter().filter(|line| is_ours(line)).filter_map(Line::as_option).collect();
    let settings = &with_options(settings, &options);
    let mut own = learned.0.clone();
    let mut replace = |line: Line| {
        own.retain(|kept| !kept.clashes_with(&line));
        own.push(line);
    };
    replace(Line::new("resolve-hostnames", ["yes"]));
    if uses_names(settings) {
        replace(Line::new("announce-hostnames", ["yes"]));
    }
    for line in &given {
        // A user's `monitor` names the initial primary. After a failover, the learned address wins.
        match learned.0.iter().find(|known| line.kind == "monitor" && known.clashes_with(line)) {
            Some(known) => replace(known.with_quorum(line.quorum())),
            None if line.kind == "monitor"
                && is_ours(line)
                && managed_group(settings).is_some() => {}
            None => replace(line.clone()),
        }
    }
    let announce = &settings.network.announce;
    replace(Line::new("announce-ip", [announce.host.to_string()]));
    replace(Line::new("announce-port", [announce.port.to_string()]));
    if let Some(me) = settings.group.own_sentinel() {
        replace(Line::new("myid", [stable_id(settings, &me.endpoint)]));
    }
    if let Some((group, login)) = settings.group.name.as_ref().zip(login) {
        replace(Line::new("auth-user", [group, &login.user]));
        replace(Line::new("auth-pass", [group.as_bytes(), login.password.expose()]));
    }
    let [(_, quorum), timings @ ..] = tuning(settings);
    if let Some(group) = managed_group(settings) {
        timings.into_iter().for_each(|(name, n)| replace(Line::new(name, [group, &n.to_string()])));
    }
    if managed_group(settings).is_some() || options.iter().any(|option| option[0] == "quorum") {
        for monitor in own.iter_mut().filter(|line| line.kind == "monitor" && is_ours(line)) {
            *monitor = monitor.with_quorum(quorum.try_into().ok());
        }
    }

    let monitored: Vec<_> = own.iter().filter(|l| l.kind == "monitor").map(Line::group).collect();
    let is_placed = |line: &Line| line.group().is_none() || monitored.contains(&line.group());
    let mut placed: Vec<_> = own.iter().filter(|line| is_placed(line)).collect();
    placed.sort_by_key(|line| (line.group().is_some(), line.kind != "monitor"));
    lines.extend(placed.into_iter().map(Line::directive));
    let waits = |line: &&Line| is_ours(line) && !is_placed(line) && line.kind != "monitor";
    let held_back = given.iter().filter(waits).map(|line| line.kind.clone()).collect();
    Merged { lines, options, held_back }
}

/// Fills the quorum and timeouts that `settings` does not set from the user's `sentinel` lines.
pub fn with_options(settings: &Settings, options: &Options) -> Settings {
    let number = |name: &str| {
        let named = |option: &&Vec<String>| option.first().is_some_and(|first| first == name);
        options.iter().rfind(named)?.get(1)?.parse::<u64>().ok()
    };
    let mut settings = settings.clone();
    let timings = &mut settings.sentinel;
    timings.quorum = timings.quorum.or(number("quorum").and_then(|n| n.try_into().ok()));
    if let Some(span) = number("down-after-milliseconds").filter(|_| !timings.down_after_given) {
        timings.down_after = Duration::from_millis(span);
    }
    if let Some(span) = number("failover-timeout").filter(|_| !timings.failover_timeout_given) {
        timings.failover_timeout = Duration::from_millis(span);
    }
    settings
}

pub(super) fn uses_names(settings: &Settings) -> bool {
    let members = settings.group.peers.iter().map(|member| &member.endpoint);
    members.chain([&settings.network.announce]).any(|endpoint| endpoint.host.ip().is_none())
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
        let is_per_group = sentinel_rules::is_per_group(self.kind.as_bytes());
        self.args.first().filter(|_| is_per_group).map(Vec::as_slice)
    }

    /// Returns the quorum of a `monitor` line.
    fn quorum(&self) -> Option<u16> {
        str::from_utf8(self.args.get(3)?).ok()?.parse().ok()
    }

    /// Sets the quorum but keeps `QUORUM_HOLD`, so that failovers stay blocked across a restart.
    fn with_quorum(&self, quorum: Option<u16>) -> Self {
        let mut line = self.clone();
        let hold = if self.quorum() >= Some(QUORUM_HOLD) { QUORUM_HOLD } else { 0 };
        if let Some((stored, quorum)) = line.args.get_mut(3).zip(quorum) {
            *stored = quorum.saturating_add(hold).to_string().into();
        }
        line
    }

    fn host(&self) -> Option<Host> {
        let has_host = ["monitor", "known-replica", "known-sentinel"].contains(&self.kind.as_str());
        str::from_utf8(self.args.get(1).filter(|_| has_host)?).ok()?.parse().ok()
    }

    /// Whether to carry this line over. A damaged line would keep Sentinel from starting. Scripts
    /// and renamed commands come only from the user's file, so that removing one there works.
    fn is_learned(&self) -> bool {
        let number = sentinel_rules::number;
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

    /// `None` for passwords, for what Sentinel learns, and for scripts, which only a start can set.
    fn as_option(&self) -> Option<Vec<String>> {
        match self.kind.as_str() {
            "monitor" => Some(vec!["quorum".into(), self.quorum()?.to_string()]),
            "down-after-milliseconds"
            | "failover-timeout"
            | "parallel-syncs"
            | "rename-command"
            | "master-reboot-down-after-period"
            | "primary-reboot-down-after-period" => {
                let values = self.args[1..].iter().map(|arg| String::from_utf8_lossy(arg).into());
                Some([self.kind.clone()].into_iter().chain(values).collect())
            }
            _ => None,
        }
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
    use crate::model::{Member, Password, Topology};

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

    fn settings(listed: bool) -> Settings {
        let mut settings = Settings::defaults(Topology::Sentinel);
        let member =
            |text: &str| Member { shard: None, endpoint: text.parse().unwrap(), http_port: 9121 };
        settings.group.name = Some("g".into());
        if listed {
            settings.group.peers = vec![member("a.test:6379"), member("b.test:6379")];
            settings.group.sentinels = ["s0:1", "s1:1", "s2:1"].map(member).into();
            settings.group.me = Some(member("s1:1"));
        }
        settings
    }

    fn render(
        settings: &Settings,
        user: &str,
        old: &str,
        login: Option<&Login>,
    ) -> (String, Merged) {
        let given: Vec<_> =
            syntax::parse(user.as_bytes()).unwrap().into_iter().map(|l| l.1).collect();
        let merged = merge(settings, &given, &Learned::parse(old.as_bytes()), login);
        (syntax::text(&merged.lines), merged)
    }

    #[test]
    fn learned_lines_stay_and_the_settings_win() {
        let login = Login { user: "watcher".into(), password: Password::new("new one") };
        let (text, _) = render(&settings(true), "port 26379", OLD, Some(&login));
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
        assert_eq!(render(&settings(true), "port 26379", &text, Some(&login)).0, text);
    }

    #[test]
    fn what_an_operator_set_survives_any_number_of_starts() {
        let (text, _) = render(&settings(false), "", OLD, None);
        for kept in ["g a.test 6379 1\n", "g 20000\n", "auth-pass g \"it's \\x22odd\"\n"] {
            assert!(text.contains(kept), "{kept} in {text}");
        }
        assert_eq!(render(&settings(false), "", &text, None).0, text);
        for end in ["\r\n", "\r"] {
            let untidy = format!("\u{feff}{}", OLD.replace('\n', end));
            assert_eq!(render(&settings(false), "", &untidy, None).0, text);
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
        let (text, merged) = render(&settings(true), "sentinel parallel-syncs g 3", "", None);
        assert!(!text.contains(" g "), "{text}");
        assert_eq!(merged.options, [["parallel-syncs", "3"]]);
        assert_eq!(merged.held_back, ["parallel-syncs"]);
        let (text, _) = render(&settings(true), "sentinel monitor g b.test 6379 2", "", None);
        assert!(!text.contains(" g "), "{text}");
        let (text, _) = render(&settings(false), "SENTINEL Monitor g first.test 6379 2", OLD, None);
        assert!(text.contains("monitor g a.test") && !text.contains("first"), "{text}");
    }

    #[test]
    fn the_users_quorum_and_timings_count_unless_a_setting_is_given() {
        let user = "sentinel monitor g b.test 1 3\nsentinel down-after-milliseconds g 45000";
        let mut settings = settings(true);
        let (text, _) = render(&settings, user, OLD, None);
        assert!(text.contains("g a.test 6379 3\n") && text.contains("g 45000\n"), "{text}");
        (settings.sentinel.quorum, settings.sentinel.down_after_given) = (Some(1), true);
        let (text, _) = render(&settings, user, OLD, None);
        assert!(text.contains("g a.test 6379 1\n") && text.contains("g 5000\n"), "{text}");
    }

    #[test]
    fn a_hold_on_failovers_outlasts_a_restart() {
        let held = "sentinel monitor g a.test 6379 10001";
        let own = "sentinel monitor g b.test 6379 3";
        for (listed, user, quorum) in
            [(true, "", 10002), (true, own, 10003), (false, "", 10001), (false, own, 10003)]
        {
            let (text, _) = render(&settings(listed), user, held, None);
            assert!(text.contains(&format!("monitor g a.test 6379 {quorum}\n")), "{text}");
        }
    }

    #[test]
    fn forgetting_the_primarys_name_keeps_the_epoch_and_drops_its_group() {
        let mut learned = Learned::parse(OLD.as_bytes());
        learned.forget_hosts(&["a.test".parse().unwrap()]);
        let text = syntax::text(&merge(&settings(true), &[], &learned, None).lines);
        assert!(text.contains("current-epoch 8") && !text.contains(" g "), "{text}");
    }
}
