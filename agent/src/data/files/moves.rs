//! The few changes that the agent makes to data files. None loses a byte that could be loaded.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::{names_in, part};
use crate::conf::syntax;
use crate::model::data_files::{Layout, StartedWith};
use crate::store::clock;
use crate::store::files::{self, naming};

pub const SET_ASIDE_DIR: &str = "set-aside";
/// Where an AOF is put together, so that it appears whole or not at all.
const STAGING_DIR: &str = "temp-redis-agent-aof";

/// Moves every AOF, and the snapshot too if asked, into a new directory, which it returns.
pub fn set_aside(dir: &Path, layout: &Layout, with_snapshot: bool) -> io::Result<PathBuf> {
    let target = new_aside(dir);
    for name in data_names(dir, layout, with_snapshot)? {
        let path = dir.join(&name);
        files::create_private_dir(&dir.join(SET_ASIDE_DIR))?;
        files::create_private_dir(&target)?;
        fs::rename(&path, target.join(name)).map_err(naming(&path))?;
    }
    sync(dir).map(|()| target)
}

/// As `set_aside`, for the files of a running server, which stay in place. The server replaces a
/// file and never overwrites it, so a hard link keeps the content.
pub fn link_aside(dir: &Path, layout: &Layout) -> io::Result<PathBuf> {
    let target = new_aside(dir);
    files::create_private_dir(&dir.join(SET_ASIDE_DIR))?;
    // Clean up after a failure, or each retry would leave a partial copy behind.
    link_all(dir, &target, data_names(dir, layout, true)?)
        .inspect_err(|_| drop(fs::remove_dir_all(&target)))?;
    sync(&dir.join(SET_ASIDE_DIR)).map(|()| target)
}

fn link_all(from: &Path, to: &Path, names: Vec<String>) -> io::Result<()> {
    files::create_private_dir(to)?;
    for name in names {
        let (old, new) = (from.join(&name), to.join(&name));
        if old.is_dir() {
            link_all(&old, &new, names_in(&old)?)?;
        } else if fs::hard_link(&old, &new).is_err() {
            // Some network file systems have no hard links.
            fs::copy(&old, &new).map_err(naming(&old))?;
        }
    }
    sync(to)
}

fn new_aside(dir: &Path) -> PathBuf {
    let now = clock::now();
    let stamp = format!("{}-{:03}", now.to_string().replace(':', ""), now.0 % 1000);
    dir.join(SET_ASIDE_DIR).join(stamp)
}

fn data_names(dir: &Path, layout: &Layout, with_snapshot: bool) -> io::Result<Vec<String>> {
    let mut names = names_in(dir)?;
    names.retain(|name| {
        name.eq_ignore_ascii_case(&layout.aof_name)
            || *name == layout.aof_dir
            || (with_snapshot && *name == layout.rdb_name)
    });
    Ok(names)
}

