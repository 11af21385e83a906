//! The server's RDB and AOF files on the volume.

mod aof;
mod commands;
mod moves;
mod part;
pub mod rdb;

use std::io;
use std::path::Path;

pub use self::moves::{
    SET_ASIDE_DIR, backdate_aof, follow_names, link_aside, remove_unfinished, set_aside,
    start_aof_from_snapshot,
};
pub use self::part::Depth;
use crate::model::data_files::{Layout, Volume};
use crate::store::files::naming;

pub fn read(dir: &Path, layout: &Layout, depth: Depth) -> io::Result<Volume> {
    let rdb = match part::read(dir, &layout.rdb_name, layout, part::Kind::Snapshot, depth) {
        Err(error) if is_absent(&error) => None,
        rdb => Some(rdb?),
    };
    Ok(Volume { rdb, aof: aof::find(dir, layout, depth)? })
}

fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    let entries = match dir.read_dir() {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        entries => entries.map_err(naming(dir))?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.collect::<io::Result<_>>().map_err(naming(dir))
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}
