//! Makes sure that the server loads the volume's newest data, and never starts over data that it
//! cannot read.

pub mod aof_gap;
mod aof_retirement;
pub mod backlog;
mod check;
mod config_change;
pub mod files;
pub mod new_group;
pub mod plan;
pub mod set_aside;

use std::io;

pub use self::aof_retirement::AofRetirement;
pub use self::check::DataFileCheck;
pub use self::config_change::{carry_over, note_start};
pub use self::set_aside::layout;
use crate::model::{Cause, Problem};

pub fn unusable(error: io::Error) -> Problem {
    Problem::new(
        Cause::DataFiles,
        format!("cannot use the data files: {error}"),
        "let this user read and write everything in `data_dir`, and check its free space",
    )
}
