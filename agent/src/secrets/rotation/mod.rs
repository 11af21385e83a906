//! Keeps the server's certificates, passwords and users in line with the mounted files.

pub mod act;
mod certificates;
mod guests;
mod mismatches;
pub mod observe;
mod pass;
mod passwords;
mod serve_tls;
mod users;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use self::guests::before_start;
use self::pass::{RotationPass, Store};
use super::sources;
use crate::model::problem::Problem;
use crate::model::reload::{Reload, ReloadKind};
use crate::model::secrets::Credentials;
use crate::model::settings::Settings;
use crate::model::snapshot::Snapshot;
use crate::model::status::secrets::SecretsReport;
use crate::pod::PodContext;

/// Holds only what saves work. Whatever a rotation needs to go on is staged, so a new one resumes.
#[derive(Default)]
pub struct Rotator {
    store: Store,
    certificates: certificates::Certificates,
    guests: guests::Guests,
    passwords: passwords::Passwords,
    users: users::Users,
    mismatches: mismatches::Mismatches,
    /// So that a lasting fault is counted and logged once.
    announced: BTreeMap<ReloadKind, Vec<Problem>>,
}

pub struct Rotation {
    /// Set when it differs from the pod's.
    pub access: Option<Credentials>,
    pub report: SecretsReport,
    pub reloads: Vec<Reload>,
    pub again_in: Option<Duration>,
}

pub fn watched(settings: &Settings) -> Vec<PathBuf> {
    sources::paths(settings)
}

impl Rotator {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        may_change: bool,
    ) -> Rotation {
        let mut pass = RotationPass::begin(pod, snapshot, may_change, &mut self.store);
        self.certificates.reconcile(&mut pass).await;
        self.guests.reconcile(&mut pass).await;
        self.passwords.reconcile(&mut pass).await;
        self.users.reconcile(&mut pass).await;
        self.mismatches.reconcile(&mut pass).await;
        pass.end(&mut self.announced)
    }

    /// Makes the next pass try again at once whatever has failed, for an explicit `reload`.
    pub fn hurry(&mut self) {
        self.certificates.hurry();
        self.passwords.hurry();
        self.users = users::Users::default();
    }
}
