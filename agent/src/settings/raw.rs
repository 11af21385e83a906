//! The values that were given, each with its source, and the mistakes found in reading them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::mistake::{Mistake, Source};
use crate::model::time::{has_capital_m, parse_duration};

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
/// Sentinel counts these in milliseconds, so a large bare number may have been copied from there.
const MILLISECONDS_IN_SENTINEL: [&str; 2] = ["sentinel_down_after", "sentinel_failover_timeout"];
/// A longer list would not help, and each new mistake is compared with all earlier ones.
const MAX_MISTAKES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Text(String),
    List(Vec<String>),
}

#[derive(Clone, Default)]
pub struct RawSettings {
    values: BTreeMap<&'static str, (Value, Source)>,
    /// The keys that a source gave as empty text.
    blanks: BTreeMap<&'static str, Source>,
    pub mistakes: Vec<Mistake>,
    pub warnings: Vec<String>,
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.trim().to_owned())
    }
}

impl From<Vec<String>> for Value {
    fn from(items: Vec<String>) -> Self {
        Self::List(items)
    }
}

impl RawSettings {
    /// Replaces an earlier value. Empty text is no value, as templates write it for "not set".
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>, source: Source) {
        let value = value.into();
        if value == Value::Text(String::new()) {
            self.blanks.insert(key, source);
        } else {
            self.values.insert(key, (value, source));
        }
    }

    /// Lays `upper` over these values.
    pub fn overlay(&mut self, upper: Self) {
        self.values.extend(upper.values);
        self.blanks.extend(upper.blanks);
        self.mistakes.extend(upper.mistakes);
        self.warnings.extend(upper.warnings);
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// Whether `key` has a value already, and `text` is another.
    pub fn text_differs(&self, key: &str, text: &str) -> bool {
        !text.trim().is_empty()
            && self.values.get(key).is_some_and(|(value, _)| *value != text.into())
    }

    /// The keys that were given as empty text, and for which no source has a value.
    pub fn blanks(&self) -> Vec<(&'static str, Source)> {
        self.blanks.clone().into_iter().filter(|(key, _)| !self.has(key)).collect()
    }

    /// Whether a list has an empty entry before its last, as `$A,$B,$C` has if `B` is unset.
    pub fn has_gap(&self, key: &str) -> bool {
        let items: Vec<&str> = match self.values.get(key) {
            None | Some((_, Source::Profile(_))) => return false,
            Some((Value::Text(text), _)) => text.split(',').collect(),
            Some((Value::List(items), _)) => items.iter().map(String::as_str).collect(),
        };
        items.iter().rev().skip(1).any(|item| item.trim().is_empty())
    }

    pub fn source(&self, key: &str) -> Source {
        self.values.get(key).map_or(Source::Default, |(_, source)| source.clone())
    }

    /// Whether a mistake is already known for `key`, so that its consequences need no report.
    pub fn is_faulty(&self, key: &str) -> bool {
        self.mistakes.iter().any(|mistake| mistake.key == key)
    }

    pub fn fault(&mut self, key: &str, message: impl Display) {
        self.fault_at(key, self.source(key), message);
    }

    pub fn fault_at(&mut self, key: &str, source: Source, message: impl Display) {
        let mistake = Mistake { key: key.to_owned(), source, message: message.to_string() };
        if self.mistakes.len() < MAX_MISTAKES && !self.mistakes.contains(&mistake) {
            self.mistakes.push(mistake);
        }
    }

    /// `None` if the value is absent or bad. A bad one is recorded, and reading goes on.
    pub fn parsed<T, E: Display>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let parsed = match &self.values.get(key)?.0 {
            Value::Text(text) if text.contains(char::is_control) => {
                Err("holds a line break or another control character".to_owned())
            }
            Value::Text(text) => parse(text).map_err(|error| error.to_string()),
            Value::List(_) => Err("takes one value, not a list".to_owned()),
        };
        parsed.map_err(|message| self.fault(key, message)).ok()
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.parsed(key, str::parse)
    }

    /// Reads a value that may hold only letters, digits and the characters in `also`.
    pub fn word(&mut self, key: &str, also: &str) -> Option<String> {
        self.parsed(key, |text| {
            if text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c)) {
                Ok(text.to_owned())
            } else {
                Err(format!("may hold only letters, digits and {also}"))
            }
        })
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        let items: Vec<&str> = match self.values.get(key) {
            Some((Value::Text(text), _)) => text.split([',', '\n']).collect(),
            Some((Value::List(items), _)) => items.iter().map(String::as_str).collect(),
            None => Vec::new(),
        };
        items.into_iter().map(str::trim).filter(|item| !item.is_empty()).map(From::from).collect()
    }

    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        self.parsed(key, |text| {
            let named =
                |word: &str| choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
            let as_switch = || named(if parse_bool(text)? { "yes" } else { "no" });
            named(text).or_else(as_switch).map(|(_, value)| *value).ok_or_else(|| {
                let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
                format!("{text:?} is not one of {}", names.join(", "))
            })
        })
    }

    pub fn switch(&mut self, key: &str) -> Option<bool> {
        self.parsed(key, |text| {
            parse_bool(text).ok_or(format!("{text:?} is neither true nor false"))
        })
    }

    pub fn number(&mut self, key: &str, least: u16, most: u16) -> Option<u16> {
        self.parsed(key, |text| {
            let number = text.parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or(format!("{text:?} is not a number from {least} to {most}"))
        })
    }

    pub fn port(&mut self, key: &str) -> Option<u16> {
        self.number(key, 1, u16::MAX)
    }

    pub fn duration(&mut self, key: &str, least: Duration) -> Option<Duration> {
        let text = self.text(key)?;
        if has_capital_m(&text) {
            self.warnings.push(format!("`{key}` is {text:?}, where M is read as minutes; write m"));
        }
        self.parsed(key, |text| {
            if MILLISECONDS_IN_SENTINEL.contains(&key) && text.parse().is_ok_and(|n: u64| n >= 1000)
            {
                return Err(format!("{text:?} has no unit; write {text}ms or {text}s"));
            }
            // Letter case never matters in the settings.
            let span = parse_duration(&text.to_ascii_lowercase())?;
            if !(least..=MAX_DURATION).contains(&span) {
                let least = humantime::format_duration(least);
                return Err(format!("{text:?} is not between {least} and a year"));
            }
            Ok(span)
        })
    }

    pub fn path(&mut self, key: &str) -> Option<PathBuf> {
        let text = self.text(key)?;
        Some(self.absolute(key, &text))
    }

    /// A relative path starts at the settings file that holds it, else at the working directory.
    pub fn absolute(&self, key: &str, text: &str) -> PathBuf {
        let path = match self.source(key) {
            Source::File(file) => file.parent().unwrap_or(Path::new("")).join(text),
            _ => text.into(),
        };
        std::path::absolute(&path).unwrap_or(path).components().collect()
    }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}
