//! Asks every member's server and agent, and every Sentinel, all at once.

mod own;
mod peer;
mod sentinels;
mod surveyor;

use std::time::Duration;

pub use self::own::own_endpoint;
pub use self::sentinels::still_named;
pub use self::surveyor::{Surveyor, survey, survey_at_gate};
use crate::model::address::Endpoint;

/// Well under Sentinel's `down-after`, so that a cut-off primary knows before it is replaced.
const TIMEOUT: Duration = Duration::from_secs(2);

fn no_answer(endpoint: &Endpoint) -> String {
    format!("{endpoint} does not answer in time")
}
