//! What a volume holds before the server starts.

mod format;
mod layout;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::format::{RdbFormat, can_sync_from};
pub use self::layout::Layout;
use super::problem::Problem;
use super::settings::Group;
use super::state::UnknownFields;
use super::time::Timestamp;
use super::version::ServerVersion;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct DataFiles {
    /// What the server will load. The other fields describe that.
    pub source: Source,
    pub format: Option<RdbFormat>,
    /// False only if the files certainly hold no keys. Damaged files may hold keys.
    pub has_keys: bool,
    pub position: Option<Position>,
    /// A hash of the file's size, start and end. Equal for copies, and empty if there is no file.
    pub fingerprint: String,
    /// The second of its last write, by that pod's clock. Zero if unknown.
    pub written_at: u64,
    /// Why this server cannot load it. Such a member must not start as a primary.
    pub damage: Option<Problem>,
    /// The volume was last used by another installation, whose addresses must not be contacted.
    pub cloned: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Rdb,
    Aof,
    #[default]
    #[serde(other)]
    Nothing,
}

/// A replication ID and offset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Position {
    pub replication_id: String,
    pub offset: u64,
    /// False when an AOF holds later writes, so that `offset` is only a lower bound.
    pub exact: bool,
}

/// An RDB file, or an AOF in either layout, as its first and last bytes describe it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    /// Relative to `data_dir`. For an AOF in several parts, the manifest.
    pub name: String,
    pub bytes: u64,
    pub fingerprint: String,
    /// An AOF of commands alone has none.
    pub format: Option<RdbFormat>,
    pub written_by: Option<ServerVersion>,
    pub has_keys: bool,
    pub position: Option<Position>,
    /// It holds the writes up to this second.
    pub as_of: u64,
    /// When a file last changed, since 1970.
    pub modified: Duration,
    pub damage: Option<String>,
    /// The names of an AOF's commands, in lower case. Known only if it was read through.
    pub commands: BTreeSet<String>,
    /// The highest database number that those commands `SELECT`.
    pub highest_database: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    pub rdb: Option<Stored>,
    pub aof: Option<Aof>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aof {
    pub stored: Stored,
    /// The `appendfilename` that finds it, which may differ from the config's in letter case.
    pub file_name: String,
    /// A directory with a manifest, and not a single file.
    pub in_parts: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataState {
    /// Why the data files were last set aside before a full sync, and where they went.
    pub set_aside: Option<Problem>,
    /// The server was keeping the AOF up to date, so no snapshot beside it is newer.
    pub aof_current: bool,
    /// The server was started with the AOF on only so that it would load it.
    pub aof_on_for_loading: bool,
    /// Set at a start and cleared after loading. If still set, the next start checks whole files.
    pub loading_since: Option<Timestamp>,
    /// Who used the volume last.
    pub owner: Option<Owner>,
    /// The volume is a clone, and the history of its source has been removed from the state file.
    pub history_dropped: bool,
    pub started_with: Option<StartedWith>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The part of the latest start's config that the files depend on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StartedWith {
    pub rdb_name: String,
    pub aof_name: String,
    pub aof_dir: String,
    pub keeps_nothing: bool,
    pub databases: u32,
    /// By file name.
    pub modules: BTreeSet<String>,
    /// Each renamed command, with a digest of its new name.
    pub renamed: BTreeMap<String, String>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// An installation, as far as its settings identify it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub group: Option<String>,
    /// The members' DNS names. IP addresses come and go, so they identify nothing.
    pub names: Vec<String>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl DataState {
    /// Marks the volume as this installation's, once its files name no foreign members.
    pub fn claim(&mut self, group: &Group) {
        let (new, owner) = (Owner::of(group), self.owner.get_or_insert_default());
        // A standalone start does not change the history, so it keeps the recorded owner too.
        if new.group.is_some() || !group.peers.is_empty() || !group.sentinels.is_empty() {
            (owner.group, owner.names) = (new.group, new.names);
        }
        self.history_dropped = false;
    }
}

impl Owner {
    pub fn of(group: &Group) -> Self {
        let hosts = group.peers.iter().chain(&group.sentinels).map(|member| &member.endpoint.host);
        let names = hosts.filter(|host| host.ip().is_none()).map(ToString::to_string).collect();
        Self { group: group.name.clone(), names, unknown: UnknownFields::new() }
    }

    /// Compares the group name and the DNS names, each only if both sides have it.
    pub fn differs_from(&self, other: &Self) -> bool {
        let renamed = self.group.as_ref().zip(other.group.as_ref()).is_some_and(|(a, b)| a != b);
        let both_named = !self.names.is_empty() && !other.names.is_empty();
        renamed || (both_named && !self.names.iter().any(|name| other.names.contains(name)))
    }
}

impl DataFiles {
    /// Whether it holds keys that this server can load.
    pub fn has_usable_keys(&self) -> bool {
        self.has_keys && self.damage.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Member;

    fn group(name: &str, hosts: &str) -> Group {
        let member = |host| Member {
            shard: None,
            endpoint: format!("{host}:1").parse().unwrap(),
            http_port: 2,
        };
        let name = Some(name.to_owned()).filter(|name| !name.is_empty());
        Group { name, peers: hosts.split_whitespace().map(member).collect(), ..Group::default() }
    }

    #[test]
    fn a_clone_is_told_from_a_group_that_scaled_or_moved() {
        for (before, now, is_clone) in [
            (group("g", "a.prod b.prod"), group("g", "a.test b.test"), true),
            (group("g", "a b"), group("h", "a b"), true),
            (group("g", "a b"), group("g", "b c d"), false),
            (group("g", "127.0.0.1"), group("g", "127.0.0.2"), false),
            (group("", "127.0.0.1"), group("g", "a"), false),
        ] {
            let mut persisted = DataState::default();
            persisted.claim(&before);
            // A standalone start in between must not hide where the history came from.
            persisted.claim(&group("", ""));
            assert_eq!(
                persisted.owner.unwrap().differs_from(&Owner::of(&now)),
                is_clone,
                "{now:?}"
            );
        }
    }
}
