//! Which snapshots a member loads, which of their keys it keeps, and whether they fit.

use serde::{Deserialize, Serialize};

use crate::model::backup::StoreUrl;
use crate::model::cluster::SLOT_COUNT;
use crate::model::cluster::SlotSet;
use crate::model::data_files::{Layout, RdbFormat};
use crate::model::text::mebibytes;
use crate::model::{Cause, Problem, ServerVersion, Settings, Topology};

/// A snapshot of a backup, or a plain RDB file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub file: StoredFile,
    /// Absent unless it is of a cluster's shard.
    pub slots: Option<SlotSet>,
    pub format: RdbFormat,
    pub written_by: Option<ServerVersion>,
    pub rdb_bytes: u64,
    pub memory_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    pub url: StoreUrl,
    /// Absent for a file that has no manifest.
    pub sha256: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Share<'a> {
    pub snapshots: Vec<&'a Snapshot>,
    /// The keys of all other slots are dropped.
    pub keep: Option<SlotSet>,
}

/// What this member can hold.
pub struct Capacity<'a> {
    pub version: ServerVersion,
    pub layout: &'a Layout,
    pub maxmemory: Option<u64>,
    pub memory_limit: Option<u64>,
    pub free_bytes: Option<u64>,
}

/// The first member of each shard loads its data, and the others copy that member.
pub fn share<'a>(snapshots: &'a [Snapshot], settings: &Settings) -> Share<'a> {
    let mut firsts = settings.data_members();
    let mut seen = Vec::new();
    firsts.retain(|it| {
        !seen.contains(&it.shard) && {
            seen.push(it.shard.clone());
            true
        }
    });
    let Some(index) = firsts.iter().position(|member| settings.is_own(member)) else {
        return Share::default();
    };
    if settings.topology != Topology::Cluster {
        return Share { snapshots: snapshots.iter().collect(), keep: None };
    }
    if snapshots.len() == firsts.len() && snapshots.iter().all(|it| it.slots.is_some()) {
        return Share { snapshots: vec![&snapshots[index]], keep: None };
    }
    // These are the slots that this shard takes when the cluster forms, so none has to move then.
    let keep = SlotSet::even_share(index, firsts.len());
    let overlaps =
        |it: &&Snapshot| it.slots.as_ref().is_none_or(|it| !it.intersection(&keep).is_empty());
    Share { snapshots: snapshots.iter().filter(overlaps).collect(), keep: Some(keep) }
}

impl Share<'_> {
    /// Whether a scratch server must merge the snapshots, or drop keys from them.
    pub fn needs_server(&self) -> bool {
        self.snapshots.len() > 1 || self.keep.is_some()
    }

    /// Sizes are estimates: they take a snapshot's data to be spread evenly over its slots.
    pub fn check(&self, capacity: &Capacity) -> Result<(), Problem> {
        let (version, layout) = (capacity.version, capacity.layout);
        let is_too_new = |it: &&&Snapshot| !it.format.is_readable_by(version, it.written_by);
        if let Some(it) =
            self.snapshots.iter().find(is_too_new).filter(|_| !layout.tries_any_format)
        {
            return Err(Problem::new(
                Cause::BackupTooNew,
                format!("{} is {}, which {version} cannot read", it.file.url, it.format),
                format!("run {}, or restore an older backup", it.format.readers()),
            ));
        }
        let (memory, peak_memory) = self.size(|it| it.memory_bytes);
        let (file, peak_files) = self.size(|it| it.rdb_bytes);
        let copies = if layout.append_only || self.needs_server() { file } else { 0 };
        // A cache runs a little over its `maxmemory`, and must fit into its own size again.
        let maxmemory = capacity.maxmemory.map(|it| it.saturating_add(it / 10));
        for (needed, has, what, cure) in [
            (peak_memory, capacity.memory_limit, "the memory limit", "raise it"),
            (memory, maxmemory, "`maxmemory`", "raise it, or the memory limit that it follows"),
            (
                peak_files.saturating_add(copies),
                capacity.free_bytes,
                "the data volume",
                "enlarge it",
            ),
        ] {
            if let Some(has) = has.filter(|has| needed > *has) {
                let (needed, has) = (mebibytes(needed), mebibytes(has));
                let detail =
                    format!("the backup needs about {needed} here, and {what} allows {has}");
                return Err(Problem::new(Cause::BackupTooLarge, detail, cure));
            }
        }
        Ok(())
    }

    /// The size at the end, and the largest on the way, when each is loaded whole before it is cut.
    fn size(&self, of: fn(&Snapshot) -> u64) -> (u64, u64) {
        self.snapshots.iter().fold((0, 0), |(sum, peak): (u64, u64), snapshot| {
            let slots = snapshot.slots.clone().unwrap_or_else(SlotSet::all);
            let kept =
                self.keep.as_ref().map_or(slots.len(), |keep| slots.intersection(keep).len());
            let kept = of(snapshot) as f64 * kept as f64 / slots.len().clamp(1, SLOT_COUNT) as f64;
            (sum.saturating_add(kept as u64), peak.max(sum.saturating_add(of(snapshot))))
        })
    }
}

