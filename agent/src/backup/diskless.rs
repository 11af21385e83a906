//! Reads a snapshot from a server's memory, as a replica does that wants no commands after it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use redis::{Cmd, cmd};

use crate::model::{Flavour, ServerVersion};

/// The server sends a blank line each second while it waits for its delay or for another fork.
const SILENCE: Duration = Duration::from_secs(60);
const BEGINS_WITHIN: Duration = Duration::from_secs(600);
const MAX_LINE: u64 = 1024;

/// The bytes before `mark`, with which the server ends the stream.
struct UntilMark<R> {
    input: R,
    mark: Vec<u8>,
    held: Vec<u8>,
}

/// `logins` are tried in turn.
pub fn open<'a>(
    mut socket: &'a UnixStream,
    logins: &[Cmd],
    version: Option<ServerVersion>,
) -> Result<Box<dyn Read + 'a>> {
    socket.set_read_timeout(Some(SILENCE))?;
    let (mut input, began) = (BufReader::with_capacity(128 << 10, socket), Instant::now());
    let mut line = || loop {
        let mut line = String::new();
        ensure!(
            (&mut input).take(MAX_LINE).read_line(&mut line)? > 0,
            "the server closed the connection"
        );
        ensure!(began.elapsed() < BEGINS_WITHIN, "no snapshot began within {BEGINS_WITHIN:?}");
        if !line.trim().is_empty() {
            return Ok(line.trim().to_owned());
        }
    };
    let mut options = cmd("REPLCONF");
    options.arg(&["rdb-only", "1", "capa", "eof"]);
    // Valkey otherwise falls back to a format that cannot hold a hash field's TTL.
    if let Some(version) = version.filter(|it| it.flavour == Flavour::Valkey && it.release.0 >= 8) {
        options.arg("version").arg(version.release.to_string());
    }
    for login in logins {
        socket.write_all(&login.get_packed_command())?;
        if line()? == "+OK" {
            break;
        }
    }
    for command in [&options, cmd("PSYNC").arg("?").arg(-1)] {
        socket.write_all(&command.get_packed_command())?;
        if let Some(refusal) = line()?.strip_prefix('-') {
            bail!("the server refuses to send a snapshot: {refusal}");
        }
    }
    let header = line()?;
    match (header.strip_prefix("$EOF:"), header.trim_start_matches('$').parse()) {
        (Some(mark), _) => Ok(Box::new(UntilMark { input, mark: mark.into(), held: Vec::new() })),
        (None, Ok(length)) => Ok(Box::new(input.take(length))),
        (None, Err(_)) => bail!("the server sent {header:?} in place of a snapshot"),
    }
}

impl<R: BufRead> Read for UntilMark<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.held.len() <= self.mark.len() && self.held != self.mark {
            let chunk = self.input.fill_buf()?;
            let length = chunk.len();
            if length == 0 {
                return Err(io::Error::other("the server ended the snapshot early"));
            }
            self.held.extend(chunk);
            self.input.consume(length);
        }
        let length = buffer.len().min(self.held.len() - self.mark.len());
        buffer[..length].copy_from_slice(&self.held[..length]);
        self.held.drain(..length);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_is_left_out_however_it_arrives_and_must_be_there() {
        let read = |sent: &[u8], chunk| {
            let input = BufReader::with_capacity(chunk, sent);
            io::read_to_string(UntilMark { input, mark: b"MARK".into(), held: Vec::new() }).ok()
        };
        for chunk in 1..12 {
            assert_eq!(read(b"contentMARK", chunk).as_deref(), Some("content"));
            assert_eq!(read(b"contentMAR", chunk), None);
        }
    }
}
