//! A "no" with its reason, shown alike in probes, logs, status and metrics.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}; {cure}")]
pub struct Problem {
    /// A stable word in snake case. It is a metric label, so it holds no outside text.
    pub cause: Cow<'static, str>,
    /// What is wrong, and with what.
    pub detail: String,
    /// What to do, or what the agent is waiting for.
    pub cure: String,
}

impl Problem {
    pub fn new(cause: &'static str, detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), detail: detail.into(), cure: cure.into() }
    }
}

impl Problem {
    /// Keeps a `Problem` that the error carries, and words any other error as one.
    pub fn from_error(error: &anyhow::Error, cause: &'static str, cure: &str) -> Self {
        error
            .downcast_ref()
            .cloned()
            .unwrap_or_else(|| Self::new(cause, format!("{error:#}"), cure))
    }
}
