//! Reads the user's redis.conf, with every `include` replaced by the lines that it names.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::conf::line::{Faults, Line};
use crate::conf::syntax;
use crate::model::Settings;
use crate::store::files;

/// These are for `redis_config`, the arguments and all that they include, together.
const MAX_FILES: usize = 256;
const MAX_DIRECTIVES: usize = 10_000;
const MAX_DEPTH: usize = 16;

#[derive(Default)]
struct Reader {
    lines: Vec<Line>,
    faults: Vec<String>,
    files: Vec<PathBuf>,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    bytes: u64,
    directives: usize,
    /// A limit or a loop has been reported, and nothing more is read.
    stopped: bool,
}

/// The lines of `redis_config`, then those of `arguments`.
pub fn read(settings: &Settings, arguments: &[Line]) -> Result<Vec<Line>, Faults> {
    let Reader { lines, faults, .. } = Reader::over(settings, arguments);
    if faults.is_empty() { Ok(lines) } else { Err(Faults(faults)) }
}

/// The files that `read` would open.
pub fn files(settings: &Settings) -> Vec<PathBuf> {
    Reader::over(settings, &[]).files
}

impl Reader {
    fn over(settings: &Settings, arguments: &[Line]) -> Self {
        let mut reader = Self::default();
        if let Some(path) = &settings.server.redis_config {
            reader.file(path, "redis_config");
        }
        for line in arguments {
            reader.line(line.clone(), Path::new(""));
        }
        reader
    }

    fn file(&mut self, path: &Path, named_by: &str) {
        if self.stops(self.files.len() >= MAX_FILES, named_by, format_args!("{MAX_FILES} files"))
            || self.stops(
                self.open.len() > MAX_DEPTH,
                named_by,
                format_args!("{MAX_DEPTH} nested includes"),
            )
        {
            return;
        }
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.open.contains(&real) {
            self.stopped = true;
            return self.faults.push(format!("{named_by}: {} includes itself", path.display()));
        }
        self.files.push(path.to_owned());
        let bytes = match files::read(path, syntax::MAX_FILE_BYTES) {
            Ok(bytes) => bytes,
            Err(error) => return self.faults.push(format!("{named_by}: cannot read {error}")),
        };
        self.bytes += bytes.len() as u64;
        if self.stops(self.bytes > syntax::MAX_FILE_BYTES, named_by, format_args!("1 MiB in all")) {
            return;
        }
        let origin = |number| format!("{}:{number}", path.display());
        match syntax::parse(&bytes) {
            Ok(directives) => {
                self.open.push(real);
                for (number, directive) in directives {
                    self.line(Line::new(origin(number), directive), path.parent().unwrap_or(path));
                }
                self.open.pop();
            }
            Err(bad) => {
                let faults = bad.iter().map(|(number, bad)| format!("{}: {bad}", origin(*number)));
                self.faults.extend(faults);
            }
        }
    }

    fn line(&mut self, line: Line, dir: &Path) {
        self.directives += 1;
        let too_many = self.directives > MAX_DIRECTIVES;
        if self.stops(too_many, &line.origin, format_args!("{MAX_DIRECTIVES} directives")) {
            return;
        }
        match (line.name(), line.directive.args.as_slice()) {
            ("include", [pattern]) => {
                for path in expand(&dir.join(OsStr::from_bytes(pattern))) {
                    self.file(&path, &line.origin);
                }
            }
            ("include", _) => self.faults.push(line.remark("takes one path")),
            _ => self.lines.push(line),
        }
    }

    /// Whether reading must stop, at this limit or an earlier one.
    fn stops(&mut self, is_over: bool, origin: &str, limit: fmt::Arguments) -> bool {
        if is_over && !self.stopped {
            self.faults.push(format!("{origin}: the config passes the limit of {limit}"));
            self.stopped = true;
        }
        self.stopped
    }
}

/// The files that `*` and `?` in the last part of `pattern` stand for, in order.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().as_bytes();
    let Some(dir) = pattern.parent().filter(|_| name.iter().any(|byte| b"*?".contains(byte)))
    else {
        return vec![pattern.to_owned()];
    };
    let entries = Path::new(".")
        .join(dir)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    // As in a shell, hidden files do not match: the kubelet keeps `..data` beside mounted files.
    let found =
        entries.filter(|file| !file.as_bytes().starts_with(b".") && fits(name, file.as_bytes()));
    let mut paths: Vec<PathBuf> = found.map(|file| dir.join(file)).collect();
    paths.sort();
    paths
}

fn fits(pattern: &[u8], name: &[u8]) -> bool {
    // `reached[n]` is whether the pattern so far can stand for the first n bytes of the name.
    let mut reached: Vec<bool> = (0..=name.len()).map(|length| length == 0).collect();
    for mark in pattern {
        if *mark == b'*' {
            let first = reached.iter().position(|is_reached| *is_reached).unwrap_or(reached.len());
            reached[first..].fill(true);
        } else {
            for (length, byte) in name.iter().enumerate().rev() {
                reached[length + 1] = reached[length] && (*mark == b'?' || mark == byte);
            }
            reached[0] = false;
        }
    }
    reached[name.len()]
}
