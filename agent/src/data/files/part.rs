//! Inspects one data file: an RDB, AOF commands, or an RDB preamble followed by commands.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::commands::{self, Ending, Used};
use super::rdb::{self, End};
use crate::model::data_files::{Layout, RdbFormat, Stored};
use crate::model::password::sha256_hex;
use crate::store::files::naming;

/// A file up to this size is always read whole, which takes a few milliseconds.
const SMALL_FILE: u64 = 1 << 20;
const SAMPLE: u64 = 4096;
const BUFFER: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Snapshot,
    /// A part of an AOF that is followed by another.
    ClosedAof,
    /// The server drops an unfinished command at the end of this one.
    LastAof,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The first bytes only.
    Head,
    /// Also the whole of a file that is small, or whose last bytes look wrong.
    Quick,
    Whole,
}

pub fn read(
    dir: &Path,
    name: &str,
    layout: &Layout,
    kind: Kind,
    depth: Depth,
) -> io::Result<Stored> {
    let path = dir.join(name);
    describe(&path, name, layout, kind, depth).map_err(naming(&path))
}

/// The length of a valid snapshot without trailing bytes, which an AOF load would read as commands.
pub fn content_length(file: &File) -> io::Result<u64> {
    let bytes = file.metadata()?.len();
    let tail = sample(file, bytes.saturating_sub(SAMPLE), bytes)?;
    let mark = rdb::transfer_mark(&tail);
    // The RDB end marker is a single byte, so trailing bytes can contain it by chance.
    let is_plain = bytes > SMALL_FILE && rdb::is_trailer(&tail[..tail.len() - mark]);
    let unmarked = bytes - mark as u64;
    let Some(head) = rdb::head(BufReader::new(file)).filter(|_| !is_plain) else {
        return Ok(unmarked);
    };
    let mut reader = BufReader::with_capacity(BUFFER, file);
    reader.rewind()?;
    Ok(if let End::At(end) = rdb::find_end(reader, head.format)? { end } else { unmarked })
}

fn describe(
    path: &Path,
    name: &str,
    layout: &Layout,
    kind: Kind,
    depth: Depth,
) -> io::Result<Stored> {
    let metadata = path.metadata()?;
    let mut stored = Stored {
        name: name.to_owned(),
        bytes: metadata.len(),
        has_keys: kind == Kind::Snapshot || metadata.len() > 0,
        as_of: metadata.mtime().try_into().unwrap_or(0),
        modified: metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default(),
        ..Stored::default()
    };
    if !metadata.is_file() {
        return Ok(Stored { damage: Some(format!("{name} is not a regular file")), ..stored });
    }
    let file = File::open(path)?;
    let head = rdb::head(BufReader::new(&file));
    let tail = sample(&file, stored.bytes.saturating_sub(SAMPLE), stored.bytes)?;
    if stored.bytes > 0 {
        let start = sample(&file, 0, stored.bytes.min(SAMPLE))?;
        stored.fingerprint = sha256_hex(&[&stored.bytes.to_le_bytes()[..], &start, &tail].concat());
        stored.fingerprint.truncate(16);
    }
    let mark = if kind == Kind::Snapshot { rdb::transfer_mark(&tail) } else { 0 };
    let ends_as_rdb = head.is_some() && rdb::is_trailer(&tail[..tail.len() - mark]);
    let ends_in_command = kind != Kind::Snapshot && tail.ends_with(b"\r\n");
    if let Some(head) = head {
        stored.format = Some(head.format);
        stored.written_by = head.written_by;
        stored.has_keys = head.has_keys || !ends_as_rdb || ends_in_command;
        if kind == Kind::Snapshot {
            stored.as_of = head.taken_at.unwrap_or(stored.as_of);
            stored.position = head.position;
        }
    }
    let looks_whole = stored.bytes > SMALL_FILE && (ends_as_rdb || ends_in_command);
    if depth == Depth::Whole || (depth == Depth::Quick && !looks_whole) {
        let (length, mut used) = (stored.bytes - mark as u64, Used::default());
        let damage = find_damage(&file, length, stored.format, layout, kind, &mut used)?;
        // With `rdbchecksum no`, the server loads any snapshot that has an end marker.
        let passes = !layout.checks_checksum && ends_as_rdb && !ends_in_command;
        stored.damage = damage.filter(|_| !passes).map(|what| format!("{name} {what}"));
        (stored.commands, stored.highest_database) = (used.names, used.highest_database);
        stored.has_keys |= stored.damage.is_some();
    }
    Ok(stored)
}

fn sample(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn find_damage(
    file: &File,
    length: u64,
    format: Option<RdbFormat>,
    layout: &Layout,
    kind: Kind,
    used: &mut Used,
) -> io::Result<Option<String>> {
    let mut reader = BufReader::with_capacity(BUFFER, file);
    reader.rewind()?;
    let commands_start = match format {
        None if kind == Kind::Snapshot => return Ok(Some("is not an RDB file".into())),
        None => 0,
        Some(format) => match rdb::find_end((&mut reader).take(length), format)? {
            End::Missing => return Ok(Some("is cut short or fails its checksum".into())),
            End::At(end) if kind != Kind::Snapshot => end,
            End::At(_) | End::Unchecked => return Ok(None),
        },
    };
    reader.seek(SeekFrom::Start(commands_start))?;
    let is_last = kind == Kind::LastAof;
    Ok(match commands::check(reader, used)? {
        Ending::BadAt(at) => {
            let at = commands_start + at;
            let is_dropped = is_last && length.saturating_sub(at) < layout.corrupt_tail_limit;
            (!is_dropped).then(|| format!("has a malformed command at byte {at}"))
        }
        Ending::Cut if !is_last => Some("is cut short".into()),
        Ending::Cut if !layout.loads_cut_aof => {
            Some("ends inside a command, which `aof-load-truncated no` forbids".into())
        }
        Ending::Cut | Ending::Whole => None,
    })
}
