//! Asks the real binary, in an empty directory and on no port.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::binary::{self, Binary, PATIENCE, Trial};
use crate::conf::complaint::{self, Complaint};
use crate::conf::line::Line;
use crate::conf::{owned, render, syntax};
use crate::model::directive::Directive;
use crate::store::files;

/// Lines that would make the trial touch the volume, listen on a port or dial out.
const LEFT_OUT: [&str; 7] =
    ["dir", "unixsocket", "bind", "cluster-enabled", "replicaof", "rdma-port", "sentinel"];
const NOT_A_SNAPSHOT: &str = "not-a-snapshot";
const SOCKET: &str = "s";

/// A directory that is removed when it is dropped.
struct Scratch(PathBuf);

/// The lines that `check` shows the server.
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
    binary.user.map_or(Ok(()), |user| user.take(&scratch.0))?;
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

/// The values that the server has for these names or patterns when no line sets them. `modules` are loaded first.
pub fn defaults(
    binary: &Binary,
    dir: &Path,
    modules: &[Directive],
    names: &[&str],
) -> anyhow::Result<BTreeMap<String, String>> {
    let scratch = Scratch::new(binary, dir)?;
    let mut command = binary.command();
    command.arg("-").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut trial = Trial(command.spawn()?);
    let config = syntax::text(modules) + &syntax::text(&scratch.lines());
    trial.0.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(config.as_bytes()))?;
    let deadline = Instant::now() + PATIENCE;
    let mut socket = loop {
        match UnixStream::connect(scratch.0.join(SOCKET)) {
            Ok(socket) => break socket,
            Err(error) if Instant::now() > deadline || trial.0.try_wait()?.is_some() => Err(error)?,
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
    };
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    let (mut parser, mut values) = (redis::Parser::new(), BTreeMap::new());
    for name in names {
        socket.write_all(&redis::cmd("CONFIG").arg("GET").arg(name).get_packed_command())?;
        let answer: Vec<(String, String)> = redis::from_redis_value(parser.parse_value(&socket)?)?;
        values.extend(answer);
    }
    Ok(values)
}

impl Scratch {
    fn new(binary: &Binary, dir: &Path) -> io::Result<Self> {
        // What a killed launch left.
        std::fs::remove_dir_all(dir).ok();
        files::create_private_dir(dir)?;
        binary.user.map_or(Ok(()), |user| user.take(dir))?;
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
