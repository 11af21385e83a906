//! What `doctor` saw.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::secrets::Certificate;
use crate::model::status::Status;
use crate::model::status::secrets::Trust;
use crate::model::{Endpoint, Host, Info, Problem, Settings, Topology};
use crate::sentinel::model::SentinelViews;

#[derive(Clone, Debug, Default)]
pub struct Examination {
    pub status: Status,
    /// What is wrong with the settings and secrets as they are mounted now.
    pub inputs: Vec<Problem>,
    /// The secret and config files that are mount points, as with `subPath`.
    pub single_file_mounts: Vec<PathBuf>,
    pub authorities: Vec<Certificate>,
    pub trust: Option<Trust>,
    /// The host that a redirect or a Sentinel gives to clients.
    pub clients_are_sent_to: Option<Host>,
    pub visits: Vec<Visit>,
    pub sentinels: SentinelViews,
    pub cluster_info: Option<Info>,
    pub syncs: Option<Syncs>,
}

/// The sync statistics of this pod's primary, read while one of its replicas has no link.
#[derive(Clone, Debug)]
pub struct Syncs {
    pub primary: Endpoint,
    pub info: Info,
    /// Its `client-output-buffer-limit`.
    pub buffer_limits: String,
}

/// The result of connecting to one server as its clients and peers would.
#[derive(Clone, Debug)]
pub struct Visit {
    pub place: Place,
    pub endpoint: Endpoint,
    pub lookup_time: Duration,
    pub reach: Reach,
    pub certificate: Option<Certificate>,
    pub open_to_anyone: bool,
    /// The replication or Sentinel user, if the server refuses its login.
    pub refused_user: Option<String>,
    pub bus_fault: Option<String>,
    /// Its agent's status, or why there is none. This pod's own is not asked.
    pub agent: Option<Result<Status, String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    OwnPort,
    Announced,
    Member,
    Sentinel,
}

/// How far a client gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Unreachable(String),
    PlaintextNotTls,
    TlsNotPlaintext,
    /// The handshake fails, or this side refuses the certificate.
    NotTrusted(String),
    /// It refuses this side's certificate.
    DistrustsUs(String),
    WrongPassword,
    LoggedIn {
        run_id: String,
    },
}

impl Examination {
    pub fn own_port(&self) -> Option<&Visit> {
        self.visits.iter().find(|visit| visit.place == Place::OwnPort)
    }
}

impl Visit {
    pub fn name(&self) -> String {
        let place = match self.place {
            Place::OwnPort => "this pod's server at",
            Place::Announced => "the announced address",
            Place::Member => "the member",
            Place::Sentinel => "the Sentinel",
        };
        format!("{place} {}", self.endpoint)
    }
}

impl Place {
    pub fn is_sentinel(self, settings: &Settings) -> bool {
        self == Self::Sentinel || (self != Self::Member && settings.topology == Topology::Sentinel)
    }
}
