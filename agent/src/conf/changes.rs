//! Works out which `CONFIG SET` commands apply a changed redis.conf to a running server.

use std::collections::BTreeMap;

use super::line::{Faults, Line};
use super::table;
use super::values::{self, Values};
use crate::model::overrides::{self, Hold};

/// These are set last: they can evict keys or rewrite files, which a rollback cannot undo.
const LAST: [&str; 3] = ["maxmemory-policy", "maxmemory", "appendonly"];

/// One key whose value in the file differs from the one in force.
#[derive(Clone, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    /// The new line, or the one that was removed.
    pub line: Line,
    /// `None` if the line was removed.
    pub asked: Option<Vec<u8>>,
    pub before: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Set {
    pub key: String,
    pub line: Line,
    pub value: Vec<u8>,
    /// What the server has now.
    pub current: Vec<u8>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Plan {
    /// In the order to send them.
    pub sets: Vec<Set>,
    /// The keys that only a restart can change.
    pub pending: Vec<String>,
    /// A key that the agent is overriding. Nothing is sent until the override ends.
    pub held: Option<String>,
    /// The keys with an override on record. Their new values are set when the override ends.
    pub deferred: Vec<String>,
}

/// Returns the values of `latest`, except that `pending` keys keep their values from `started`.
pub fn in_force(started: &[Line], latest: &[Line], pending: &[String]) -> Values {
    let mut in_force = values::of(latest);
    in_force.retain(|key, _| !pending.contains(key));
    in_force.extend(values::of(started).into_iter().filter(|(key, _)| pending.contains(key)));
    in_force
}

/// Lists only what changed in the file, so other values set by hand or by an operator are kept.
pub fn changes(in_force: &Values, settings: &Values) -> Vec<Change> {
    let removed = in_force.iter().filter(|(key, _)| !settings.contains_key(*key));
    let bytes = |values: &Values, key: &str| values.get(key).map(|value| value.bytes.clone());
    let all = settings.iter().chain(removed).map(|(key, value)| Change {
        key: key.clone(),
        line: value.line.clone(),
        asked: bytes(settings, key),
        before: bytes(in_force, key),
    });
    all.filter(|change| change.asked != change.before).collect()
}

/// `answers` holds the server's `CONFIG GET` replies and `defaults` its defaults, both by name.
pub fn plan(
    changes: Vec<Change>,
    answers: &BTreeMap<String, String>,
    defaults: &BTreeMap<String, String>,
) -> Plan {
    let mut plan = Plan::default();
    for Change { key, line, asked, before } in changes {
        let from = |all: &BTreeMap<String, String>| {
            all.get(line.name()).map(|answer| values::part_for(&key, answer.as_bytes()))
        };
        let current = from(answers).filter(|_| !table::is_file_only(line.name()));
        let (Some(current), Some(value)) = (current, asked.or_else(|| from(defaults))) else {
            plan.pending.push(key);
            continue;
        };
        if values::same(line.name(), &value, &current) && !is_text(line.name(), &value, &current) {
            continue;
        }
        // Another pod's agent may have overridden the priority, so only the live value shows that.
        let priority = overrides::setting(&key).filter(|setting| setting.hold == Hold::Priority);
        if priority.is_some_and(|it| it.value.as_bytes() == current)
            && before.as_ref() != Some(&current)
        {
            plan.held = Some(key.clone());
        }
        plan.sets.push(Set { key, line, value, current });
    }
    plan.sets.sort_by_key(|set| LAST.iter().position(|last| *last == set.key));
    plan
}

/// Whether a difference in letter case or spacing is a real one.
fn is_text(name: &str, value: &[u8], current: &[u8]) -> bool {
    let named = ["name", "template", "ident", "zone"].iter().any(|end| name.ends_with(end));
    value != current && (named || !table::is_known(name))
}

impl Plan {
    /// Defers the sets that would undo an override recorded in the state file.
    pub fn defer_held(&mut self, is_on: impl Fn(Hold) -> bool) -> Result<(), Faults> {
        let is_held =
            |set: &mut Set| overrides::setting(&set.key).is_some_and(|setting| is_on(setting.hold));
        for set in self.sets.extract_if(.., is_held) {
            set.check_kind()?;
            self.deferred.push(set.key);
        }
        Ok(())
    }

    /// Leaves the `index`th set for a restart, as the server will not take it now.
    pub fn postpone(&mut self, index: usize) -> Result<(), Faults> {
        let set = self.sets.remove(index);
        set.check_kind()?;
        self.pending.push(set.key);
        Ok(())
    }
}

impl Set {
    /// Checks that a yes/no or numeric setting keeps its type. Only the server can check more.
    fn check_kind(&self) -> Result<(), Faults> {
        let Self { line, value, current, .. } = self;
        let is_protection =
            line.name().starts_with("enable-") && value.eq_ignore_ascii_case(b"local");
        if values::is_yes_or_no(current) && !values::is_yes_or_no(value) && !is_protection {
            return Err(Faults::one(line.remark("takes yes or no")));
        }
        if values::size(current).is_some() && values::size(value).is_none() {
            return Err(Faults::one(line.remark("takes a number")));
        }
        Ok(())
    }
}

/// Whether the server's refusal of a `CONFIG SET` means that only a restart can make the change.
pub fn needs_restart(refusal: &str) -> bool {
    let phrases = ["immutable config", "protected config", "Unsupported CONFIG parameter"];
    phrases.iter().any(|phrase| refusal.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conf::syntax;
    use crate::model::state::cluster::ConfigOverrides;

    fn lines(text: &str) -> Vec<Line> {
        let parsed = syntax::parse(text.replace(';', "\n").as_bytes()).unwrap();
        parsed.into_iter().map(|(_, directive)| Line::new("file", directive)).collect()
    }

    fn table(text: &str) -> BTreeMap<String, String> {
        let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn planned(before: &str, after: &str, server: &str) -> Plan {
        let defaults = "hz=10;save=3600 1;client-output-buffer-limit=normal 0 0 0 slave 9 8 7";
        let changes = changes(&values::of(&lines(before)), &values::of(&lines(after)));
        plan(changes, &table(server), &table(defaults))
    }

    #[test]
    fn only_what_changed_is_sent() {
        for (before, after, server, expected) in [
            ("hz 20", "hz 20", "hz=99", ""),
            ("hz 20", "", "hz=20", "hz=10"),
            ("", "maxmemory 1kb", "maxmemory=1024", ""),
            ("slave-priority 5", "replica-priority 5", "", ""),
            ("save 1 1", "save 9 9;save \"\";save 2 2;save 3 3", "save=1 1", "save=2 2 3 3"),
            (
                "",
                "appendonly no;maxmemory 1;timeout 2",
                "appendonly=yes;maxmemory=0;timeout=0",
                "timeout=2;maxmemory=1;appendonly=no",
            ),
            (
                "client-output-buffer-limit replica 1 1 1",
                "",
                "client-output-buffer-limit=normal 5 5 5 slave 1 1 1",
                "client-output-buffer-limit=slave 9 8 7",
            ),
            (
                "rename-command a b",
                "rename-command a b;rename-command c d",
                "",
                "rename-command waits",
            ),
            ("databases 4", "", "databases=4", "databases waits"),
        ] {
            let plan = planned(before, after, server);
            let sets = plan
                .sets
                .iter()
                .map(|set| format!("{}={}", set.line.name(), set.value.escape_ascii()));
            let steps: Vec<_> =
                sets.chain(plan.pending.iter().map(|key| format!("{key} waits"))).collect();
            assert_eq!(steps.join(";"), expected, "{before} to {after}");
        }
    }

    #[test]
    fn a_value_that_the_agent_holds_is_not_overwritten() {
        assert!(planned("", "replica-priority 5", "replica-priority=0").held.is_some());
        assert!(
            planned("replica-priority 0", "replica-priority 5", "replica-priority=0")
                .held
                .is_none()
        );
    }

    #[test]
    fn a_hold_on_record_covers_values_that_are_also_the_users_or_the_default() {
        let syncs = ConfigOverrides { syncs_held: true, ..ConfigOverrides::default() };
        let election = ConfigOverrides { election_barred: true, ..ConfigOverrides::default() };
        for (name, before, after, hold, other) in [
            ("repl-diskless-sync", "yes", "no", &syncs, &election),
            ("repl-diskless-sync-max-replicas", "0", "1", &syncs, &election),
            ("dual-channel-replication-enabled", "no", "yes", &syncs, &election),
            ("cluster-slave-no-failover", "yes", "no", &election, &syncs),
        ] {
            let [was, is] = [before, after].map(|value| format!("{name} {value}"));
            let mut plan = planned(&was, &format!("{is};hz 5"), &format!("{name}={before};hz=10"));
            assert!(
                plan.defer_held(|it| it.is_recorded(other)).is_ok() && plan.sets.len() == 2,
                "{name}"
            );
            assert!(
                plan.defer_held(|it| it.is_recorded(hold)).is_ok() && plan.deferred.len() == 1,
                "{name}"
            );
            assert_eq!(plan.sets.iter().map(|set| &set.key).collect::<Vec<_>>(), ["hz"]);
        }
        let mut bad = planned("", "repl-diskless-sync-delay soon", "repl-diskless-sync-delay=9");
        assert!(bad.defer_held(|it| it.is_recorded(&syncs)).is_err());
    }

    #[test]
    fn a_pending_key_is_compared_with_the_start() {
        let in_force =
            in_force(&lines("databases 4;hz 1"), &lines("databases 8;hz 2"), &["databases".into()]);
        assert!(changes(&in_force, &values::of(&lines("databases 4;hz 2"))).is_empty());
    }

    #[test]
    fn a_value_for_the_next_start_must_be_of_the_right_kind() {
        assert!(planned("", "databases 8", "databases=16").postpone(0).is_ok());
        assert!(planned("", "databases many", "databases=16").postpone(0).is_err());
        assert!(planned("", "rdbchecksum off", "rdbchecksum=yes").postpone(0).is_err());
    }
}
