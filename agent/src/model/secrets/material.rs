//! The keys and passwords that are in force.

use std::iter::successors;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use serde::{Deserialize, Serialize};

use super::acl::User;
use super::certificate::{Certificate, Usage};
use super::chain;
use super::guest::Guest;
use super::staged::Secret;
use crate::model::password::sha256_hex;
use crate::model::status::secrets::Trust;
use crate::model::{Password, Problem, Timestamp};

/// What it takes to reach this pod's server and its peers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    /// The default user's passwords on the data servers, in the order to try. The server accepts
    /// them all, and replicates with the first.
    pub passwords: Vec<Password>,
    /// The same for the Sentinels.
    pub sentinel_passwords: Vec<Password>,
    pub token: Option<Password>,
    pub tls: Option<Arc<TlsMaterial>>,
    /// What this agent logs in with where it lacks the password.
    pub guest_key: Option<Password>,
    /// The members that this pod's server lets in without the password.
    pub guests: Vec<Guest>,
}

/// What a server starts with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StartupSecrets {
    pub access: Credentials,
    /// The users of `acl_file`.
    pub users: Vec<User>,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsMaterial {
    pub identities: Identities,
    /// The trusted CAs. Empty only for a standalone server that verifies no certificates.
    pub authorities: Vec<Certificate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identities {
    pub server: KeyPair,
    /// Presented on outgoing connections in place of `server`.
    pub client: Option<KeyPair>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPair {
    /// Leaf first.
    pub chain: Vec<Certificate>,
    /// Unencrypted DER: PKCS#8, PKCS#1 or SEC1.
    pub key: Secret,
}

impl Credentials {
    /// Fills the parts that this lacks, such as those that are not staged yet.
    pub fn or(self, other: &Self) -> Self {
        let filled = |own: Vec<Password>, other: &[Password]| {
            if own.is_empty() { other.to_vec() } else { own }
        };
        Self {
            passwords: filled(self.passwords, &other.passwords),
            sentinel_passwords: filled(self.sentinel_passwords, &other.sentinel_passwords),
            token: self.token.or_else(|| other.token.clone()),
            tls: self.tls.or_else(|| other.tls.clone()),
            ..self
        }
    }
}

impl KeyPair {
    pub fn private_key(&self) -> Option<PrivateKeyDer<'_>> {
        PrivateKeyDer::try_from(self.key.0.expose()).ok()
    }

    /// `None` for a kind or size of key that ring does not have.
    pub fn signing_key(&self) -> Option<Arc<dyn SigningKey>> {
        rustls::crypto::ring::sign::any_supported_type(&self.private_key()?).ok()
    }
}

impl Identities {
    pub fn outgoing(&self) -> &KeyPair {
        self.client.as_ref().unwrap_or(&self.server)
    }

    /// The IDs of those of `authorities` that a peer must trust to accept these identities.
    pub fn rest_on(&self, authorities: &[Certificate], now: Timestamp) -> Vec<String> {
        let pairs = [(&self.server, Usage::Server), (self.outgoing(), Usage::Client)];
        let proofs = pairs.map(|(pair, usage)| chain::verify(&pair.chain, authorities, usage, now));
        sorted_ids(proofs.into_iter().flatten().flatten())
    }

    /// When the first of the certificates expires.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.server.chain.iter().chain(&self.outgoing().chain).map(|step| step.not_after).min()
    }
}

impl TlsMaterial {
    /// The certificate that the server presents.
    pub fn leaf(&self) -> Option<&Certificate> {
        self.identities.server.chain.first()
    }

    /// Of the CAs above the certificates that this pod presents. A CA that the file also has in a
    /// renewed form counts with its later end.
    pub fn first_issuer_to_expire(&self) -> Option<&Certificate> {
        let pairs = [&self.identities.server, self.identities.outgoing()];
        let issuers = pairs.into_iter().flat_map(|pair| {
            let issuer_of = move |step: &&Certificate| {
                let known = pair.chain.iter().skip(1).chain(&self.authorities);
                let named = known.filter(|ca| ca.subject == step.issuer && !step.is_self_issued());
                // Signatures are costly, and only namesakes need telling apart.
                let is_sole = named.clone().count() == 1;
                let signers =
                    named.filter(|ca| is_sole || chain::is_signed_by(step, ca) == Ok(true));
                signers.max_by_key(|ca| ca.not_after)
            };
            successors(pair.chain.first(), issuer_of).skip(1).take(chain::MAX_DEPTH)
        });
        issuers.min_by_key(|ca| ca.not_after)
    }

    pub fn trust(&self, now: Timestamp) -> Trust {
        Trust {
            trusts: sorted_ids(&self.authorities),
            rests_on: self.identities.rest_on(&self.authorities, now),
        }
    }

    /// Covers the certificates alone: a key cannot change without its certificate.
    pub fn digest(&self) -> String {
        let parts = [&self.identities.server.chain, &self.identities.outgoing().chain];
        let all = parts.into_iter().chain([&self.authorities]).flatten();
        sha256_hex(&all.map(Certificate::der).collect::<Vec<_>>().concat())
    }
}

fn sorted_ids<'a>(authorities: impl IntoIterator<Item = &'a Certificate>) -> Vec<String> {
    let mut ids: Vec<_> = authorities.into_iter().map(Certificate::id).collect();
    ids.sort();
    ids.dedup();
    ids
}
