//! Whether the AOF must be rewritten after a failed write.
//!
//! A multi-part AOF is not opened in append mode. After the server truncates a partial write, it
//! goes on writing at the old position. The zeros in between make the file unloadable.

use serde::{Deserialize, Serialize};

use crate::model::{Capability, Info};

/// What is known about one run of the server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    run_id: String,
    /// The count of MISCONF errors. It reveals failures between polls or before the agent started.
    refused_writes: u64,
    aof: Aof,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Aof {
    #[default]
    Sound,
    Failing,
    /// Writes work again, and this many rewrites had begun by then.
    Suspect(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// A rewrite is needed, and will write at most about this many bytes.
    Rewrite(u64),
    AwaitRewrite,
}

/// The AOF's size according to the server, and the number of rewrites so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub bytes: u64,
    rewrites: u64,
}

impl Count {
    /// `None` during a rewrite, and before the first: only a rewrite's file can get a gap.
    pub fn of(info: &Info) -> Option<Self> {
        let is_idle =
            ["aof_rewrite_in_progress", "aof_rewrite_scheduled"].map(|it| info.is(it, "0"));
        info.number::<u64>("aof_last_rewrite_time_sec").filter(|_| is_idle == [true; 2])?;
        Some(Self {
            bytes: info.number("aof_current_size")?,
            rewrites: info.number("aof_rewrites")?,
        })
    }

    /// The server's count leaves out a gap's zeros. `on_disk` was read between `self` and `after`.
    pub fn shows_a_gap(self, on_disk: u64, after: Self) -> bool {
        self.rewrites == after.rewrites && on_disk > after.bytes
    }
}

impl Watch {
    /// Records a gap from a failure that was too short to show in INFO or to refuse a write.
    pub fn note_gap(&mut self) {
        self.aof = Aof::Failing;
    }

    pub fn is_sound(&self) -> bool {
        self.aof == Aof::Sound
    }

    pub fn see(&mut self, info: &Info) -> Need {
        if self.run_id != info.run_id() {
            *self = Self { run_id: info.run_id().to_owned(), ..Self::default() };
        }
        let before = std::mem::replace(&mut self.refused_writes, info.errors("MISCONF"));
        let exposed = info.is("aof_enabled", "1") && info.has(Capability::MultiPartAof);
        let (begun, rewriting) =
            (info.count("aof_rewrites"), info.is("aof_rewrite_in_progress", "1"));
        let has_succeeded = !rewriting && info.is("aof_last_bgrewrite_status", "ok");
        // A failed snapshot also makes the server refuse writes.
        let cannot_write = info.is("aof_last_write_status", "err")
            || self.refused_writes > before && info.is("rdb_last_bgsave_status", "err");
        self.aof = match self.aof {
            _ if !exposed => Aof::Sound,
            _ if cannot_write => Aof::Failing,
            aof if aof == Aof::Failing || self.refused_writes > before => Aof::Suspect(begun),
            Aof::Suspect(then) if begun != then && has_succeeded => Aof::Sound,
            aof => aof,
        };
        match self.aof {
            Aof::Sound | Aof::Failing => Need::Nothing,
            _ if rewriting || info.is("aof_rewrite_scheduled", "1") => Need::AwaitRewrite,
            _ => Need::Rewrite(info.count("aof_current_size").min(info.count("used_memory"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Need::{AwaitRewrite, Nothing, Rewrite};
    use super::*;

    /// Each step lists the INFO fields that differ from those of a healthy server.
    #[track_caller]
    fn check(looks: &[(&str, Need)]) {
        let usual = "redis_version:7.2.4 run_id:a aof_enabled:1 aof_rewrites:1 used_memory:900 \
                     aof_current_size:500 aof_last_bgrewrite_status:ok";
        let mut watch = Watch::default();
        for (fields, need) in looks {
            let pairs =
                usual.split(' ').chain(fields.split(' ')).filter_map(|it| it.split_once(':'));
            let fields: std::collections::BTreeMap<_, _> = pairs.collect();
            let lines: Vec<_> =
                fields.iter().map(|(name, value)| format!("{name}:{value}")).collect();
            assert_eq!(watch.see(&Info::parse(lines.join("\r\n"))), *need, "{fields:?}");
        }
    }

    const FULL: &str = "aof_last_write_status:err";

    #[test]
    fn only_a_rewrite_that_began_after_the_failure_and_succeeded_ends_the_need() {
        check(&[
            ("", Nothing),
            (FULL, Nothing),
            ("aof_rewrites:2 aof_rewrite_in_progress:1", AwaitRewrite),
            ("aof_rewrites:2", Rewrite(500)),
            ("aof_rewrites:3 aof_last_bgrewrite_status:err", Rewrite(500)),
            ("aof_rewrites:4", Nothing),
        ]);
    }

    #[test]
    fn refused_writes_show_a_failure_that_was_missed() {
        check(&[
            ("errorstat_MISCONF:count=3", Rewrite(500)),
            ("errorstat_MISCONF:count=3 aof_rewrites:2", Nothing),
            ("errorstat_MISCONF:count=9 aof_rewrites:2 rdb_last_bgsave_status:err", Nothing),
            ("errorstat_MISCONF:count=9 aof_rewrites:2", Rewrite(500)),
        ]);
    }

    #[test]
    fn more_on_disk_than_was_ever_counted_is_a_gap() {
        let count = |bytes, rewrites| Count { bytes, rewrites };
        assert!(count(100, 1).shows_a_gap(151, count(150, 1)));
        assert!(!count(100, 1).shows_a_gap(150, count(150, 1)));
        assert!(!count(100, 1).shows_a_gap(100, count(20, 2)));
    }

    #[test]
    fn another_run_an_older_format_or_no_aof_needs_nothing() {
        for after in ["run_id:b", "redis_version:6.2.6", "aof_enabled:0"] {
            check(&[(FULL, Nothing), (after, Nothing)]);
        }
    }
}
