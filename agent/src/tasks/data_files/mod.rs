//! Sees to it that the server loads the volume's newest data, and never starts over data that it
//! cannot read.

mod inspector;
mod keeper;

use std::io;

pub use self::inspector::Inspector;
pub use self::keeper::Keeper;
use crate::model::data_files::Layout;
use crate::model::problem::Problem;
use crate::observe::Pod;
use crate::server::start_record;
use crate::store::data_files;

pub(super) fn layout(pod: &Pod) -> Layout {
    Layout::from_config(|name| start_record::value(&pod.run_dir, name))
}

/// Moves the snapshot and the AOF out of the server's reach, and returns what to report.
pub fn set_aside(pod: &Pod, why: Problem) -> Result<Problem, Problem> {
    let aside =
        data_files::set_aside(&pod.wanted.data_dir, &layout(pod), true).map_err(unusable)?;
    let detail = format!("{}; moved the data files to {}", why.detail, aside.display());
    let report = Problem { detail, ..why };
    tracing::warn!(cause = &*report.cause, "{report}");
    Ok(report)
}

fn unusable(error: io::Error) -> Problem {
    Problem::new(
        "data_files",
        format!("cannot use the data files: {error}"),
        "let this user read and write everything in `data_dir`, and check its free space",
    )
}
