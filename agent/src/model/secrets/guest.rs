//! Members without a password in a group that has one, as while it is added or removed pod by pod.

use serde::{Deserialize, Serialize};

use crate::model::address::Endpoint;

/// What a member without a password says in its status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Passwordless {
    /// The SHA-256 of the random key that its agent logs in with. It cannot be guessed from this.
    pub key_hash: String,
    /// It lacks the data servers' password.
    pub data: bool,
    /// It lacks the Sentinels' password.
    pub sentinels: bool,
}

/// A member that this server lets in without the password.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guest {
    pub member: Endpoint,
    pub key_hash: String,
    /// Its server may replicate from this one.
    pub replicates: bool,
    /// It is a Sentinel that monitors this server.
    pub monitors: bool,
}
