//! What a topology's reconciler gives back to the loop that calls it.

use std::time::Duration;

use super::standing::Standing;

pub struct Pass {
    /// The loop fills in `run_id`.
    pub standing: Standing,
    pub again_in: Duration,
}
