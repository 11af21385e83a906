//! Finds the server's binary, and runs it for a moment.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::user::User;
use crate::model::{Cause, Problem, ServerSettings, ServerVersion};

/// Long, because modules are slow to load under a small CPU limit.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    pub version: ServerVersion,
    /// Who it runs as, if not as this process.
    pub user: Option<User>,
}

/// A short-lived server, killed when it is dropped.
pub(super) struct Trial(pub Child);

impl Binary {
    pub fn detect(settings: &ServerSettings, user: Option<User>) -> Result<Self, Problem> {
        let path = find(settings.binary.as_deref())?;
        let cure = "point the `server` setting at a redis-server or valkey-server binary";
        let banner = output(command(&path, user).arg("--version"), "").map_err(|error| {
            Problem::new(Cause::NoServer, format!("cannot run {}: {error}", path.display()), cure)
        })?;
        let version = ServerVersion::from_banner(&banner).ok_or_else(|| {
            let said: String = banner.trim().chars().take(200).collect();
            let detail = format!("`{} --version` printed {said:?}", path.display());
            Problem::new(Cause::NoServer, detail, cure)
        })?;
        require_supported(version)?;
        Ok(Self { path, version, user })
    }

    pub fn command(&self) -> Command {
        command(&self.path, self.user)
    }
}

pub fn require_supported(version: ServerVersion) -> Result<(), Problem> {
    let oldest = version.oldest();
    if version.release >= oldest.release {
        return Ok(());
    }
    let detail = format!("{version} is too old for this agent");
    Err(Problem::new(Cause::UnsupportedVersion, detail, format!("use {oldest} or newer")))
}

fn command(path: &Path, user: Option<User>) -> Command {
    let mut command = Command::new(path);
    if let Some(user) = user {
        command.uid(user.id).gid(user.group);
    }
    command
}

fn find(setting: Option<&Path>) -> Result<PathBuf, Problem> {
    let names = match setting {
        Some(path) if path.is_absolute() => return Ok(path.to_owned()),
        Some(name) => vec![name],
        None => vec![Path::new("redis-server"), Path::new("valkey-server")],
    };
    on_path(&names).ok_or_else(|| {
        let names: Vec<_> = names.iter().map(|name| name.to_string_lossy()).collect();
        Problem::new(
            Cause::NoServer,
            format!("found no {} on PATH", names.join(" or ")),
            "run this in the Redis container, or give the binary in the `server` setting",
        )
    })
}

/// The first of `names` that is a program on PATH.
pub fn on_path(names: &[&Path]) -> Option<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut candidates =
        names.iter().flat_map(|name| std::env::split_paths(&search).map(move |dir| dir.join(name)));
    candidates.find(|path| is_executable(path)).and_then(|path| std::path::absolute(path).ok())
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Runs `command` to its end with `input` on stdin, and returns all that it printed.
pub(super) fn output(command: &mut Command, input: &str) -> io::Result<String> {
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
    let mut trial = Trial(command.spawn()?);
    // Close the command's copies of the pipe's write end, or the reader would never see EOF.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (stdin, input) = (trial.0.stdin.take(), input.to_owned());
    let (done, printed) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        // Ignore a write error: a program that exits without reading stdin prints the reason.
        stdin.map(|mut stdin| stdin.write_all(input.as_bytes()));
        let mut bytes = Vec::new();
        done.send(reader.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes))
    })?;
    let late = || io::Error::new(io::ErrorKind::TimedOut, "it did not end within a minute");
    let bytes = printed.recv_timeout(TIMEOUT).map_err(|_| late())??;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
