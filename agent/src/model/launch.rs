//! What `launch` found and decided, as it records it for the other processes.

use serde::{Deserialize, Serialize};

use super::data_files::DataFiles;
use super::{Directive, Problem, ServerVersion, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct LaunchRecord {
    pub phase: Phase,
    /// When `launch` began. `launch::gate::wait` fills it in.
    pub began: Timestamp,
    /// When this phase began.
    pub since: Timestamp,
    pub version: Option<ServerVersion>,
    pub memory_limit: Option<u64>,
    /// The user's directives that this version lacks.
    pub dropped: Vec<String>,
    pub warnings: Vec<String>,
    /// What the volume held before the server started.
    pub data: Option<DataFiles>,
    /// The volume is new, and waits to learn whether the group has any data.
    pub new_volume: bool,
    /// Why the gate waits, or why the launch failed.
    pub problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Gated,
    Started,
    Failed,
    #[default]
    #[serde(other)]
    Preparing,
}

/// What one pass of a start gate decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Start, with these lines after all others.
    Start(Vec<Directive>),
    /// Move the data files to `set-aside/` for this reason, and then start with these lines.
    StartEmpty(Problem, Vec<Directive>),
    Wait(Problem),
    /// No wait can help: `launch` fails.
    Refuse(Problem),
}

impl LaunchRecord {
    /// The phase may still say gated after the gate has opened, so it also needs a problem.
    pub fn waits_at_gate(&self) -> bool {
        self.phase == Phase::Gated && self.problem.is_some() && self.data.is_some()
    }
}

impl Verdict {
    /// With a reason, the data files are set aside first.
    pub fn start(set_aside: Option<Problem>, lines: Vec<Directive>) -> Self {
        match set_aside {
            Some(why) => Self::StartEmpty(why, lines),
            None => Self::Start(lines),
        }
    }
}
