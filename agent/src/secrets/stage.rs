//! Where the last good secrets are kept: in `run_dir`, and during a rotation also on the volume.

use std::io;
use std::time::Duration;

use rustls::pki_types::PrivateKeyDer;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::plan::password;
use crate::conf::credentials;
use crate::model::secrets::{
    Certificate, HeldBack, KeyPair, Replaced, Secret, Staged, StagedPassword, StagedTls, TlsFile,
    TlsMaterial, pem,
};
use crate::model::state::UnknownFields;
use crate::model::status::secrets::{FirstSeen, Trust};
use crate::model::{Cause, Password, Problem, SecretSource, Settings, Timestamp, Topology};
use crate::store::files;
use crate::store::lock::Lock;
use crate::store::run_dir::RunDir;

const STAGED: &str = "secrets.json";
const LOADED: &str = "tls-loaded.json";
const ROTATION_FILE: &str = "redis-agent-rotation.json";
const MAX_ROTATION_BYTES: u64 = 4 << 20;

/// The TLS files that the running server has read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loaded {
    pub digest: String,
    pub trust: Trust,
}

/// The rotation state that a replacement pod needs and cannot find in its Secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PersistedRotation {
    identities: Option<HeldBack>,
    authorities: Vec<Replaced<Certificate>>,
    password: PersistedPassword,
    sentinel_password: PersistedPassword,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct PersistedPassword {
    /// Always stored for a password from an environment variable. That changes only when a pod is
    /// replaced, so without the old one the first new pod would wait forever for its peers.
    in_force: Option<Secret>,
    retiring: Vec<Replaced<Secret>>,
    held_back: Option<Secret>,
}

/// Hold this lock from reading the staged secrets until writing them. `None` means a timeout.
pub fn lock(run_dir: &RunDir, max_wait: Duration) -> Result<Option<Lock>, Problem> {
    run_dir.create().map_err(unwritable)?;
    Lock::take_within(&run_dir.join("secrets.lock"), max_wait).map_err(unwritable)
}

/// Reads the staged secrets, without the parts that the settings do not ask for.
pub fn read(settings: &Settings, run_dir: &RunDir) -> Staged {
    let mut staged: Staged = run_dir.read_json(STAGED).unwrap_or_default();
    let client = settings.tls.as_ref().map(|tls| tls.client_identity.is_some());
    staged.tls.take_if(|tls| client != Some(tls.mounted.identities.client.is_some()));
    staged.password.take_if(|_| settings.auth.password.is_none());
    staged.sentinel_password.take_if(|_| settings.auth.sentinel_password.is_none());
    staged.token.take_if(|_| settings.auth.token.is_none());
    staged.acl.take_if(|_| super::sources::acl_path(settings).is_none());
    if let Some(acl) = &mut staged.acl {
        // The settings may have changed which users the agent manages.
        acl.users.retain(|user| !credentials::is_managed(settings, &user.name));
    }
    staged.guests.retain(|_| settings.own_password().is_some());
    staged
}

pub type Version = [Option<(u64, i64, i64)>; 2];

/// Changes whenever the staged secrets or `Loaded` are written, by any process.
pub fn version(run_dir: &RunDir) -> Version {
    use std::os::unix::fs::MetadataExt;
    [STAGED, LOADED].map(|name| {
        run_dir.join(name).metadata().ok().map(|it| (it.ino(), it.mtime(), it.mtime_nsec()))
    })
}

pub fn write(run_dir: &RunDir, staged: &Staged) -> Result<(), Problem> {
    run_dir.write_json(STAGED, staged).map_err(unwritable)
}

/// Writes all the files if any differs. Valkey's own reload notices a replaced key file, but of
/// the CA file it compares only the first certificate.
pub fn write_tls_files(run_dir: &RunDir, material: &TlsMaterial) -> Result<(), Problem> {
    // The CA file is written first, as it verifies both the old and the new certificate.
    let authorities = Zeroizing::new(certificates_pem(&material.authorities));
    let mut texts = vec![(TlsFile::Authorities, authorities)];
    texts.extend(material.identities.client.iter().map(|pair| (TlsFile::Client, pair_pem(pair))));
    texts.push((TlsFile::Server, pair_pem(&material.identities.server)));
    let is_present = |(file, text): &(TlsFile, Zeroizing<Vec<u8>>)| {
        let present = files::read(&file.path(run_dir.path()), text.len() as u64);
        present.is_ok_and(|present| Zeroizing::new(present) == *text)
    };
    if texts.iter().all(is_present) {
        return Ok(());
    }
    texts.iter().try_for_each(|(file, text)| {
        files::write_private(&file.path(run_dir.path()), text).map_err(unwritable)
    })
}

fn certificates_pem(certificates: &[Certificate]) -> Vec<u8> {
    let mut text = Vec::new();
    certificates.iter().for_each(|it| pem::append(&mut text, "CERTIFICATE", it.der()));
    text
}

