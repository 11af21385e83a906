//! Reads the TOML settings file, tolerating byte order marks, CR line endings and unquoted words.

use std::io;
use std::path::Path;

use super::flags::CONFIG;
use super::raw::{RawSettings, Value};
use super::{Source, keys};

pub const MAX_BYTES: u64 = 1 << 20;

pub fn read(path: &Path, content: &io::Result<Vec<u8>>) -> RawSettings {
    let mut raw = RawSettings::default();
    let source = Source::File(path.to_owned());
    let bytes = content
        .as_ref()
        .map_err(|error| format!("cannot read {error}; check the path and its mount"));
    let table = match bytes.and_then(|bytes| decode(bytes)).and_then(|text| parse(&text)) {
        Ok(table) => table,
        Err(message) => {
            raw.fault_at(CONFIG, source, message);
            return raw;
        }
    };
    for (name, value) in table {
        let Some(key) = keys::find(&name) else {
            let message = match keys::nearest(&name) {
                _ if value.is_table() => "the file has no sections; remove this heading".to_owned(),
                Some(nearest) => format!("no such key; did you mean `{nearest}`?"),
                None => "no such key; `redis-agent --help` lists them".to_owned(),
            };
            raw.fault_at(&name.escape_debug().to_string(), source.clone(), message);
            continue;
        };
        match convert(value) {
            _ if raw.has(key) => raw.fault_at(key, source.clone(), "is set twice"),
            Some(value) => raw.set(key, value, source.clone()),
            None => raw.fault_at(key, source.clone(), "takes text, a number or a flat list"),
        }
    }
    raw
}

pub fn decode(bytes: &[u8]) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err("the file is not text; save it as UTF-8".to_owned()),
    }
}

/// The parser's own report quotes the line, which may hold a password put there by mistake.
fn parse(text: &str) -> Result<toml::Table, String> {
    // A failed template leaves an empty file, whose defaults have no TLS and no password.
    if text.trim().is_empty() {
        return Err("the file is empty; restore it, or put a comment in it if that is meant".into());
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lenient = || text.lines().map(quote_bare_word).collect::<Vec<_>>().join("\n");
    text.parse().or_else(|_| {
        let text = lenient();
        text.parse().map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            format!("line {line} is not valid TOML: {}", error.message().trim())
        })
    })
}

/// Quotes bare values, so that `auto_join = True` and `ca_overlap = 1h` parse as TOML.
fn quote_bare_word(line: &str) -> String {
    let is_word = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c))
    };
    let uncommented = line.split_once(" #").map_or(line, |(before, _)| before);
    match uncommented.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
        Some((key, value)) if keys::find(key).is_some() && is_word(value) => {
            format!("{key} = \"{value}\"")
        }
        _ => line.to_owned(),
    }
}

fn convert(value: toml::Value) -> Option<Value> {
    match value {
        toml::Value::Array(items) => {
            items.iter().map(scalar).collect::<Option<_>>().map(Value::List)
        }
        toml::Value::Table(entries) => {
            let entry = |(name, value)| Some(format!("{name}={}", scalar(value)?));
            entries.iter().map(entry).collect::<Option<_>>().map(Value::List)
        }
        other => scalar(&other).map(|text| text.as_str().into()),
    }
}

fn scalar(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Float(number) => Some(number.to_string()),
        toml::Value::Boolean(switch) => Some(switch.to_string()),
        _ => None,
    }
}
