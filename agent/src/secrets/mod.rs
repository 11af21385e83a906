//! Loads, validates and stages certificates, passwords and users.

pub mod decrypt;
pub mod sources;
pub mod stage;
mod start;
mod tls_files;
mod validate;

pub use self::start::{current, new_guest_key, preview, restart_needed, stage_for_start};
pub use crate::model::secrets::{Access, Start, TlsMaterial};
