//! Which server reads which RDB format. The same formats travel in a full sync.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Flavour, Release, ServerVersion};

/// The number in an RDB header. Redis and Valkey share those up to 11; Valkey's own start at 80.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct RdbFormat(pub u16);

const LAST_SHARED: u16 = 11;
const FIRST_VALKEY: u16 = 80;

/// Each format with the release that brought it, newest first.
const REDIS: &[(Release, u16)] = &[
    (Release(8, 8, 0), 14),
    (Release(8, 6, 0), 13),
    (Release(7, 4, 0), 12),
    (Release(7, 2, 0), 11),
    (Release(7, 0, 0), 10),
    (Release(0, 0, 0), 9),
];
const VALKEY: &[(Release, u16)] = &[(Release(9, 0, 0), FIRST_VALKEY), (Release(0, 0, 0), 11)];

impl RdbFormat {
    /// For a release newer than the table, this is a lower bound.
    pub fn written_by(server: ServerVersion) -> Self {
        let row = table(server).iter().find(|(first, _)| server.release >= *first);
        Self(row.map_or(0, |(_, format)| *format))
    }

    /// The oldest format in which `primary` can send a full sync. `field_ttls` says that some hash
    /// field in its data has a TTL.
    pub fn sent_by(primary: ServerVersion, field_ttls: bool) -> Self {
        // From 9.1, Valkey falls back to the last shared format, which cannot hold such a field.
        match primary.flavour == Flavour::Valkey && primary.release >= Release(9, 1, 0) {
            true if !field_ttls => Self(LAST_SHARED),
            _ => Self::written_by(primary),
        }
    }

    /// For a format newer than the table, the version of the file's `writer` decides.
    pub fn is_readable_by(self, server: ServerVersion, writer: Option<ServerVersion>) -> bool {
        if self.owner().is_some_and(|flavour| flavour != server.flavour) {
            return false;
        }
        let series = |Release(major, minor, _)| (major, minor);
        let beyond_table = table(server).first().is_some_and(|(_, newest)| self.0 > *newest);
        let written_by_no_newer = writer.is_some_and(|writer| {
            writer.flavour == server.flavour && series(writer.release) <= series(server.release)
        });
        self <= Self::written_by(server) || (beyond_table && written_by_no_newer)
    }

    /// The servers that read it, in words.
    pub fn readers(self) -> String {
        let first = |name: &str, table: &[(Release, u16)]| match table
            .iter()
            .rev()
            .find(|(_, format)| *format >= self.0)
        {
            Some((Release(0, ..), _)) => format!("any {name}"),
            Some((Release(major, minor, _), _)) => format!("{name} {major}.{minor} or later"),
            None => format!("the {name} release that wrote it"),
        };
        match self.owner() {
            Some(Flavour::Redis) => first("Redis", REDIS),
            Some(Flavour::Valkey) => first("Valkey", VALKEY),
            None => format!("{}, or Valkey", first("Redis", REDIS)),
        }
    }

    /// The only flavour that reads it, if just one does.
    fn owner(self) -> Option<Flavour> {
        match self.0 {
            ..=LAST_SHARED => None,
            FIRST_VALKEY.. => Some(Flavour::Valkey),
            _ => Some(Flavour::Redis),
        }
    }
}

/// Whether `replica` can load what `primary` sends in a full sync.
pub fn can_sync_from(replica: ServerVersion, primary: ServerVersion, field_ttls: bool) -> bool {
    RdbFormat::sent_by(primary, field_ttls).is_readable_by(replica, Some(primary))
}

fn table(server: ServerVersion) -> &'static [(Release, u16)] {
    match server.flavour {
        Flavour::Redis => REDIS,
        Flavour::Valkey => VALKEY,
    }
}

impl fmt::Display for RdbFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RDB format {}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> ServerVersion {
        text.parse().unwrap()
    }

    #[test]
    fn who_reads_what() {
        for (format, writer, server, expected) in [
            (9, "redis-6.2.6", "redis-8.8.0", true),
            (11, "redis-7.2.4", "redis-7.0.12", false),
            (11, "redis-7.2.4", "valkey-9.1.0", true),
            (11, "valkey-8.1.0", "redis-7.2.4", true),
            (12, "redis-7.4.7", "valkey-9.1.0", false),
            (12, "redis-8.2.0", "redis-7.4.7", true),
            (14, "redis-8.8.0", "redis-7.4.7", false),
            (80, "valkey-9.1.0", "valkey-8.1.0", false),
            (80, "valkey-9.1.0", "redis-8.8.0", false),
            (15, "redis-9.0.1", "redis-9.0.0", true),
            (15, "redis-9.0.0", "redis-8.8.0", false),
            (81, "valkey-10.0.0", "valkey-10.2.0", true),
        ] {
            let readable = RdbFormat(format).is_readable_by(version(server), Some(version(writer)));
            assert_eq!(readable, expected, "format {format} of {writer} on {server}");
        }
    }

    #[test]
    fn who_syncs_from_whom() {
        for (replica, primary, field_ttls, expected) in [
            ("redis-7.2.4", "valkey-8.1.0", false, true),
            ("redis-7.2.4", "valkey-9.0.3", false, false),
            ("valkey-8.0.1", "valkey-9.0.3", false, false),
            ("valkey-8.0.1", "valkey-9.1.0", false, true),
            ("valkey-8.0.1", "valkey-9.1.0", true, false),
            ("valkey-9.0.3", "valkey-9.1.0", true, true),
            ("redis-8.6.2", "redis-8.8.0", false, false),
        ] {
            let found = can_sync_from(version(replica), version(primary), field_ttls);
            assert_eq!(found, expected, "{replica} from {primary}, {field_ttls}");
        }
    }

    #[test]
    fn readers_are_named_by_their_first_release() {
        assert_eq!(RdbFormat(11).readers(), "Redis 7.2 or later, or Valkey");
        assert_eq!(RdbFormat(12).readers(), "Redis 7.4 or later");
        assert_eq!(RdbFormat(80).readers(), "Valkey 9.0 or later");
        assert_eq!(RdbFormat(20).readers(), "the Redis release that wrote it");
    }
}
