//! Finds, finishes, reads back and deletes whole backups. These functions block.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::meter::Meter;
use super::plan::layout::{self, MANIFEST};
use super::plan::shares::{Snapshot, StoredFile};
use super::storage::{Store, damaged};
use super::users::MAX_USERS_BYTES;
use crate::data::files::rdb::{self, Checked, End};
use crate::data::unusable;
use crate::model::backup::{BackupSettings, Manifest, Object, StoreUrl};
use crate::model::cluster::SlotSet;
use crate::model::{Cause, Problem};
use crate::store::clock;
use crate::store::files::naming;

const BUFFER: usize = 256 << 10;

/// What `restore_url` stands for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Found {
    /// One backup, or the RDB files.
    pub chosen: Vec<StoreUrl>,
    pub snapshots: Vec<Snapshot>,
    pub users: Option<StoredFile>,
}

/// Writes the users and then the manifest, and applies the retention. Returns the manifest that the
/// backup has now, and why old backups could not be deleted.
pub fn commit(
    store: &Store,
    settings: &BackupSettings,
    backup: &StoreUrl,
    mut manifest: Manifest,
    (users_name, users): (&str, &str),
) -> Result<(Manifest, Option<Problem>)> {
    if !users.is_empty() {
        let url = backup.join(users_name);
        manifest.users =
            Some(store.upload(&url, &mut users.as_bytes(), 0, &settings.recipients)?);
    }
    for object in manifest.objects() {
        if store.size(&backup.join(&object.name))? != Some(object.bytes) {
            let detail = format!("this member does not find {} in {backup}", object.name);
            let cure = "give every member the same `backup_url`; a directory must be a volume that all share";
            return Err(Problem::new(Cause::StoreFailed, detail, cure).into());
        }
    }
    // A member that is cut off from this one may have taken the same scheduled backup.
    if store.size(&backup.join(MANIFEST))?.is_some() {
        return Ok((store.manifest(backup)?, None));
    }
    manifest.finished_at = clock::now();
    store.write_manifest(backup, &manifest)?;
    let pruned = store.list(&backup.parent()).and_then(|objects| {
        let expired = layout::expired(&objects, backup, settings.keep, clock::now());
        expired.iter().try_for_each(|object| store.delete(object))
    });
    Ok((manifest, pruned.err()))
}

pub fn find(
    open: impl Fn(&StoreUrl) -> Result<Store>,
    urls: &[StoreUrl],
    identity_file: Option<&Path>,
) -> Result<Found> {
    let mut found = Found { chosen: urls.to_vec(), ..Found::default() };
    for url in urls {
        let store = open(url)?;
        let size = if url.path.is_empty() { None } else { store.size(url)? };
        match size {
            Some(bytes) if url.name() != MANIFEST => {
                found.snapshots.push(plain(&store, url, bytes, identity_file)?)
            }
            _ if urls.len() > 1 => {
                let cure = "a list in `restore_url` must name RDB files, one for each shard";
                return Err(Problem::new(
                    Cause::BackupMissing,
                    format!("{url} is not an RDB file"),
                    cure,
                )
                .into());
            }
            Some(_) => return Ok(contents(&store, url.parent())?),
            None => return Ok(contents(&store, layout::newest(url, &store.list(url)?)?)?),
        }
    }
    Ok(found)
}

fn plain(
    store: &Store,
    url: &StoreUrl,
    bytes: u64,
    identity_file: Option<&Path>,
) -> Result<Snapshot, Problem> {
    let file = StoredFile { url: url.clone(), sha256: None };
    let head = store.download(&file, identity_file, |rdb| {
        rdb::head(rdb).context("it does not begin as an RDB file")
    })?;
    let (format, written_by, memory_bytes) =
        (head.format, head.written_by, head.used_memory.unwrap_or(0));
    Ok(Snapshot { file, slots: None, format, written_by, rdb_bytes: bytes, memory_bytes })
}

