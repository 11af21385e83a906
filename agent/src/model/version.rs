//! Which server this is, and the one table of what each can do.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::address::stored_as_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavour {
    Redis,
    Valkey,
}

/// Major, minor and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Release(pub u16, pub u16, pub u16);

/// Written as `redis-7.2.4` or `valkey-9.1.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct ServerVersion {
    pub flavour: Flavour,
    pub release: Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// `cluster-announce-hostname`, `cluster-preferred-endpoint-type` and `cluster-port`.
    ClusterHostnames,
    /// `bind-source-addr`; before it, a server dials from its first bound address.
    BindSourceAddress,
    /// A Sentinel starts although a name in its file does not resolve.
    SentinelToleratesUnresolved,
    /// A Sentinel looks a name up again when it reconnects.
    SentinelFollowsNames,
    /// `SENTINEL SET auth-pass` keeps the password out of the log.
    SentinelHidesPasswords,
    /// Several parameters in one `CONFIG SET`, all or nothing.
    MultiConfigSet,
    /// The AOF is a directory with a manifest.
    MultiPartAof,
    /// `SHUTDOWN NOW FORCE`, and a shutdown that waits for lagging replicas.
    ShutdownWaitsForReplicas,
    /// A primary demoted by `CLUSTER FAILOVER` lifts its write pause by itself.
    UnpausesAfterClusterFailover,
    /// A replica can retry a failover election at once, and does not count its old votes again.
    FreshElections,
    /// `CLUSTER MIGRATION IMPORT`, sent to the destination.
    AtomicImport,
    /// `CLUSTER MIGRATESLOTS`, sent to the source.
    AtomicExport,
    /// A server bug: a client that was blocked with half a command read gets no further replies.
    StallsPipelines,
    /// `tls-auto-reload-interval`.
    ReloadsCertificates,
    /// Transactions in the AOF are replayed whatever the default user may do.
    AofIgnoresAcl,
    /// `CLIENT UNPAUSE` leaves the pause of a failover alone.
    SeparatePauses,
    /// `DEBUG` needs `enable-debug-command`.
    HidesDebug,
}

impl Capability {
    /// The first Redis and the first Valkey release that have it.
    fn since(self) -> (Option<Release>, Option<Release>) {
        let from = |major, minor| Some(Release(major, minor, 0));
        match self {
            Self::ClusterHostnames
            | Self::BindSourceAddress
            | Self::SentinelToleratesUnresolved
            | Self::SentinelFollowsNames
            | Self::MultiConfigSet
            | Self::MultiPartAof
            | Self::SeparatePauses
            | Self::HidesDebug
            | Self::ShutdownWaitsForReplicas
            | Self::UnpausesAfterClusterFailover => (from(7, 0), from(7, 2)),
            Self::AtomicImport => (from(8, 4), None),
            Self::SentinelHidesPasswords => (Some(Release(6, 2, 8)), from(7, 2)),
            Self::FreshElections => (None, from(8, 1)),
            Self::AtomicExport | Self::StallsPipelines => (None, from(9, 0)),
            Self::AofIgnoresAcl => (Some(Release(8, 6, 2)), None),
            Self::ReloadsCertificates => (None, from(9, 1)),
        }
    }
}

impl ServerVersion {
    /// Reads the output of `--version`. Valkey says so also when it is run as `redis-server`.
    pub fn from_banner(banner: &str) -> Option<Self> {
        let (name, rest) = banner.lines().find_map(|line| line.split_once(" v="))?;
        let flavour = match name.trim() {
            "Redis server" => Flavour::Redis,
            // Valkey 7.2 prints no name.
            "Valkey server" | "Server" => Flavour::Valkey,
            _ => return None,
        };
        Some(Self { flavour, release: rest.split_whitespace().next()?.parse().ok()? })
    }

    /// The oldest supported release of this flavour.
    pub fn oldest(self) -> Self {
        let release = match self.flavour {
            Flavour::Redis => Release(6, 2, 0),
            Flavour::Valkey => Release(7, 2, 0),
        };
        Self { release, ..self }
    }

    /// Whether it is of a later major release than any known. It is treated as the newest known.
    pub fn is_newer_than_known(self) -> bool {
        match self.flavour {
            Flavour::Redis => self.release.0 > 8,
            Flavour::Valkey => self.release.0 > 9,
        }
    }

    pub fn has(self, capability: Capability) -> bool {
        let (redis, valkey) = capability.since();
        let first = match self.flavour {
            Flavour::Redis => redis,
            Flavour::Valkey => valkey,
        };
        first.is_some_and(|first| self.release >= first)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a server version; write it like redis-7.2.4 or valkey-9.1")]
pub struct BadVersion(pub String);

impl FromStr for Release {
    type Err = BadVersion;

    fn from_str(text: &str) -> Result<Self, BadVersion> {
        let numbers = text.split_once('-').map_or(text, |(numbers, _pre_release)| numbers);
        let parts: Result<Vec<u16>, _> = numbers.split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[major]) => Ok(Self(major, 0, 0)),
            Ok(&[major, minor]) => Ok(Self(major, minor, 0)),
            Ok(&[major, minor, patch]) => Ok(Self(major, minor, patch)),
            _ => Err(BadVersion(text.to_owned())),
        }
    }
}

impl FromStr for ServerVersion {
    type Err = BadVersion;

    fn from_str(text: &str) -> Result<Self, BadVersion> {
        let bad = || BadVersion(text.to_owned());
        let lower = text.trim().to_ascii_lowercase();
        let (flavour, release) = match lower.split_once('-') {
            Some(("redis", release)) => (Flavour::Redis, release),
            Some(("valkey", release)) => (Flavour::Valkey, release),
            _ => return Err(bad()),
        };
        Ok(Self { flavour, release: release.parse().map_err(|_| bad())? })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl fmt::Display for ServerVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.flavour {
            Flavour::Redis => write!(f, "redis-{}", self.release),
            Flavour::Valkey => write!(f, "valkey-{}", self.release),
        }
    }
}

stored_as_text!(ServerVersion);
