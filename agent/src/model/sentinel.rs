//! What the settings ask of a Sentinel, and what its agent remembers.

use serde::{Deserialize, Serialize};

use super::password::sha256_hex;
use super::state::UnknownFields;
use super::{Endpoint, Settings};

/// Added to a monitor's quorum, it keeps that Sentinel from starting a failover by itself. The
/// Sentinel stores it with the quorum, and still obeys `SENTINEL FAILOVER`.
pub const QUORUM_HOLD: u16 = 10_000;
const MAX_DEPARTED: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SentinelState {
    /// The run ids of Sentinels that this agent removed from the group. Their agents may still be
    /// listed in `sentinels`, but do not rejoin until that Sentinel restarts.
    pub departed: Vec<String>,
    pub followers: Followers,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The replicas that followed the primary when this Sentinel last reached it. After a power loss,
/// only they can have its latest writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Followers {
    pub primary: Option<Endpoint>,
    pub epoch: u64,
    pub replicas: Vec<Endpoint>,
}

impl SentinelState {
    pub fn record_departed(&mut self, run_id: &str) {
        self.departed.retain(|earlier| earlier != run_id);
        self.departed.insert(0, run_id.to_owned());
        self.departed.truncate(MAX_DEPARTED);
    }
}

/// The group whose monitor the agent keeps in line with the settings. Under an operator there is
/// none: whoever registered the monitor chose its timings.
pub fn managed_group(settings: &Settings) -> Option<&str> {
    let group = &settings.group;
    group.name.as_deref().filter(|_| group.auto_join && !group.peers.is_empty())
}

/// The id of the Sentinel that is listed at `endpoint`. A replaced Sentinel keeps its id, so no
/// stale entry counts towards the majority in a leader election.
pub fn stable_id(settings: &Settings, endpoint: &Endpoint) -> String {
    let group = settings.group.name.as_deref().unwrap_or_default();
    let mut id = sha256_hex(format!("{group} {endpoint}").as_bytes());
    id.truncate(40);
    id
}

/// The quorum and the timings, by the names that `SENTINEL SET` takes.
pub fn tuning(settings: &Settings) -> [(&'static str, u128); 3] {
    [
        ("quorum", wanted_quorum(settings).into()),
        ("down-after-milliseconds", settings.sentinel.down_after.as_millis()),
        ("failover-timeout", settings.sentinel.failover_timeout.as_millis()),
    ]
}

/// The setting, else a majority of the listed Sentinels, else a majority of the usual three.
pub fn wanted_quorum(settings: &Settings) -> u16 {
    let majority = match settings.group.sentinels.len() {
        0 => 2,
        listed => u16::try_from(listed / 2 + 1).unwrap_or(u16::MAX),
    };
    settings.sentinel.quorum.unwrap_or(majority)
}
