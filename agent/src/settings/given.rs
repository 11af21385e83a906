//! The values that were given, each with its source, and the mistakes found in reading them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::mistake::{Mistake, Source};

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
/// More help nobody, and each is compared with all before it.
const MAX_MISTAKES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Text(String),
    List(Vec<String>),
}

#[derive(Clone, Default)]
pub struct Given {
    values: BTreeMap<&'static str, (Value, Source)>,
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

impl Given {
    /// Replaces an earlier value. Empty text is no value, as templates write it for "not set".
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>, source: Source) {
        let value = value.into();
        if value != Value::Text(String::new()) {
            self.values.insert(key, (value, source));
        }
    }

    /// Lays `upper` over these values.
    pub fn overlay(&mut self, upper: Self) {
        self.values.extend(upper.values);
        self.mistakes.extend(upper.mistakes);
        self.warnings.extend(upper.warnings);
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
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

    /// Text that other programs take as one word.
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
            let as_switch = || named(if truth(text)? { "yes" } else { "no" });
            named(text).or_else(as_switch).map(|(_, value)| *value).ok_or_else(|| {
                let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
                format!("{text:?} is not one of {}", names.join(", "))
            })
        })
    }

    pub fn switch(&mut self, key: &str) -> Option<bool> {
        self.parsed(key, |text| truth(text).ok_or(format!("{text:?} is neither true nor false")))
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
        self.parsed(key, |text| {
            let parsed = text.parse().map(Duration::from_secs).or_else(|_| {
                // In capitals, `10M` would be months.
                humantime::parse_duration(&text.to_ascii_lowercase())
            });
            match parsed {
                Ok(span) if (least..=MAX_DURATION).contains(&span) => Ok(span),
                Ok(_) => {
                    let least = humantime::format_duration(least);
                    Err(format!("{text:?} is not between {least} and a year"))
                }
                Err(_) => {
                    Err(format!("{text:?} is not a duration; write it like 500ms, 30s or 2h"))
                }
            }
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

pub fn truth(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}
