//! The last good secrets, and the progress of their rotation.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64ct::{Base64, Encoding};
use serde::{Deserialize, Serialize};

use super::acl::User;
use super::certificate::Certificate;
use super::guest::Guest;
use super::material::{Credentials, Identities, TlsMaterial};
use crate::model::state::UnknownFields;
use crate::model::status::secrets::FirstSeen;
use crate::model::{Password, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Staged {
    pub tls: Option<StagedTls>,
    pub password: Option<StagedPassword>,
    pub sentinel_password: Option<StagedPassword>,
    pub token: Option<Secret>,
    pub acl: Option<StagedAcl>,
    pub guest_key: Option<Secret>,
    pub guests: Vec<Guest>,
    /// A password change has not been applied to the running server yet.
    pub logins_pending: bool,
    /// The running Sentinel logs in to the data servers with an older password until it restarts.
    pub login_needs_restart: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedTls {
    pub mounted: TlsMaterial,
    pub held_back: Option<HeldBack>,
    /// CAs that have left the mounted file and are still trusted.
    pub retiring: Vec<Replaced<Certificate>>,
}

/// The old certificates and keys, which stay in use until the peers trust the mounted ones.
pub type HeldBack = Replaced<Identities>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedPassword {
    pub mounted: Secret,
    #[serde(default)]
    pub start: FirstSeen,
    /// Still accepted; the newest first.
    pub retiring: Vec<Replaced<Secret>>,
    /// The one of `retiring` to log in with, while a peer refuses the mounted one.
    pub held_back: Option<Secret>,
    /// Since when no peer has refused the mounted one.
    pub accepted_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replaced<T> {
    pub old: T,
    pub since: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StagedAcl {
    pub users: Vec<User>,
    /// A server has accepted these users. Only a server knows every command that a rule may name.
    pub proven: bool,
}

/// A password or key that can be serialized. It is only ever written to private files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Secret(pub Password);

/// The staged files that the server reads. A key shares its certificate's file, so that one
/// rename replaces both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsFile {
    Server,
    Client,
    Authorities,
}

impl TlsFile {
    pub fn path(self, run_dir: &Path) -> PathBuf {
        run_dir.join(match self {
            Self::Server => "tls-server.pem",
            Self::Client => "tls-client.pem",
            Self::Authorities => "tls-ca.pem",
        })
    }
}

impl Staged {
    pub fn password(&self, of_sentinels: bool) -> Option<&StagedPassword> {
        if of_sentinels { self.sentinel_password.as_ref() } else { self.password.as_ref() }
    }

    pub fn password_mut(&mut self, of_sentinels: bool) -> &mut Option<StagedPassword> {
        if of_sentinels { &mut self.sentinel_password } else { &mut self.password }
    }

    pub fn access(&self) -> Credentials {
        let in_order = |staged: &Option<StagedPassword>| {
            staged.as_ref().map(StagedPassword::login_first).unwrap_or_default()
        };
        Credentials {
            passwords: in_order(&self.password),
            sentinel_passwords: in_order(&self.sentinel_password),
            token: self.token.clone().map(|token| token.0),
            tls: self.tls.as_ref().map(|tls| Arc::new(tls.in_force())),
            guest_key: self.guest_key.clone().map(|key| key.0),
            guests: self.guests.clone(),
        }
    }
}

impl StagedTls {
    pub fn settled(mounted: TlsMaterial) -> Self {
        Self { mounted, held_back: None, retiring: Vec::new() }
    }

    pub fn is_settled(&self) -> bool {
        self.held_back.is_none() && self.retiring.is_empty()
    }

    pub fn in_force(&self) -> TlsMaterial {
        let identities = self.held_back.as_ref().map_or(&self.mounted.identities, |held| &held.old);
        let retiring = self.retiring.iter().map(|authority| &authority.old);
        TlsMaterial {
            identities: identities.clone(),
            authorities: self.mounted.authorities.iter().chain(retiring).cloned().collect(),
        }
    }
}

impl StagedPassword {
    pub fn settled(mounted: Password) -> Self {
        Self {
            mounted: Secret(mounted),
            start: FirstSeen::default(),
            retiring: Vec::new(),
            held_back: None,
            accepted_since: None,
        }
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Secret> {
        [&self.mounted].into_iter().chain(self.retiring.iter().map(|password| &password.old))
    }

    pub fn login(&self) -> &Secret {
        self.held_back.as_ref().unwrap_or(&self.mounted)
    }

    pub fn login_first(&self) -> Vec<Password> {
        let others = self.newest_first().filter(|password| *password != self.login());
        [self.login()].into_iter().chain(others).map(|password| password.0.clone()).collect()
    }
}

impl From<Secret> for String {
    fn from(secret: Secret) -> Self {
        Base64::encode_string(secret.0.expose())
    }
}

impl TryFrom<String> for Secret {
    type Error = base64ct::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Base64::decode_vec(&text).map(|bytes| Self(Password::new(bytes)))
    }
}
