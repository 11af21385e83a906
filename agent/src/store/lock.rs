//! `flock` locks. They hold across containers, and end with the process however it ends.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::files::{match_parent_owner, naming};

/// Held until it is dropped.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// `None` if another holds it.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let mut options = OpenOptions::new();
        let file = options.write(true).create(true).mode(0o600).open(path).map_err(naming(path))?;
        match file.try_lock() {
            Ok(()) => {
                match_parent_owner(path);
                Ok(Some(Self(file)))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(naming(path)(error)),
        }
    }

    /// Blocks the thread, so it is for locks that are held only briefly.
    pub fn take_within(path: &Path, max_wait: Duration) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + max_wait;
        loop {
            match Self::try_take(path)? {
                None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
                taken => return Ok(taken),
            }
        }
    }

    /// Tests by briefly taking a shared lock, so a concurrent `try_take` can fail and must retry.
    pub fn is_held(path: &Path) -> bool {
        File::open(path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Lets the program that this process execs go on holding the lock.
    pub fn keep_across_exec(&self) -> io::Result<()> {
        Ok(rustix::io::fcntl_setfd(&self.0, rustix::io::FdFlags::empty())?)
    }
}
