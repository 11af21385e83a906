//! What a pass over the watched files did.

use serde::{Deserialize, Serialize};

use super::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ReloadKind {
    Settings,
    Certificate,
    Password,
    Acl,
    Config,
}

/// One attempt to put changed input into force. The same input is reported once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reload {
    pub kind: ReloadKind,
    pub outcome: ReloadOutcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReloadOutcome {
    /// Says what changed.
    Applied(String),
    /// The input is bad, and the last good one stays in force.
    Refused(Problem),
    /// The input looked good, and the server did not take it.
    Failed(Problem),
}

impl ReloadKind {
    pub const ALL: [Self; 5] =
        [Self::Settings, Self::Certificate, Self::Password, Self::Acl, Self::Config];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::Certificate => "certificate",
            Self::Password => "password",
            Self::Acl => "acl",
            Self::Config => "config",
        }
    }
}

impl ReloadOutcome {
    pub const NAMES: [&str; 3] = ["applied", "refused", "failed"];

    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Applied(_) => "applied",
            Self::Refused(_) => "refused",
            Self::Failed(_) => "failed",
        }
    }
}
