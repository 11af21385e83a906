//! Which of a volume's files holds the data, and what makes the server load that one.
//!
//! The server loads only the kind of file that `appendonly` selects, even if the other is newer.

use crate::model::data_files::{
    DataFiles, DataState, Layout, Position, RdbFormat, Source, Stored, Volume, can_sync_from,
};
use crate::model::{Capability, Cause, Info, Permit, Problem, ServerVersion, Topology, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preparation {
    None,
    StartAofFromSnapshot,
    /// Start with the AOF on, and turn it off once it has loaded.
    LoadAofOnce,
    SetAofAside,
}

pub fn source(volume: &Volume, layout: &Layout, persisted: &DataState) -> Source {
    let (rdb, aof) = match (&volume.rdb, &volume.aof) {
        (None, None) => return Source::Nothing,
        (Some(_), None) => return Source::Rdb,
        (None, Some(_)) => return Source::Aof,
        (Some(rdb), Some(aof)) => (rdb, &aof.stored),
    };
    let snapshot_is_later = rdb.as_of > aof.as_of;
    let snapshot_wins = if aof.damage.is_some() && rdb.damage.is_none() && holds_all_of(rdb, aof) {
        true
    } else if !aof.has_keys && rdb.has_keys {
        // Only an AOF that was in use after the snapshot proves that the keys were deleted.
        !persisted.aof_current || rdb.as_of >= aof.as_of
    } else if layout.append_only {
        // A clean stop leaves a later snapshot of the same data, which is not worth a copy.
        snapshot_is_later && !persisted.aof_current && rdb.has_keys && rdb.damage.is_none()
    } else {
        // An AOF that was in use holds everything that the damaged snapshot held.
        snapshot_is_later && !(rdb.damage.is_some() && persisted.aof_current)
    };
    if snapshot_wins { Source::Rdb } else { Source::Aof }
}

/// Whether the snapshot was taken after the AOF's last write, as by a clean shutdown, or the AOF
/// was started from it and holds nothing more.
fn holds_all_of(rdb: &Stored, aof: &Stored) -> bool {
    let is_later = rdb.as_of >= aof.as_of && rdb.modified >= aof.modified;
    (is_later && rdb.has_keys) || (rdb.bytes > 0 && rdb.fingerprint == aof.fingerprint)
}

pub fn preparation(source: Source, volume: &Volume, layout: &Layout) -> Preparation {
    match (source, layout.append_only) {
        (Source::Rdb, true) => Preparation::StartAofFromSnapshot,
        (Source::Rdb, false) if volume.aof.is_some() => Preparation::SetAofAside,
        (Source::Aof, false) => Preparation::LoadAofOnce,
        _ => Preparation::None,
    }
}

pub fn describe(
    volume: &Volume,
    layout: &Layout,
    persisted: &DataState,
    server: ServerVersion,
) -> DataFiles {
    let source = source(volume, layout, persisted);
    let (stored, in_parts) = match (source, &volume.rdb, &volume.aof) {
        (Source::Rdb, Some(rdb), _) => (rdb, false),
        (Source::Aof, _, Some(aof)) => (&aof.stored, aof.in_parts),
        _ => return DataFiles::default(),
    };
    let position = volume.rdb.as_ref().filter(|rdb| rdb.damage.is_none()).and_then(|rdb| {
        // Times are in whole seconds, and the first keys can arrive in the same second as a sync.
        let exact = rdb.as_of > stored.as_of
            || (rdb.as_of == stored.as_of && rdb.has_keys == stored.has_keys);
        Some(Position { exact, ..rdb.position.clone()? })
    });
    let damage = too_new(stored, in_parts, layout, server).or_else(|| corrupt(stored, source));
    DataFiles {
        source,
        format: stored.format,
        has_keys: stored.has_keys,
        position: position.filter(|_| damage.is_none()),
        fingerprint: stored.fingerprint.clone(),
        written_at: stored.as_of,
        damage,
        cloned: false,
    }
}

/// Checks the RDB version first, as a replica flushes its data before it finds a sync unreadable.
pub fn sync_obstacle(replica: ServerVersion, primary: &Info) -> Option<Problem> {
    let (field_ttls, primary) = (primary.has_field_ttls(), primary.version()?);
    (!can_sync_from(replica, primary, field_ttls)).then(|| {
        let format = RdbFormat::sent_by(primary, field_ttls);
        Problem::new(
            Cause::PrimaryTooNew,
            format!("the primary runs {primary} and sends {format}, which {replica} cannot read"),
            format!("run {} in this pod, or switch over to an older member", format.readers()),
        )
    })
}

fn too_new(
    stored: &Stored,
    in_parts: bool,
    layout: &Layout,
    server: ServerVersion,
) -> Option<Problem> {
    let unreadable = |format: &RdbFormat| {
        !layout.tries_any_format && !format.is_readable_by(server, stored.written_by)
    };
    let (what, readers) = match stored.format.filter(unreadable) {
        Some(format) => (format.to_string(), format.readers()),
        None if in_parts && !server.has(Capability::MultiPartAof) => {
            ("an AOF in several parts".into(), "Redis 7.0 or later, or Valkey".into())
        }
        None => return None,
    };
    let writer = stored.written_by.map(|writer| format!(" from {writer}")).unwrap_or_default();
    Some(Problem::new(
        Cause::DataTooNew,
        format!("{} is {what}{writer}, which {server} cannot read", stored.name),
        format!("run {readers}, or restore a backup that {server} can read; no file was changed"),
    ))
}

fn corrupt(stored: &Stored, source: Source) -> Option<Problem> {
    let repair = match source {
        Source::Aof => "copy the AOF and repair it with `redis-check-aof --fix`, restore a backup",
        _ => "restore a backup",
    };
    Some(Problem::new(
        Cause::DataCorrupt,
        stored.damage.clone()?,
        format!("{repair}, or start empty with `redis-agent promote --accept-data-loss`"),
    ))
}

/// `None` if unloadable files may be set aside. The flag in `primary` says whether the start gate
/// chose it, because an empty primary in a shard may just be a new node.
///
/// Invariant: they are set aside only if a primary can replace them, or a person has allowed it.
pub fn damage_verdict(
    damage: &Problem,
    has_keys: bool,
    primary: Option<(&Info, bool)>,
    permit: Option<Permit>,
    topology: Topology,
) -> Option<Verdict> {
    let can_resync = damage.cause != Cause::DataNeedsConfig
        && primary.is_some_and(|(info, is_chosen)| is_chosen || info.keys() > 0 || !has_keys);
    let no_wait_helps = damage.cause == Cause::DataTooNew && topology == Topology::Standalone;
    let verdict = if no_wait_helps { Verdict::Refuse } else { Verdict::Wait };
    (!can_resync && !permit.is_some_and(|it| it.accept_data_loss)).then(|| verdict(damage.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::data_files::Aof;

    const KEYS: bool = true;
    const EMPTY: bool = false;

    fn volume(rdb: Option<(u64, bool)>, aof: Option<(u64, bool)>) -> Volume {
        let stored = |(as_of, has_keys)| Stored { as_of, has_keys, ..Stored::default() };
        Volume {
            rdb: rdb.map(stored),
            aof: aof.map(|aof| Aof { stored: stored(aof), ..Aof::default() }),
        }
    }

    fn layout(append_only: bool) -> Layout {
        Layout { append_only, ..Layout::from_config(|_| None) }
    }

    #[test]
    fn the_newer_file_is_loaded_whatever_the_config_names() {
        use Preparation::{LoadAofOnce, SetAofAside, StartAofFromSnapshot};
        for (case, rdb, aof, append_only, aof_current, expected) in [
            ("new volume", None, None, true, false, Preparation::None),
            ("restored backup", Some((1, KEYS)), None, true, true, StartAofFromSnapshot),
            ("clean stop", Some((9, KEYS)), Some((5, KEYS)), true, true, Preparation::None),
            ("crash", Some((1, KEYS)), Some((5, KEYS)), true, false, Preparation::None),
            ("stale AOF", Some((9, KEYS)), Some((5, KEYS)), true, false, StartAofFromSnapshot),
            ("hidden", Some((1, KEYS)), Some((5, EMPTY)), true, false, StartAofFromSnapshot),
            ("first sync", Some((9, KEYS)), Some((5, EMPTY)), true, true, StartAofFromSnapshot),
            ("all deleted", Some((1, KEYS)), Some((5, EMPTY)), true, true, Preparation::None),
            ("empty save", Some((9, EMPTY)), Some((5, KEYS)), true, false, Preparation::None),
            ("off, AOF only", None, Some((5, KEYS)), false, true, LoadAofOnce),
            ("off, same second", Some((5, KEYS)), Some((5, KEYS)), false, true, LoadAofOnce),
            ("off, saved since", Some((9, KEYS)), Some((5, KEYS)), false, true, SetAofAside),
        ] {
            let (volume, layout) = (volume(rdb, aof), layout(append_only));
            let source = source(&volume, &layout, &DataState { aof_current, ..Default::default() });
            assert_eq!(preparation(source, &volume, &layout), expected, "{case}");
        }
    }

    #[test]
    fn a_damaged_file_gives_way_only_to_one_that_holds_as_much() {
        for (case, rdb, aof, damaged, aof_current, expected) in [
            ("clean stop", (9, KEYS), 5, Source::Aof, true, Source::Rdb),
            ("crash", (4, KEYS), 5, Source::Aof, true, Source::Aof),
            ("empty save", (9, EMPTY), 5, Source::Aof, true, Source::Aof),
            ("AOF in use", (9, KEYS), 5, Source::Rdb, true, Source::Aof),
            ("AOF long off", (9, KEYS), 5, Source::Rdb, false, Source::Rdb),
        ] {
            let mut volume = volume(Some(rdb), Some((aof, KEYS)));
            let stored = match damaged {
                Source::Aof => &mut volume.aof.as_mut().unwrap().stored,
                _ => volume.rdb.as_mut().unwrap(),
            };
            stored.damage = Some("is cut short".into());
            let persisted = DataState { aof_current, ..DataState::default() };
            let layout = layout(damaged == Source::Aof);
            assert_eq!(source(&volume, &layout, &persisted), expected, "{case}");
        }
    }

    #[test]
    fn a_snapshot_behind_the_aof_gives_only_a_lower_bound() {
        for (snapshot, exact) in
            [((4, KEYS), false), ((5, EMPTY), false), ((5, KEYS), true), ((6, KEYS), true)]
        {
            let mut volume = volume(Some(snapshot), Some((5, KEYS)));
            volume.rdb.as_mut().unwrap().position = Some(Position::default());
            let persisted = DataState { aof_current: true, ..DataState::default() };
            let data = describe(&volume, &layout(true), &persisted, "redis-7.2".parse().unwrap());
            assert_eq!((data.source, data.position.unwrap().exact), (Source::Aof, exact));
        }
    }
}
