//! How far the user's redis.conf is in effect on the running server.

use serde::{Deserialize, Serialize};

use crate::model::Problem;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ConfigReport {
    /// Why the file as it is now is not in force.
    pub failing: Option<Problem>,
    /// The directives whose new value takes effect at the next start.
    pub pending_restart: Vec<String>,
    /// The directives that this version lacks.
    pub dropped: Vec<String>,
    /// The lines that are ignored because they would break a safety guarantee, with the reasons.
    pub overruled: Vec<String>,
}
