//! What to back up from which member and when, what to keep, and what to restore where.

pub mod choice;
pub mod layout;
pub mod redact;
pub mod restore;
pub mod schedule;
pub mod shares;
