//! A directive with its file and line number, so that an error message can point there.

use std::ffi::OsStr;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{sentinel_rules, syntax, table};
use crate::model::{Cause, Directive, Problem};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "(String, String)", try_from = "(String, String)")]
pub struct Line {
    /// Such as `/etc/redis.conf:12`.
    pub origin: String,
    pub directive: Directive,
}

/// Complaints about a user's config, each with its origin. Never empty, and free of secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Faults(pub Vec<String>);

impl Line {
    pub fn new(origin: impl Into<String>, directive: Directive) -> Self {
        Self { origin: origin.into(), directive }
    }

    pub fn name(&self) -> &str {
        &self.directive.name
    }

    /// Formats a message about this line without its arguments, which may be secret. A lone unknown
    /// word is left out too, as a password file may have been given as the config.
    pub fn remark(&self, text: impl AsRef<str>) -> String {
        if self.directive.args.is_empty() && !table::is_known(self.name()) {
            return format!("{}: the line {}", self.origin, text.as_ref());
        }
        let option = self.directive.args.first().filter(|_| self.name() == "sentinel");
        match option.and_then(|word| sentinel_rules::kind(word)) {
            Some((kind, _)) => format!("{}: `sentinel {kind}` {}", self.origin, text.as_ref()),
            None => format!("{}: `{}` {}", self.origin, self.name(), text.as_ref()),
        }
    }

    /// The file name of the module, if this is a `loadmodule` line.
    pub fn module_file(&self) -> Option<&OsStr> {
        let path = self.directive.args.first().filter(|_| self.name() == "loadmodule")?;
        Path::new(str::from_utf8(path).ok()?).file_name()
    }

    pub fn first_arg_is(&self, word: &str) -> bool {
        self.directive.args.first().is_some_and(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
    }
}

impl Faults {
    pub fn one(fault: String) -> Self {
        Self(vec![fault])
    }

    pub fn problem(&self) -> Problem {
        const SHOWN: usize = 20;
        let mut detail = self.0[..self.0.len().min(SHOWN)].join(" | ");
        if self.0.len() > SHOWN {
            detail += &format!(" | and {} more", self.0.len() - SHOWN);
        }
        Problem::new(Cause::BadConfig, detail, "correct the config")
    }
}

impl From<Line> for (String, String) {
    fn from(line: Line) -> Self {
        (line.origin, syntax::line(&line.directive))
    }
}

impl TryFrom<(String, String)> for Line {
    type Error = syntax::BadLine;

    fn try_from((origin, text): (String, String)) -> Result<Self, Self::Error> {
        let directive = syntax::directive(text.as_bytes())?.ok_or(syntax::BadLine::Name)?;
        Ok(Self { origin, directive })
    }
}
