//! The modules that the image ships.

use std::path::PathBuf;

/// Each entry is a directory of `.so` files, or one such file. An absent entry holds none.
pub fn find(entries: &[PathBuf]) -> Vec<PathBuf> {
    let in_entry = |entry: &PathBuf| {
        let inside = entry.read_dir().into_iter().flatten().flatten().map(|file| file.path());
        let mut paths: Vec<PathBuf> = inside.chain([entry.clone()]).collect();
        paths.retain(|path| path.extension().is_some_and(|end| end == "so") && path.is_file());
        paths.sort();
        paths
    };
    entries.iter().flat_map(in_entry).collect()
}
