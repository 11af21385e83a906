//! What is known about each directive.

use crate::model::{Directive, Flavour, Release, ServerVersion};

const TABLE: &str = include_str!("directives.txt");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Has,
    /// Other versions have it.
    Lacks,
    Unknown,
}

/// Each name, with the spans of Redis and Valkey releases that have it.
fn rows() -> impl Iterator<Item = (&'static str, (&'static str, &'static str))> {
    TABLE.split("\n[").skip(1).filter_map(|block| block.split_once("]\n")).flat_map(
        |(head, names)| {
            let spans = head.split_once(' ').unwrap_or_default();
            names.split_ascii_whitespace().map(move |name| (name, spans))
        },
    )
}

pub fn names() -> impl Iterator<Item = &'static str> {
    rows().map(|(name, _)| name)
}

pub fn support(name: &str, version: ServerVersion) -> Support {
    let Some((_, (redis, valkey))) = rows().find(|(known, _)| *known == name) else {
        return Support::Unknown;
    };
    let span = match version.flavour {
        Flavour::Redis => redis,
        Flavour::Valkey => valkey,
    };
    let (first, end) = span.split_once('-').unwrap_or((span, ""));
    let reached =
        |release: &str| release.parse().is_ok_and(|from: Release| version.release >= from);
    if reached(first) && !reached(end) { Support::Has } else { Support::Lacks }
}

pub fn is_known(name: &str) -> bool {
    names().any(|known| known == name)
}

/// Whether every supported server has it, so that a refusal is about its arguments.
pub fn is_universal(name: &str) -> bool {
    rows().next().is_some_and(|(_, everywhere)| rows().any(|row| row == (name, everywhere)))
}

pub fn nearest(name: &str) -> Option<&'static str> {
    nearest_of(name, names())
}

/// The one of `names` of which `name` is most likely a typo.
pub(super) fn nearest_of<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let most = 1 + name.len() / 5;
    let close = names.filter(|known| known.len().abs_diff(name.len()) <= most);
    let scored = close.map(|known| (strsim::damerau_levenshtein(name, known), known));
    scored.min().filter(|(edits, _)| *edits <= most).map(|(_, known)| known)
}

/// Whether the name has the shape of a module's setting, which no table can hold.
pub fn looks_like_a_modules(name: &str) -> bool {
    name.contains('.') || ["search-", "ts-", "bf-", "cf-"].iter().any(|head| name.starts_with(head))
}

/// One spelling for all the aliases of a directive.
pub fn identity(name: &str) -> String {
    match name {
        "busy-reply-threshold" => "lua-time-limit".into(),
        "commandlog-execution-slower-than" => "slowlog-log-slower-than".into(),
        "commandlog-slow-execution-max-len" => "slowlog-max-len".into(),
        _ if name.ends_with("cpulist") => name.replace('_', "-"),
        _ if is_known(name) => name.replace("slave", "replica").replace("ziplist", "listpack"),
        _ => name.into(),
    }
}

/// Whether repeated lines accumulate, and `CONFIG SET` cannot change the directive.
pub fn is_file_only(name: &str) -> bool {
    matches!(name, "loadmodule" | "rename-command" | "user" | "sentinel")
}

/// Whether the value is several words, which a file may also give as one quoted argument.
pub fn takes_several_words(name: &str) -> bool {
    matches!(
        name,
        "save"
            | "client-output-buffer-limit"
            | "oom-score-adj-values"
            | "latency-tracking-info-percentiles"
            | "shutdown-on-sigint"
            | "shutdown-on-sigterm"
    )
}

/// Whether dropping this line, on a version that lacks it, would make the server less secure.
pub fn guards(directive: &Directive) -> bool {
    let is =
        |word: &str| directive.args.iter().any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()));
    match directive.name.as_str() {
        "enable-debug-command" | "enable-module-command" | "enable-protected-configs" => !is("yes"),
        "hide-user-data-from-log" | "cluster-bus-port-protected-mode" => !is("no"),
        "tls-auth-clients-user" => !is("off"),
        _ => false,
    }
}
