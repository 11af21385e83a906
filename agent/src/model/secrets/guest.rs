//! Members without a password in a group that has one, as while it is added or removed pod by pod.

use serde::{Deserialize, Serialize};

use crate::model::Endpoint;

/// What a member without a password says in its status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Passwordless {
    /// The SHA-256 of the random key that its agent logs in with. The hash does not reveal the key.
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
