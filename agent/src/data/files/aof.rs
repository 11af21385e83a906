//! Finds an AOF: one file, or a directory with a manifest, under either letter case.

use std::io;
use std::path::Path;

use super::part::{self, Depth, Kind};
use super::{is_absent, names_in};
use crate::conf::syntax;
use crate::model::data_files::{Aof, Layout, Stored};
use crate::store::files;

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 255;

/// If there are several AOFs, returns the one that was written last.
pub fn find(dir: &Path, layout: &Layout, depth: Depth) -> io::Result<Option<Aof>> {
    let is_ours = |name: &str| name.eq_ignore_ascii_case(&layout.aof_name);
    let in_dir = names_in(&dir.join(&layout.aof_dir))?;
    let manifests = in_dir.iter().filter_map(|name| name.strip_suffix(".manifest"));
    let mut found = Vec::new();
    for name in manifests.filter(|name| is_ours(name)) {
        let stored = read_manifest(dir, layout, name, depth)?;
        found.push(Aof { stored, file_name: name.to_owned(), in_parts: true });
    }
    for name in names_in(dir)?.into_iter().filter(|name| is_ours(name)) {
        let stored = part::read(dir, &name, layout, Kind::LastAof, depth)?;
        found.push(Aof { stored, file_name: name, in_parts: false });
    }
    if found.is_empty() {
        return orphans(dir, layout, &in_dir);
    }
    let rank = |aof: &Aof| (aof.stored.as_of, aof.in_parts, aof.file_name == layout.aof_name);
    Ok(found.into_iter().max_by_key(rank))
}

fn read_manifest(dir: &Path, layout: &Layout, name: &str, depth: Depth) -> io::Result<Stored> {
    let aof_dir = &layout.aof_dir;
    let mut whole = Stored { name: format!("{aof_dir}/{name}.manifest"), ..Stored::default() };
    let text = files::read(&dir.join(&whole.name), MAX_MANIFEST_BYTES)?;
    let Some(parts) = listed_parts(&text).filter(|parts| !parts.is_empty()) else {
        let damage = Some(format!("{} is not a valid manifest", whole.name));
        return Ok(Stored { damage, has_keys: true, as_of: u64::MAX, ..whole });
    };
    for (index, listed) in parts.iter().enumerate() {
        let kind = if index + 1 == parts.len() { Kind::LastAof } else { Kind::ClosedAof };
        let path = format!("{aof_dir}/{listed}");
        // A server that upgrades a single file writes the manifest first and moves the file next.
        let unmoved = listed == name && !dir.join(&path).exists();
        let part = match part::read(dir, if unmoved { listed } else { &path }, layout, kind, depth)
        {
            Err(error) if is_absent(&error) => {
                let damage = Some(format!("{path} is listed in the manifest and missing"));
                Stored { damage, has_keys: true, as_of: u64::MAX, ..Stored::default() }
            }
            part => part?,
        };
        whole.bytes += part.bytes;
        whole.fingerprint += &part.fingerprint;
        whole.format = whole.format.or(part.format);
        whole.written_by = whole.written_by.or(part.written_by);
        whole.has_keys |= part.has_keys;
        whole.as_of = whole.as_of.max(part.as_of);
        whole.modified = whole.modified.max(part.modified);
        whole.commands.extend(part.commands);
        whole.highest_database = whole.highest_database.max(part.highest_database);
        whole.damage = whole.damage.or(part.damage);
    }
    Ok(whole)
}

/// The base, then the increments. History files are never loaded.
fn listed_parts(manifest: &[u8]) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    let lines = manifest.split(|byte| *byte == b'\n');
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with(b"#")) {
        let words = syntax::split(line.trim_ascii()).ok()?;
        let value = |key: &[u8]| {
            words.chunks_exact(2).find(|pair| pair[0].eq_ignore_ascii_case(key)).map(|p| &p[1])
        };
        let name =
            String::from_utf8(value(b"file")?.clone()).ok().filter(|name| is_file_name(name))?;
        match value(b"type")?.as_slice() {
            b"b" => parts.insert(0, name),
            b"i" => parts.push(name),
            b"h" => {}
            _ => return None,
        }
    }
    Some(parts)
}

fn is_file_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && !name.contains(['/', '\0'])
}

/// Finds AOF parts with no manifest. The server would start empty and overwrite them.
fn orphans(dir: &Path, layout: &Layout, in_dir: &[String]) -> io::Result<Option<Aof>> {
    let prefix = layout.aof_name.to_ascii_lowercase();
    for name in in_dir.iter().filter(|name| name.to_ascii_lowercase().starts_with(&prefix)) {
        let path = format!("{}/{name}", layout.aof_dir);
        let part = part::read(dir, &path, layout, Kind::LastAof, Depth::Head)?;
        if part.has_keys {
            let stored = Stored { damage: Some(format!("{path} has no manifest")), ..part };
            return Ok(Some(Aof { stored, file_name: layout.aof_name.clone(), in_parts: true }));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_that_lists_what_no_file_can_be_called_is_invalid() {
        let parts = |name: &str| listed_parts(format!("file {name} seq 1 type i\n").as_bytes());
        assert_eq!(parts("\"a b\""), Some(vec!["a b".into()]));
        for name in ["../a", "\"a\\x00\"", &"a".repeat(256)] {
            assert_eq!(parts(name), None, "{name}");
        }
    }
}
