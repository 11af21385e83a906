//! How the user's redis.conf stands against the running server.

use serde::{Deserialize, Serialize};

use crate::model::problem::Problem;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigReport {
    /// Why the file as it is now is not in force.
    pub failing: Option<Problem>,
    /// The directives whose new value takes effect at the next start.
    pub pending_restart: Vec<String>,
    /// The directives that this version lacks.
    pub dropped: Vec<String>,
    /// The lines that are left out because they would defeat a promise, each with the reason.
    pub overruled: Vec<String>,
}
