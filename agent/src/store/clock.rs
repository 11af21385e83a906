//! The wall clock.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::model::time::Timestamp;

pub fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
