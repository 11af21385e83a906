//! Bounded reads and atomic writes. Errors name the file.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::OFlags;

use super::clock;

/// Reads a regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let read = || {
        // Without O_NONBLOCK, opening a FIFO waits for a writer for ever.
        let no_wait = OFlags::NONBLOCK.bits().cast_signed();
        let file = OpenOptions::new().read(true).custom_flags(no_wait).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize);
        file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        within(limit, bytes)
    };
    read().map_err(naming(path))
}

/// Fails if `bytes` exceed `limit`. Writers call it too, so that their files can be read back.
pub fn within(limit: u64, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if bytes.len() as u64 > limit {
        let message = format!("larger than the limit of {limit} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// As `read`, with `None` for a file that does not exist.
pub fn read_if_present(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    match read(path, limit) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Replaces `path` in one step with a file that only its owner can read. For memory-backed files.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, 0o600, false)
}

/// As `write_private`, and the new content survives a power cut.
pub fn write_durable(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, 0o600, true)
}

/// Replaces `path` in one step with a program that anyone can run.
pub fn write_executable(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, 0o755, true)
}

fn replace(path: &Path, bytes: &[u8], mode: u32, durable: bool) -> io::Result<()> {
    static COUNTER: AtomicU32 = AtomicU32::new(0);
    // Containers that share a directory can have the same process ID, hence the time.
    let mut name = path.as_os_str().to_owned();
    let count = COUNTER.fetch_add(1, Ordering::Relaxed);
    name.push(format!(".{}-{}-{count}.tmp", std::process::id(), clock::now().0));
    let temporary = Path::new(&name);
    let write = || {
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(temporary)?;
        file.write_all(bytes)?;
        rustix::fs::fchmod(&file, rustix::fs::Mode::from_raw_mode(mode))?;
        match_parent_owner(temporary);
        if durable {
            file.sync_all()?;
        }
        drop(file);
        fs::rename(temporary, path)?;
        match path.parent().filter(|parent| durable && !parent.as_os_str().is_empty()) {
            Some(parent) => fs::File::open(parent)?.sync_all(),
            None => Ok(()),
        }
    };
    write().inspect_err(|_| drop(fs::remove_file(temporary))).map_err(naming(path))
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(naming(path))?;
        match_parent_owner(path);
    }
    Ok(())
}

/// As root, gives `path` to its directory's owner, so that the non-root server can use it.
pub fn match_parent_owner(path: &Path) {
    if rustix::process::geteuid().is_root()
        && let Some(Ok(parent)) = path.parent().map(fs::metadata)
    {
        // Without CAP_CHOWN the server cannot have dropped root either.
        let _ = std::os::unix::fs::lchown(path, Some(parent.uid()), None);
    }
}

/// The bytes that this user can still write on the volume of `path`.
pub fn free_bytes(path: &Path) -> Option<u64> {
    let volume = rustix::fs::statvfs(path).ok()?;
    Some(volume.f_bavail.saturating_mul(volume.f_frsize))
}

/// Listens on a socket that only this user can open, unless another process already does.
pub fn bind_private(path: &Path) -> io::Result<tokio::net::UnixListener> {
    if std::os::unix::net::UnixStream::connect(path).is_ok() {
        let why = "another `serve` uses this `run_dir`";
        return Err(io::Error::new(io::ErrorKind::AddrInUse, why));
    }
    remove_if_present(path)?;
    let listener = tokio::net::UnixListener::bind(path)?;
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    match_parent_owner(path);
    Ok(listener)
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(naming(path)(error)),
        _ => Ok(()),
    }
}

/// Puts the path in front of an error's message, and keeps its kind.
pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_write_is_private_and_leaves_no_temporary_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        write_private(&path, b"one").unwrap();
        write_durable(&path, b"two").unwrap();
        assert_eq!(read(&path, 3).unwrap(), b"two");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_read_refuses_what_could_hang_it_or_fill_memory() {
        let dir = tempfile::tempdir().unwrap();
        let (large, fifo) = (dir.path().join("large"), dir.path().join("fifo"));
        fs::write(&large, b"12345").unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
        assert!(read(&large, 4).unwrap_err().to_string().contains("large: larger than the limit"));
        assert!(read(&fifo, 4).unwrap_err().to_string().contains("fifo: not a regular file"));
        assert_eq!(read_if_present(&dir.path().join("absent"), 4).unwrap(), None);
    }
}
