//! One observation of this pod's server.

use std::time::Duration;

use super::{Info, Timestamp};

/// The code of `ServerState::Refusing` under `CLIENT PAUSE ALL`, which has no error of its own.
pub const PAUSED: &str = "PAUSED";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub at: Timestamp,
    pub server: ServerState,
    pub port: PortState,
    /// The DER of the leaf that the client port presented at the latest handshake.
    pub served_certificate: Option<Vec<u8>>,
    /// Whether this run of the server has held a complete copy of its primary's data.
    pub synced: bool,
    /// `min-replicas-to-write`, which `INFO` does not show. Only asked where it could be unmet.
    pub min_replicas: Option<u64>,
}

/// What the server says on the agent's own connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerState {
    Answering(Info),
    /// It answers with an error, as for a busy script, a refused login or `maxclients`.
    Refusing {
        code: String,
        message: String,
    },
    /// It accepts connections, and has said nothing for this long.
    Silent(Duration),
    /// Nothing listens.
    Down,
    /// Something listens, but the agent cannot talk to it.
    Unusable(String),
}

/// What a client finds on the client port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortState {
    /// It speaks the protocol asked for, takes the password, and answers PING.
    Serving,
    /// As `Serving`, but PING gets this error.
    Refusing {
        code: String,
        message: String,
    },
    Closed,
    Silent,
    PlaintextNotTls,
    TlsNotPlaintext,
    TlsFailed(String),
    WrongPassword,
    /// The settings ask for a password, but a client gets in without one.
    OpenToAnyone,
}

impl Snapshot {
    pub fn info(&self) -> Option<&Info> {
        match &self.server {
            ServerState::Answering(info) => Some(info),
            _ => None,
        }
    }
}