fn pair_pem(pair: &KeyPair) -> Zeroizing<Vec<u8>> {
    let label = match pair.private_key() {
        Some(PrivateKeyDer::Pkcs1(_)) => "RSA PRIVATE KEY",
        Some(PrivateKeyDer::Sec1(_)) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    let mut text = Zeroizing::new(certificates_pem(&pair.chain));
    pem::append(&mut text, label, pair.key.0.expose());
    text
}

impl Loaded {
    pub fn of(material: &TlsMaterial, now: Timestamp) -> Self {
        Self { digest: material.digest(), trust: material.trust(now) }
    }

    pub fn read(run_dir: &RunDir) -> Option<Self> {
        run_dir.read_json(LOADED)
    }

    pub fn write(&self, run_dir: &RunDir) -> Result<(), Problem> {
        if Self::read(run_dir).as_ref() == Some(self) {
            return Ok(());
        }
        run_dir.write_json(LOADED, self).map_err(unwritable)
    }
}

impl PersistedRotation {
    /// An absent or damaged file reads as empty. The pod then waits for its peers to catch up.
    pub fn read(settings: &Settings) -> Self {
        let bytes = files::read(&settings.data_dir.join(ROTATION_FILE), MAX_ROTATION_BYTES);
        bytes.ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    /// Saves the rotation state of `staged` on the volume. Outside a rotation there is no file,
    /// unless a group's password comes from an environment variable.
    pub fn keep(settings: &Settings, staged: &Staged) -> Result<(), Problem> {
        let present = Self::read(settings);
        let password =
            |staged: &Option<StagedPassword>, source: &Option<SecretSource>| PersistedPassword {
                in_force: staged.as_ref().map(|it| it.mounted.clone()).filter(|_| {
                    settings.topology != Topology::Standalone
                        && matches!(source, Some(SecretSource::Variable(_)))
                }),
                retiring: staged.iter().flat_map(|it| it.retiring.clone()).collect(),
                held_back: staged.as_ref().and_then(|it| it.held_back.clone()),
            };
        // A key that is mounted encrypted is not written to disk in the clear.
        let encrypted = settings.tls.as_ref().is_some_and(|tls| tls.key_passphrase_file.is_some());
        let mut persisted = Self {
            identities: staged
                .tls
                .as_ref()
                .and_then(|tls| tls.held_back.clone())
                .filter(|_| !encrypted),
            authorities: staged.tls.iter().flat_map(|tls| tls.retiring.clone()).collect(),
            password: password(&staged.password, &settings.auth.password),
            sentinel_password: password(
                &staged.sentinel_password,
                &settings.auth.sentinel_password,
            ),
            unknown: UnknownFields::new(),
        };
        // A new pod stages its secrets one by one, so keep the saved state of those still to come.
        if settings.tls.is_some() && staged.tls.is_none() {
            persisted.identities.clone_from(&present.identities);
            persisted.authorities.clone_from(&present.authorities);
        }
        if settings.auth.password.is_some() && staged.password.is_none() {
            persisted.password.clone_from(&present.password);
        }
        if settings.auth.sentinel_password.is_some() && staged.sentinel_password.is_none() {
            persisted.sentinel_password.clone_from(&present.sentinel_password);
        }
        let path = settings.data_dir.join(ROTATION_FILE);
        let mut write = || {
            if persisted == Self::default() {
                return if path.exists() { files::remove_if_present(&path) } else { Ok(()) };
            }
            persisted.unknown.clone_from(&present.unknown);
            if persisted == present {
                return Ok(());
            }
            files::write_durable(&path, &Zeroizing::new(serde_json::to_vec(&persisted)?))
        };
        write().map_err(|error: io::Error| {
            let detail = format!("cannot record the rotation on the volume: {error}");
            let cure = "make data_dir writable; until then a replaced pod waits for its peers";
            Problem::new(Cause::RotationNotRecorded, detail, cure)
        })
    }

    pub fn resume_tls(&self, mounted: TlsMaterial) -> StagedTls {
        let has_client = mounted.identities.client.is_some();
        let held_back = self.identities.clone().filter(|held| {
            held.old != mounted.identities && held.old.client.is_some() == has_client
        });
        let mut retiring = self.authorities.clone();
        retiring.retain(|authority| !mounted.authorities.contains(&authority.old));
        StagedTls { mounted, held_back, retiring }
    }

    pub fn resume_password(
        &self,
        mounted: Password,
        of_sentinels: bool,
        now: Timestamp,
    ) -> StagedPassword {
        let persisted = if of_sentinels { &self.sentinel_password } else { &self.password };
        let mut staged =
            StagedPassword::settled(persisted.in_force.clone().map_or(mounted.clone(), |it| it.0));
        staged.start = FirstSeen { at: now, is_change: !persisted.retiring.is_empty() };
        staged.retiring = persisted.retiring.clone();
        staged.retiring.retain(|password| password.old != staged.mounted);
        staged.held_back = persisted.held_back.clone().filter(|login| *login != staged.mounted);
        password::take(&staged, mounted, now)
    }
}

pub(super) fn unwritable(error: io::Error) -> Problem {
    let cure = "mount a writable, memory-backed volume at run_dir in both containers";
    Problem::new(Cause::RunDirUnwritable, format!("cannot stage secrets: {error}"), cure)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::plan::password::take;

    #[test]
    fn a_part_that_is_not_staged_yet_keeps_its_rotation_on_the_volume() {
        let volume = tempfile::tempdir().unwrap();
        let mut settings = Settings::defaults(Topology::Standalone);
        settings.data_dir = volume.path().into();
        settings.auth.password = Some(SecretSource::File("password".into()));
        let old = StagedPassword::settled(Password::new("old"));
        let password = Some(take(&old, Password::new("new"), Timestamp(1)));
        PersistedRotation::keep(&settings, &Staged { password, ..Staged::default() }).unwrap();
        PersistedRotation::keep(&settings, &Staged::default()).unwrap();
        assert_eq!(PersistedRotation::read(&settings).password.retiring.len(), 1);
    }
}
