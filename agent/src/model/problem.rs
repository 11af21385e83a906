//! A failure or refusal with its reason, shown alike in probes, logs, status and metrics.

use serde::{Deserialize, Serialize};

use crate::model::Cause;

/// A detail may quote outside text. This cap keeps the status small enough for peers to read.
const MAX_DETAIL_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[error("{detail}{} {cure}", if self.detail.ends_with('?') { "" } else { ";" })]
pub struct Problem {
    /// A stable identifier that alerts can match on.
    #[cfg_attr(test, schemars(with = "String"))]
    pub cause: Cause,
    /// What is wrong, and with what.
    pub detail: String,
    /// What to do, or what the agent is waiting for.
    pub cure: String,
}

impl Problem {
    pub fn new(cause: Cause, detail: impl Into<String>, cure: impl Into<String>) -> Self {
        let mut detail: String = detail.into();
        if detail.len() > MAX_DETAIL_BYTES {
            detail = format!("{}...", &detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)]);
        }
        Self { cause, detail, cure: cure.into() }
    }

    /// Returns the `Problem` that the error carries, or wraps any other error in a new one.
    pub fn from_error(error: &anyhow::Error, cause: Cause, cure: &str) -> Self {
        error
            .downcast_ref()
            .cloned()
            .unwrap_or_else(|| Self::new(cause, format!("{error:#}"), cure))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_detail_is_cut_between_characters() {
        let detail = Problem::new("cause".into(), "€".repeat(100_000), "cure").detail;
        assert_eq!(detail, "€".repeat(MAX_DETAIL_BYTES / 3) + "...");
    }
}