/// The hash slot of a key, which goes by the first `{tag}` in it.
pub fn slot_of(key: &[u8]) -> u16 {
    let after_brace = key.iter().position(|byte| *byte == b'{').map(|open| &key[open + 1..]);
    let tag = after_brace.and_then(|rest| Some(&rest[..rest.iter().position(|it| *it == b'}')?]));
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    (crc_fast::checksum(crc_fast::CrcAlgorithm::Crc16Xmodem, hashed) % SLOT_COUNT as u64) as u16
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Member;

    fn snapshots(shards: usize) -> Vec<Snapshot> {
        let snapshot = |index| Snapshot {
            file: StoredFile { url: format!("s3://b/{index}").parse().unwrap(), sha256: None },
            slots: Some(SlotSet::even_share(index, shards)),
            format: RdbFormat(12),
            written_by: None,
            rdb_bytes: 100,
            memory_bytes: 300,
        };
        (0..shards).map(snapshot).collect()
    }

    /// The member `own` of a cluster with two members in each shard.
    fn settings(shards: usize, own: usize) -> Settings {
        let mut settings = Settings::defaults(Topology::Cluster);
        let member = |at: usize| Member {
            shard: Some((at % shards).to_string()),
            endpoint: format!("m{at}:1").parse().unwrap(),
            http_port: 2,
        };
        (settings.group.peers, settings.group.me) =
            ((0..2 * shards).map(member).collect(), Some(member(own)));
        settings
    }

    #[test]
    fn every_slot_of_every_snapshot_is_kept_by_exactly_one_member() {
        for (from, to) in (1..6).flat_map(|from| (1..6).map(move |to| (from, to))) {
            let (snapshots, mut kept) = (snapshots(from), Vec::new());
            for own in 0..2 * to {
                let Share { snapshots, keep } = share(&snapshots, &settings(to, own));
                let keep = keep.unwrap_or_else(SlotSet::all);
                for slots in
                    snapshots.iter().map(|it| it.slots.as_ref().unwrap().intersection(&keep))
                {
                    kept.extend(slots.iter());
                }
            }
            kept.sort_unstable();
            assert!(kept == Vec::from_iter(SlotSet::all().iter()), "{from} into {to}");
        }
    }

    #[test]
    fn a_share_that_does_not_fit_or_is_too_new_is_refused() {
        let (snapshots, layout) = (snapshots(3), Layout::from_config(|_| None));
        let share = share(&snapshots, &settings(2, 0));
        for (version, maxmemory, limit, free, cause) in [
            ("redis-7.4.0", 410, 600, 350, None),
            ("redis-7.2.0", 410, 600, 350, Some(Cause::BackupTooNew)),
            ("redis-7.4.0", 400, 600, 350, Some(Cause::BackupTooLarge)),
            ("redis-7.4.0", 410, 599, 350, Some(Cause::BackupTooLarge)),
            ("redis-7.4.0", 410, 600, 340, Some(Cause::BackupTooLarge)),
        ] {
            let capacity = Capacity {
                version: version.parse().unwrap(),
                layout: &layout,
                maxmemory: Some(maxmemory),
                memory_limit: Some(limit),
                free_bytes: Some(free),
            };
            assert_eq!(
                share.check(&capacity).err().map(|it| it.cause),
                cause,
                "{maxmemory} {limit} {free}"
            );
        }
    }

    #[test]
    fn a_key_has_the_slot_that_the_server_gives_it() {
        for (key, slot) in
            [("123456789", 12739), ("x{123456789}{y}", 12739), ("", 0), ("foo", 12182)]
        {
            assert_eq!(slot_of(key.as_bytes()), slot, "{key}");
        }
        assert_ne!(slot_of(b"{}{foo}"), 12182);
    }
}
