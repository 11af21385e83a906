//! The secrets section of `status`. Peers read it to coordinate their own rotations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::reload::ReloadKind;
use crate::model::secrets::{Certificate, Passwordless};
use crate::model::{Problem, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct SecretsReport {
    /// Whether the settings ask for TLS.
    pub tls: Option<bool>,
    /// What the client port presented at the latest handshake.
    pub served: Option<CertificateSummary>,
    /// The last good certificate of the mounted files.
    pub expected: Option<CertificateSummary>,
    pub trust: Option<Trust>,
    pub ca_rotation: Option<Rotating>,
    pub password_rotation: Option<Rotating>,
    pub sentinel_password_rotation: Option<Rotating>,
    pub password_arrival: Option<FirstSeen>,
    pub sentinel_password_arrival: Option<FirstSeen>,
    /// Set on a member that lacks a password which others of its group may have.
    pub passwordless: Option<Passwordless>,
    /// Equal on members that have the same users in force from `acl_file`.
    pub acl_digest: Option<String>,
    /// This Sentinel can take its staged TLS files or login only by restarting.
    pub restart_needed: bool,
    /// Input that is not in force, and why.
    pub failing: BTreeMap<ReloadKind, Problem>,
    /// What is wrong between this member and others.
    pub troubles: Vec<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct CertificateSummary {
    pub serial: String,
    pub subject: String,
    pub issuer: String,
    pub names: Vec<String>,
    pub not_after: Timestamp,
}

/// CAs by their `Certificate::id`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Trust {
    /// The CAs that both the server and its agent trust.
    pub trusts: Vec<String>,
    /// The CAs that a peer must trust in order to accept the server and its agent.
    pub rests_on: Vec<String>,
}

/// When this member got its mounted password. It shows who lags, and nothing about the password.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct FirstSeen {
    pub at: Timestamp,
    /// False if the pod started with it.
    pub is_change: bool,
}

/// An old CA or password is accepted beside the new one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Rotating {
    pub phase: Phase,
    /// The latest time at which the old CA or password is dropped.
    pub deadline: Timestamp,
    pub waiting_for: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// This member presents the new certificate, or logs in with the new password.
    UsingNew,
    #[default]
    #[serde(other)]
    UsingOld,
}

impl From<&Certificate> for CertificateSummary {
    fn from(certificate: &Certificate) -> Self {
        Self {
            serial: certificate.serial.clone(),
            subject: certificate.subject.clone(),
            issuer: certificate.issuer.clone(),
            names: certificate.names.clone(),
            not_after: certificate.not_after,
        }
    }
}

impl Trust {
    /// Combines two TLS configs in use at once: the CAs that both trust, and that either needs.
    pub fn together_with(mut self, other: &Self) -> Self {
        self.trusts.retain(|id| other.trusts.contains(id));
        self.rests_on.extend(other.rests_on.iter().cloned());
        self.rests_on.sort();
        self.rests_on.dedup();
        self
    }
}
