//! What is wrong with the settings, and where each wrong value came from.

use std::fmt;
use std::path::PathBuf;

use super::keys;
use crate::model::{Cause, Problem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    File(PathBuf),
    /// A profile, with the operator's variable that it read.
    Profile(String),
    Variable(String),
    Flag,
    /// The list that an action's caller gave.
    Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub key: String,
    pub source: Source,
    /// What is wrong, and the cure.
    pub message: String,
}

/// Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistakes(pub Vec<Mistake>);

impl Mistakes {
    pub fn problem(&self) -> Problem {
        let each: Vec<String> = self.0.iter().map(Mistake::to_string).collect();
        Problem::new(Cause::BadSettings, each.join(" | "), "correct the settings")
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, source, message } = self;
        match source {
            Source::Default => write!(f, "{key} (not set): {message}"),
            Source::File(path) => write!(f, "{key} (in {}): {message}", path.display()),
            Source::Profile(name) => write!(f, "{key} (from the operator's {name}): {message}"),
            Source::Variable(name) => write!(f, "{key} (variable {name}): {message}"),
            Source::Flag => write!(f, "{key} (flag --{}): {message}", keys::flag(key)),
            Source::Action => write!(f, "{key} (given to the action): {message}"),
        }
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [only] => write!(f, "bad setting: {only}"),
            all => {
                write!(f, "{} mistakes in the settings:", all.len())?;
                all.iter().try_for_each(|mistake| write!(f, "\n  {mistake}"))
            }
        }
    }
}

impl std::error::Error for Mistakes {}
