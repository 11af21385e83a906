//! Reads the user's redis.conf, with every `include` replaced by the lines that it names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::conf::line::{Faults, Line};
use crate::conf::syntax;
use crate::model::wanted::Wanted;
use crate::store::files;

const MAX_FILES: usize = 256;

#[derive(Default)]
struct Reader {
    lines: Vec<Line>,
    faults: Vec<String>,
    files: Vec<PathBuf>,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    bytes: u64,
}

/// The lines of `redis_config`, then those of `arguments`.
pub fn read(wanted: &Wanted, arguments: &[Line]) -> Result<Vec<Line>, Faults> {
    let Reader { lines, faults, .. } = Reader::over(wanted, arguments);
    if faults.is_empty() { Ok(lines) } else { Err(Faults(faults)) }
}

/// The files that `read` would open.
pub fn files(wanted: &Wanted) -> Vec<PathBuf> {
    Reader::over(wanted, &[]).files
}

impl Reader {
    fn over(wanted: &Wanted, arguments: &[Line]) -> Self {
        let mut reader = Self::default();
        if let Some(path) = &wanted.server.redis_config {
            reader.file(path, "redis_config");
        }
        for line in arguments {
            reader.line(line.clone(), Path::new(""));
        }
        reader
    }

    fn file(&mut self, path: &Path, named_by: &str) {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.open.contains(&real) {
            return self.faults.push(format!("{named_by}: {} includes itself", path.display()));
        }
        if self.files.len() >= MAX_FILES || self.bytes > syntax::MAX_FILE_BYTES {
            let fault = format!("{named_by}: over the limit of {MAX_FILES} files or 1 MiB in all");
            return self.faults.push(fault);
        }
        self.files.push(path.to_owned());
        let bytes = match files::read(path, syntax::MAX_FILE_BYTES) {
            Ok(bytes) => bytes,
            Err(error) => return self.faults.push(format!("{named_by}: cannot read {error}")),
        };
        self.bytes += bytes.len() as u64;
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
}

/// The files that `*` and `?` in the last part of `pattern` stand for, in order.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().as_bytes();
    let Some(dir) = pattern.parent().filter(|_| name.iter().any(|byte| b"*?".contains(byte)))
    else {
        return vec![pattern.to_owned()];
    };
    let entries = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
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
        let step = |length: usize| match (mark, length.checked_sub(1)) {
            (b'*', _) => reached[..=length].contains(&true),
            (_, Some(last)) => reached[last] && (*mark == b'?' || *mark == name[last]),
            (_, None) => false,
        };
        reached = (0..=name.len()).map(step).collect();
    }
    reached[name.len()]
}
