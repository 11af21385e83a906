//! The server settings that the agent overrides for a while to protect the data.
//!
//! `launch` and the sidecar set them from this table, and `reload` and `set` leave them alone.

use super::state::State;
use super::state::cluster::ConfigOverrides;
use super::{Flavour, ServerVersion};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Sentinel does not promote this replica.
    Priority,
    /// This cluster replica does not start an automatic failover.
    Election,
    /// This cluster node serves no full sync. A replica drops its keys only once a sync has begun.
    Syncs,
    /// Under a Lease, this server takes no write without a replica that is in step.
    Fence,
}

pub struct Setting {
    pub hold: Hold,
    pub name: &'static str,
    pub value: &'static str,
    /// The server's own default, or `None` if that version lacks the setting.
    pub default: fn(ServerVersion) -> Option<&'static str>,
}

pub const ELECTION_BAR: &str = "cluster-replica-no-failover";

pub const MIN_REPLICAS: &str = "min-replicas-to-write";
pub const MAX_LAG: &str = "min-replicas-max-lag";
pub const PING_PERIOD: &str = "repl-ping-replica-period";

const SETTINGS: [Setting; 10] = [
    Setting { hold: Hold::Fence, name: MIN_REPLICAS, value: "1", default: |_| Some("0") },
    // Replicas acknowledge once a second and the server counts whole seconds, so 1 has no margin.
    Setting { hold: Hold::Fence, name: MAX_LAG, value: "2", default: |_| Some("10") },
    // It lets a follower tell an idle primary from a silent one.
    Setting { hold: Hold::Fence, name: PING_PERIOD, value: "1", default: |_| Some("10") },
    Setting {
        hold: Hold::Priority,
        name: "replica-priority",
        value: "0",
        default: |_| Some("100"),
    },
    Setting { hold: Hold::Election, name: ELECTION_BAR, value: "yes", default: |_| Some("no") },
    // With dual-channel replication, a replica counts as syncing while it waits for the sync delay,
    // and so could not be elected in a failover.
    Setting {
        hold: Hold::Syncs,
        name: "repl-rdb-channel",
        value: "no",
        default: |it| (it.flavour == Flavour::Redis && it.release.0 >= 8).then_some("yes"),
    },
    Setting {
        hold: Hold::Syncs,
        name: "dual-channel-replication-enabled",
        value: "no",
        default: |it| (it.flavour == Flavour::Valkey && it.release.0 >= 8).then_some("no"),
    },
    // Any other value ends the delay once that many replicas wait.
    Setting {
        hold: Hold::Syncs,
        name: "repl-diskless-sync-max-replicas",
        value: "0",
        default: |it| (it.release.0 >= 7).then_some("0"),
    },
    // Only a diskless sync can be delayed.
    Setting {
        hold: Hold::Syncs,
        name: "repl-diskless-sync",
        value: "yes",
        default: |it| Some(if it.release.0 >= 7 { "yes" } else { "no" }),
    },
    Setting {
        hold: Hold::Syncs,
        name: "repl-diskless-sync-delay",
        value: "2147483647",
        default: |_| Some("5"),
    },
];

/// The entry for a directive, by the name that `conf::table::identity` gives it.
pub fn setting(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name)
}

impl Hold {
    pub fn settings(self, version: ServerVersion) -> impl Iterator<Item = &'static Setting> {
        SETTINGS.iter().filter(move |it| it.hold == self && (it.default)(version).is_some())
    }

    /// Whether the state file shows this override. The server's values cannot show it, because
    /// most of them are also its defaults.
    pub fn is_in_state(self, state: &State) -> bool {
        self.is_recorded(&state.cluster.overrides)
            || (self == Self::Fence && state.replication.lease.is_some())
    }

    /// As `is_in_state`, for a cluster node.
    pub fn is_recorded(self, overrides: &ConfigOverrides) -> bool {
        match self {
            Self::Priority | Self::Fence => false,
            Self::Election => overrides.election_barred,
            Self::Syncs => overrides.syncs_held,
        }
    }

    /// Removes this override from the state file's record.
    pub fn clear(self, overrides: &mut ConfigOverrides) {
        overrides.election_barred &= self != Self::Election;
        overrides.syncs_held &= self != Self::Syncs;
    }

    /// Completes "the agent holds this setting ...".
    pub fn reason(self) -> &'static str {
        match self {
            Self::Priority | Self::Election => "until this member has a copy that may be elected",
            Self::Syncs => "until a full sync from this node can overwrite no better copy",
            Self::Fence => "for as long as a Lease decides the failovers",
        }
    }
}