/// Starts a new AOF from a copy of the snapshot. A hard link is not used, because copying a backup
/// over the snapshot would then change the AOF too.
pub fn start_aof_from_snapshot(dir: &Path, layout: &Layout, in_parts: bool) -> io::Result<()> {
    let staging = dir.join(STAGING_DIR);
    remove_staging(dir)?;
    files::create_private_dir(&staging)?;
    let base_name = format!("{}.1.base.rdb", layout.aof_name);
    let base = staging.join(&base_name);
    let finish = || {
        fs::copy(dir.join(&layout.rdb_name), &base).map_err(naming(&base))?;
        // The copy has the backup's mode and this process's owner, and the server must write it.
        fs::set_permissions(&base, std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .map_err(naming(&base))?;
        if rustix::process::geteuid().is_root() {
            let owner = dir.metadata().map_err(naming(dir))?;
            chown(&base, Some(owner.uid()), Some(owner.gid())).map_err(naming(&base))?;
        }
        let copy = File::options().read(true).write(true).open(&base).map_err(naming(&base))?;
        let length = part::content_length(&copy).map_err(naming(&base))?;
        copy.set_len(length).and_then(|()| copy.sync_all()).map_err(naming(&base))?;
        set_aside(dir, layout, false)?;
        if in_parts {
            let line = format!("file {} seq 1 type b\n", syntax::quote(base_name.as_bytes()));
            let manifest = staging.join(format!("{}.manifest", layout.aof_name));
            files::write_durable(&manifest, line.as_bytes())?;
            fs::rename(&staging, dir.join(&layout.aof_dir)).map_err(naming(&staging))?;
        } else {
            fs::rename(&base, dir.join(&layout.aof_name)).map_err(naming(&base))?;
        }
        sync(dir)
    };
    let result = finish();
    remove_staging(dir).and(result)
}

/// Renames the files to the names in the current config, and lists the renames. A file that already
/// has the new name is not replaced, because it is the one that the user means.
pub fn follow_names(dir: &Path, before: &StartedWith, now: &Layout) -> io::Result<Vec<String>> {
    let manifest = |name: &str| format!("{name}.manifest");
    let mut renamed = Vec::new();
    for (dir, old, new, in_any_case) in [
        (dir, before.rdb_name.clone(), now.rdb_name.clone(), false),
        (dir, before.aof_name.clone(), now.aof_name.clone(), true),
        (dir, before.aof_dir.clone(), now.aof_dir.clone(), false),
        // The parts keep their names, by which the manifest lists them.
        (&dir.join(&now.aof_dir), manifest(&before.aof_name), manifest(&now.aof_name), true),
    ] {
        if old == new {
            continue;
        }
        let names = names_in(dir)?;
        let find = |wanted: &str| {
            let alike = || names.iter().find(|it| in_any_case && it.eq_ignore_ascii_case(wanted));
            names.iter().find(|name| *name == wanted).or_else(alike)
        };
        if let (Some(old), None) = (find(&old), find(&new)) {
            fs::rename(dir.join(old), dir.join(&new)).map_err(naming(&dir.join(old)))?;
            sync(dir)?;
            renamed.push(format!("{old} to {new}"));
        }
    }
    Ok(renamed)
}

/// Sets back the modification time of each AOF file that is newer than `modified`.
pub fn backdate_aof(dir: &Path, layout: &Layout, modified: Duration) -> io::Result<()> {
    let (time, aof_dir) = (UNIX_EPOCH + modified, dir.join(&layout.aof_dir));
    let parts = names_in(&aof_dir)?.into_iter().map(|name| aof_dir.join(name));
    let single = data_names(dir, layout, false)?.into_iter().map(|name| dir.join(name));
    for path in parts.chain(single).filter(|path| path.is_file()) {
        if path.metadata().and_then(|it| it.modified()).map_err(naming(&path))? > time {
            File::open(&path).and_then(|file| file.set_modified(time)).map_err(naming(&path))?;
        }
    }
    Ok(())
}

/// Removes what a server that was killed while saving or syncing left half written.
pub fn remove_unfinished(dir: &Path) -> io::Result<()> {
    let unfinished = names_in(dir)?.into_iter().filter(|name| is_unfinished(name));
    unfinished.into_iter().try_for_each(|name| files::remove_if_present(&dir.join(name)))
}

fn is_unfinished(name: &str) -> bool {
    [("temp-", ".rdb"), ("temp-rewriteaof-", ".aof"), ("temp-rewriteaof-bg-", ".aof")]
        .iter()
        .filter_map(|(start, end)| name.strip_prefix(start)?.strip_suffix(end))
        .any(|ids| ids.split('.').all(|id| id.parse::<u64>().is_ok()))
}

fn remove_staging(dir: &Path) -> io::Result<()> {
    let staging = dir.join(STAGING_DIR);
    if staging.exists() { fs::remove_dir_all(&staging).map_err(naming(&staging)) } else { Ok(()) }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(naming(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_temporary_names_count_as_unfinished() {
        for name in ["temp-12.rdb", "temp-1700000000.7.rdb", "temp-rewriteaof-bg-31.aof"] {
            assert!(is_unfinished(name), "{name}");
        }
        for name in ["dump.rdb", "temp-backup.rdb", "temp-.rdb", "temp-12.rdb.keep", "temp-1.aof"] {
            assert!(!is_unfinished(name), "{name}");
        }
    }
}
