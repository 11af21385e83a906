//! What `launch` found and decided, as it records it for the other processes.

use serde::{Deserialize, Serialize};

use super::data_files::DataFiles;
use super::directive::Directive;
use super::problem::Problem;
use super::time::Timestamp;
use super::version::ServerVersion;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchRecord {
    pub phase: Phase,
    /// When `launch` began. `tasks::gate` fills it in.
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
    /// Why the gate waits, or why the launch failed.
    pub problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
