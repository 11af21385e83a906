//! Runs the real binary in an empty directory with no TCP port, to test a config or read defaults.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::binary::{self, Binary, TIMEOUT, Trial};
use crate::conf::complaint::{self, Complaint};
use crate::conf::line::Line;
use crate::conf::{owned, render, syntax};
use crate::model::Directive;
use crate::store::files;

/// Lines that would make the trial touch the volume, listen on a port or dial out.
const LEFT_OUT: [&str; 7] =
    ["dir", "unixsocket", "bind", "cluster-enabled", "replicaof", "rdma-port", "sentinel"];
const NOT_A_SNAPSHOT: &str = "not-a-snapshot";
const SOCKET: &str = "s";
const MAX_LOG_BYTES: u64 = 1 << 20;

/// A directory that is removed when it is dropped.
struct Scratch(PathBuf);

/// Selects the lines that `check` may pass to the server.
pub fn shown(lines: &[Line]) -> Vec<Line> {
    lines.iter().filter(|line| !LEFT_OUT.contains(&line.name())).cloned().collect()
}

/// Starts the server on `lines`, which come from `shown`, and returns its complaint if it has one.
///
/// It is given a broken snapshot, so it ends by itself at the last step of its start, having parsed
/// the config and loaded the certificates, modules and users. On 6.2 and 7.0, a start with no
/// listener would end before the last two.
pub fn check(binary: &Binary, dir: &Path, lines: &[Line]) -> io::Result<Option<Complaint>> {
    let scratch = Scratch::new(binary, dir)?;
    files::write_private(&scratch.0.join(NOT_A_SNAPSHOT), b"This is not a snapshot.")?;
    let mut overrides = scratch.lines();
    if lines.iter().any(|line| line.name() == "tls-port") {
        // `tls-replication` still makes the server load its certificates.
        overrides.push(Directive::set("tls-port", 0));
    }
    overrides.extend([
        Directive::set("appendonly", "no"),
        Directive::set("dbfilename", NOT_A_SNAPSHOT),
        Directive::set("loglevel", "notice"),
        Directive::set("syslog-enabled", "no"),
    ]);
    let lines: Vec<Line> = lines.iter().cloned().chain(render::by_agent(&overrides)).collect();
    let mut directives: Vec<Directive> = lines.iter().map(|line| line.directive.clone()).collect();
    if lines.iter().any(|line| line.name() == "log-format") {
        directives.push(Directive::set("log-format", "legacy"));
    }
    let output = binary::output(binary.command().arg("-"), &syntax::text(&directives))?;
    let passed = ["Wrong signature", "error loading the DB"].iter().any(|end| output.contains(end));
    Ok((!passed).then(|| complaint::read(&output, &lines)))
}

/// Starts a Sentinel with nothing but `users`, and returns its complaint if it has one.
pub fn check_as_sentinel(
    binary: &Binary,
    dir: &Path,
    users: &[Line],
) -> io::Result<Option<Complaint>> {
    let directives: Vec<_> = users.iter().map(|line| line.directive.clone()).collect();
    let mut session = Session::start(binary, dir, &directives, &["--sentinel"])?;
    let answer = session.await_answer(&redis::cmd("PING"))?;
    Ok(answer.is_none().then(|| complaint::read(&session.log(), users)))
}

/// Returns the server's defaults for these names or patterns, after loading `modules`.
pub fn defaults(
    binary: &Binary,
    dir: &Path,
    modules: &[Directive],
    names: &[&str],
) -> anyhow::Result<BTreeMap<String, String>> {
    let (mut session, mut values) = (Session::start(binary, dir, modules, &[])?, BTreeMap::new());
    for name in names {
        let answer = session.await_answer(redis::cmd("CONFIG").arg("GET").arg(name))?;
        let answer = answer.context("the server did not start")?;
        values.extend(redis::from_redis_value::<Vec<(String, String)>>(answer)?);
    }
    Ok(values)
}

/// A server that only this process can reach. It is killed when this is dropped.
pub(super) struct Session {
    trial: Trial,
    scratch: Scratch,
}

impl Session {
    /// It works in `dir`, unless `lines` name another.
    pub fn start(
        binary: &Binary,
        dir: &Path,
        lines: &[Directive],
        flags: &[&str],
    ) -> io::Result<Self> {
        let scratch = Scratch::new(binary, dir)?;
        let mut own = scratch.lines();
        own.retain(|line| lines.iter().all(|given| given.name != line.name));
        let config = scratch.0.join("conf");
        files::write_private(&config, (syntax::text(lines) + &syntax::text(&own)).as_bytes())?;
        let log = File::create(scratch.0.join("log"))?;
        let mut command = binary.command();
        command.arg(config).args(flags).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(Self { trial: Trial(command.spawn()?), scratch })
    }

    pub fn socket(&self) -> PathBuf {
        self.scratch.0.join(SOCKET)
    }

    fn has_ended(&mut self) -> io::Result<bool> {
        Ok(self.trial.0.try_wait()?.is_some())
    }

    /// The start of what it has printed. A crash report comes after the reason for the crash.
    pub fn log(&self) -> String {
        let mut bytes = Vec::new();
        let file = File::open(self.scratch.0.join("log"));
        file.and_then(|file| file.take(MAX_LOG_BYTES).read_to_end(&mut bytes)).ok();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// An error reply is an answer too. `None` if the server ends first.
    pub fn await_answer(&mut self, command: &redis::Cmd) -> io::Result<Option<redis::Value>> {
        let deadline = Instant::now() + TIMEOUT;
        while !self.has_ended()? {
            let ask = |mut socket: UnixStream| {
                socket.set_read_timeout(Some(TIMEOUT))?;
                socket.write_all(&command.get_packed_command())?;
                redis::Parser::new().parse_value(&socket).map_err(io::Error::other)
            };
            match UnixStream::connect(self.socket()).and_then(ask) {
                Ok(answer) => return Ok(Some(answer)),
                Err(error) if Instant::now() > deadline => return Err(error),
                Err(_) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Ok(None)
    }
}

impl Scratch {
    fn new(binary: &Binary, dir: &Path) -> io::Result<Self> {
        // Remove anything that a killed `launch` left behind.
        std::fs::remove_dir_all(dir).ok();
        files::create_private_dir(dir)?;
        // What `files` writes there afterwards takes the directory's owner.
        binary.user.map_or(Ok(()), |user| user.chown_recursive(dir))?;
        Ok(Self(dir.to_owned()))
    }

    fn lines(&self) -> Vec<Directive> {
        vec![
            Directive::set("port", 0),
            owned::path("dir", &self.0),
            owned::path("unixsocket", &self.0.join(SOCKET)),
        ]
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).ok();
    }
}
