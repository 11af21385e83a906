//! Reduces config lines to one value per key, in the form that `CONFIG SET` and `CONFIG GET` use.

use std::collections::BTreeMap;

use super::line::Line;
use super::{syntax, table};
use crate::model::Directive;

pub const BUFFER_LIMIT: &str = "client-output-buffer-limit";

#[derive(Clone, PartialEq, Eq)]
pub struct Value {
    /// The last line that gave it.
    pub line: Line,
    pub bytes: Vec<u8>,
}

pub type Values = BTreeMap<String, Value>;

pub fn of(lines: &[Line]) -> Values {
    let mut values = Values::new();
    for line in lines {
        let key = key(&line.directive);
        let mut bytes = values.remove(&key).map(|value| value.bytes).unwrap_or_default();
        let own = words(&line.directive).join(&b' ');
        match line.name() {
            name if table::is_file_only(name) => {
                bytes.extend(format!("\n{}", syntax::line(&line.directive)).bytes());
            }
            "save" if !bytes.is_empty() && !own.is_empty() => {
                bytes.extend([b" ", &own[..]].concat())
            }
            _ => bytes = own,
        }
        values.insert(key, Value { line: line.clone(), bytes });
    }
    values
}

/// Lines with the same key override or add to each other.
pub fn key(directive: &Directive) -> String {
    match words(directive).first() {
        Some(class) if directive.name == BUFFER_LIMIT => format!("{BUFFER_LIMIT} {}", plain(class)),
        _ => table::identity(&directive.name),
    }
}

pub fn words(directive: &Directive) -> Vec<Vec<u8>> {
    if !table::takes_several_words(&directive.name) {
        return directive.args.clone();
    }
    let words = directive.args.iter().flat_map(|arg| arg.split(u8::is_ascii_whitespace));
    words.filter(|word| !word.is_empty()).map(<[u8]>::to_vec).collect()
}

/// The part of a `CONFIG GET` answer that belongs to `key`.
pub fn part_for(key: &str, answer: &[u8]) -> Vec<u8> {
    let Some(class) = key.strip_prefix(BUFFER_LIMIT).map(str::trim) else { return answer.to_vec() };
    let words: Vec<&[u8]> = answer.split(u8::is_ascii_whitespace).collect();
    let group = words.chunks(4).find(|group| plain(group[0]) == class);
    group.map(|group| group.join(&b' ')).unwrap_or_default()
}

/// Whether the server's `answer` is the value that was `asked` for, in the server's own spelling.
pub fn same(name: &str, asked: &[u8], answer: &[u8]) -> bool {
    let spelling = |value: &[u8]| -> Vec<String> {
        let words = value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let mut words: Vec<String> = words.map(plain).collect();
        if name.starts_with("shutdown-on-") {
            words.sort();
        }
        words
    };
    let flags = |value: &[u8]| {
        let mut all: Vec<char> = String::from_utf8_lossy(value).chars().collect();
        // `A` is an alias for these event classes, and `CONFIG GET` uses it where it can.
        if all.contains(&'A') || "g$lshzxet".chars().all(|flag| all.contains(&flag)) {
            all.retain(|flag| !"g$lshzxetda".contains(*flag));
            all.push('A');
        }
        all.sort_unstable();
        all.dedup();
        all
    };
    match name {
        "notify-keyspace-events" => flags(asked) == flags(answer),
        "oom-score-adj" if asked.eq_ignore_ascii_case(b"relative") => answer != b"no",
        _ => spelling(asked) == spelling(answer),
    }
}

fn plain(word: &[u8]) -> String {
    let text = String::from_utf8_lossy(word).to_ascii_lowercase();
    match (size(word), text.parse::<f64>()) {
        (Some(bytes), _) => bytes.to_string(),
        (_, Ok(number)) => number.to_string(),
        _ if text == "slave" => "replica".into(),
        _ => text,
    }
}

pub(super) fn is_yes_or_no(word: &[u8]) -> bool {
    word.eq_ignore_ascii_case(b"yes") || word.eq_ignore_ascii_case(b"no")
}

/// Reads a size as the server does: `1k` is 1000 and `1kb` is 1024.
pub fn size(word: &[u8]) -> Option<u64> {
    let text = str::from_utf8(word).ok()?.to_ascii_lowercase();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor: u64 = match unit {
        "" | "b" => 1,
        "k" => 1_000,
        "kb" => 1 << 10,
        "m" => 1_000_000,
        "mb" => 1 << 20,
        "g" => 1_000_000_000,
        "gb" => 1 << 30,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(factor)
}
