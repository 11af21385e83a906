//! The commands of an AOF, checked as strictly as the server reads them.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};

/// No header line of the protocol comes near this.
const MAX_LINE: u64 = 1024;
/// A server has some hundreds of commands, with short names.
const MAX_NAMES: usize = 4096;
const MAX_NAME_BYTES: u64 = 256;

/// What the commands need from the server that replays them.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Used {
    /// In lower case.
    pub names: BTreeSet<String>,
    pub highest_database: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// It stops inside a command, as after a crash.
    Cut,
    /// The command that starts at this byte is malformed.
    BadAt(u64),
}

pub fn check(input: impl BufRead, used: &mut Used) -> io::Result<Ending> {
    let mut walk = Walk { input, read: 0, line: Vec::new() };
    while !walk.input.fill_buf()?.is_empty() {
        let start = walk.read;
        match walk.command(used) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(Ending::Cut),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Ok(Ending::BadAt(start));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Ending::Whole)
}

struct Walk<R> {
    input: R,
    read: u64,
    line: Vec<u8>,
}

impl<R: BufRead> Walk<R> {
    fn command(&mut self, used: &mut Used) -> io::Result<()> {
        if self.input.fill_buf()?.starts_with(b"#") {
            return self.line_of(b'#');
        }
        let arguments = self.count(b'*')?;
        if arguments == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.argument()?;
        self.line.make_ascii_lowercase();
        let name = String::from_utf8_lossy(&self.line);
        if !name.is_empty() && !used.names.contains(&*name) && used.names.len() < MAX_NAMES {
            used.names.insert(name.to_string());
        }
        let selects = name == "select";
        for _ in 1..arguments {
            self.argument()?;
            if selects {
                let database = str::from_utf8(&self.line).ok().and_then(|it| it.parse().ok());
                used.highest_database = used.highest_database.max(database.unwrap_or(0));
            }
        }
        Ok(())
    }

    /// Reads a short argument into `line`, and skips a long one.
    fn argument(&mut self) -> io::Result<()> {
        let length = self.count(b'$')?;
        let kept = if length <= MAX_NAME_BYTES { length } else { 0 };
        self.line.resize(kept as usize, 0);
        self.input.read_exact(&mut self.line)?;
        let mut left = length.saturating_add(2) - kept;
        while left > 0 {
            let step = (self.input.fill_buf()?.len() as u64).min(left);
            if step == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.input.consume(step as usize);
            left -= step;
        }
        self.read += length + 2;
        Ok(())
    }

    fn count(&mut self, mark: u8) -> io::Result<u64> {
        self.line_of(mark)?;
        let digits = str::from_utf8(self.line[1..].trim_ascii_end()).ok();
        digits.and_then(|digits| digits.parse().ok()).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn line_of(&mut self, mark: u8) -> io::Result<()> {
        self.line.clear();
        let length = (&mut self.input).take(MAX_LINE).read_until(b'\n', &mut self.line)? as u64;
        self.read += length;
        if self.line.first().is_some_and(|first| *first != mark) || length == MAX_LINE {
            Err(io::ErrorKind::InvalidData.into())
        } else if self.line.ends_with(b"\n") {
            Ok(())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SET: &[u8] = b"*3\r\n$3\r\nSET\r\n$1\r\na\r\n$3\r\n\r\n*\r\n";

    fn check(input: &[u8]) -> io::Result<Ending> {
        super::check(input, &mut Used::default())
    }

    #[test]
    fn the_names_and_the_highest_database_are_noted() {
        let select = |number| format!("*2\r\n$6\r\nSeLeCt\r\n$1\r\n{number}\r\n").into_bytes();
        let mut used = Used::default();
        super::check(&[&select(7), SET, &select(2)].concat()[..], &mut used).unwrap();
        let names = ["select", "set"].map(String::from).into();
        assert_eq!(used, Used { names, highest_database: 7 });
    }

    #[test]
    fn a_cut_anywhere_is_not_damage() {
        for length in 1..SET.len() {
            assert_eq!(check(&[SET, &SET[..length]].concat()[..]).unwrap(), Ending::Cut);
        }
    }

    #[test]
    fn damage_is_placed_at_its_command() {
        let bad = Ending::BadAt(SET.len() as u64);
        for (rest, expected) in [
            (&b"#TS:1700000000\r\n"[..], &Ending::Whole),
            (b"\0\0\0\0", &bad),
            (b"*1\r\nPING\r\n", &bad),
            (b"*x\r\n", &bad),
            (b"*0\r\n", &bad),
            (b"*1\r\n$18446744073709551615\r\n", &Ending::Cut),
        ] {
            assert_eq!(&check(&[SET, rest].concat()[..]).unwrap(), expected);
        }
    }
}