pub fn contents(store: &Store, backup: StoreUrl) -> Result<Found, Problem> {
    let manifest = store.manifest(&backup)?;
    let slots: Vec<_> = manifest.snapshots.iter().filter_map(|it| it.slots.as_ref()).collect();
    if !slots.is_empty()
        && SlotSet::from_ranges(slots.iter().flat_map(|it| it.ranges())) != SlotSet::all()
    {
        return Err(damaged(&backup, "its snapshots do not cover every slot"));
    }
    let file = |object: &Object| StoredFile {
        url: backup.join(&object.name),
        sha256: Some(object.sha256.clone()),
    };
    let snapshots = manifest.snapshots.iter().map(|it| Snapshot {
        file: file(&it.object),
        slots: it.slots.clone(),
        format: it.rdb_format,
        written_by: it.server,
        rdb_bytes: it.rdb_bytes,
        memory_bytes: it.memory_bytes,
    });
    Ok(Found {
        snapshots: snapshots.collect(),
        users: manifest.users.as_ref().map(file),
        chosen: vec![backup],
    })
}

/// Puts the checked RDB at `path`.
pub fn fetch(
    store: &Store,
    snapshot: &Snapshot,
    identity_file: Option<&Path>,
    path: &Path,
    meter: &Meter,
) -> Result<()> {
    let unwritable = |error| unusable(naming(path)(error));
    let mut file = File::create(path).map_err(unwritable)?;
    let is_whole = store.download(&snapshot.file, identity_file, |rdb| {
        let (mut rdb, mut buffer) =
            (Checked::new(meter.watch(rdb, snapshot.rdb_bytes)), vec![0; BUFFER]);
        loop {
            match rdb.read(&mut buffer) {
                Ok(0) => return Ok(true),
                Ok(length) => {
                    io::Write::write_all(&mut file, &buffer[..length]).map_err(unwritable)?
                }
                Err(_) if snapshot.file.sha256.is_none() && rdb.has_ended() => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
    })?;
    // `redis-cli --rdb -` leaves a mark after the checksum, which only the slower check allows.
    if !is_whole
        && rdb::find_end(BufReader::with_capacity(BUFFER, File::open(path)?), snapshot.format)?
            == End::Missing
    {
        return Err(damaged(&snapshot.file.url, "it is cut short or fails its checksum").into());
    }
    Ok(file.sync_all().map_err(unwritable)?)
}

pub fn users(
    store: &Store,
    file: &StoredFile,
    identity_file: Option<&Path>,
) -> Result<String, Problem> {
    store.download(file, identity_file, |users| {
        let text = io::read_to_string(users.take(MAX_USERS_BYTES))?;
        ensure!((text.len() as u64) < MAX_USERS_BYTES, "it is larger than any list of users");
        Ok(text)
    })
}

/// Reads a whole backup back. Returns false if it is encrypted and only its digests were checked.
pub fn verify(
    store: &Store,
    backup: &Found,
    identity_file: Option<&Path>,
    meter: &Meter,
) -> Result<bool, Problem> {
    let files = || backup.snapshots.iter().map(|it| &it.file).chain(&backup.users);
    if identity_file.is_none() && files().any(|file| file.url.name().ends_with(layout::ENCRYPTED)) {
        return files().try_for_each(|file| store.check_digest(file)).map(|()| false);
    }
    let total = backup.snapshots.iter().map(|it| it.rdb_bytes).fold(0, u64::saturating_add);
    for snapshot in &backup.snapshots {
        store.download(&snapshot.file, identity_file, |rdb| {
            let mut rdb = BufReader::with_capacity(BUFFER, Checked::new(meter.watch(rdb, total)));
            Ok(io::copy(&mut rdb, &mut io::sink())?)
        })?;
    }
    backup.users.iter().try_for_each(|file| users(store, file, identity_file).map(drop))?;
    Ok(true)
}
