//! What a changed redis.conf asks of a running server.

use std::collections::BTreeMap;

use crate::conf::line::{Faults, Line};
use crate::conf::table;
use crate::conf::values::{self, Values};

/// Values that the agent sets for a while, to keep a replica from being elected.
const HOLDS: [(&str, &[u8]); 2] =
    [("replica-priority", b"0"), ("cluster-replica-no-failover", b"yes")];

/// Setting one of these can evict keys or rewrite files, which setting it back does not undo.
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
    /// A key that the agent is using. Nothing is sent until it lets go.
    pub held: Option<String>,
}

/// `latest` was last accepted; its `pending` keys still have their values of `started`.
pub fn in_force(started: &[Line], latest: &[Line], pending: &[String]) -> Values {
    let mut in_force = values::of(latest);
    in_force.retain(|key, _| !pending.contains(key));
    in_force.extend(values::of(started).into_iter().filter(|(key, _)| pending.contains(key)));
    in_force
}

/// Only what changed in the file, so a value set by hand or by an operator stays until then.
pub fn changes(in_force: &Values, wanted: &Values) -> Vec<Change> {
    let removed = in_force.iter().filter(|(key, _)| !wanted.contains_key(*key));
    let bytes = |values: &Values, key: &str| values.get(key).map(|value| value.bytes.clone());
    let all = wanted.iter().chain(removed).map(|(key, value)| Change {
        key: key.clone(),
        line: value.line.clone(),
        asked: bytes(wanted, key),
        before: bytes(in_force, key),
    });
    all.filter(|change| change.asked != change.before).collect()
}

/// `answers` are the server's to `CONFIG GET`, and `defaults` its own values, both by name.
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
        if HOLDS.contains(&(&key, &current)) && before.as_ref() != Some(&current) {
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
    /// Leaves the `index`th set for a restart, as the server will not take it now.
    ///
    /// Only a start can really judge the value, so at least its kind must be the current one's.
    pub fn postpone(&mut self, index: usize) -> Result<(), Faults> {
        let Set { key, line, value, current } = self.sets.remove(index);
        let is_switch =
            |word: &[u8]| word.eq_ignore_ascii_case(b"yes") || word.eq_ignore_ascii_case(b"no");
        let is_protection =
            line.name().starts_with("enable-") && value.eq_ignore_ascii_case(b"local");
        if is_switch(&current) && !is_switch(&value) && !is_protection {
            return Err(Faults::one(line.remark("takes yes or no")));
        }
        if values::size(&current).is_some() && values::size(&value).is_none() {
            return Err(Faults::one(line.remark("takes a number")));
        }
        self.pending.push(key);
        Ok(())
    }
}

/// Whether the server's refusal of a `CONFIG SET` means that only a restart can make the change.
pub fn needs_restart(refusal: &str) -> bool {
    let phrases = ["immutable config", "protected config", "Unsupported CONFIG parameter"];
    phrases.iter().any(|phrase| refusal.contains(phrase))
}
