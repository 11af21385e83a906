//! Loads, validates and stages certificates, passwords and users.

pub use self::start::{current, new_guest_key, preview, restart_needed, stage_for_start};

use crate::model::Settings;
use crate::pod::PodContext;
use crate::store::run_dir::RunDir;

pub mod decrypt;
pub mod plan;
pub mod rotation;
pub mod sources;
pub mod stage;
mod start;
mod tls_files;
mod validate;

/// The pod, with the secrets that are in force now, as far as they can be read.
pub fn open_pod(settings: Settings) -> PodContext {
    let (access, _reported_by_serve) = current(&settings, &RunDir::new(&settings.run_dir));
    PodContext::new(settings, access)
}
