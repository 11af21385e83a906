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

use std::time::Duration;

use self::pass::{RotationPass, Store};
use crate::model::reload::Reload;
use crate::model::secrets::Credentials;
use crate::model::status::secrets::SecretsReport;
use crate::model::{Schedule, Snapshot};
use crate::pod::PodContext;

pub use self::guests::before_start;
pub use super::sources::paths as watched;

/// Holds only caches. The state of a rotation is staged, so a new `Rotator` resumes it.
#[derive(Default)]
pub struct Rotator {
    store: Store,
    certificates: certificates::Certificates,
    guests: guests::Guests,
    passwords: passwords::Passwords,
    users: users::Users,
    mismatches: mismatches::Mismatches,
    /// The faults already reported, so that a lasting one is counted and logged once.
    announced: Vec<Reload>,
}

pub struct Rotation {
    /// The new credentials, if they differ from those that the pod uses.
    pub access: Option<Credentials>,
    pub report: SecretsReport,
    pub reloads: Vec<Reload>,
    pub again_in: Option<Duration>,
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

/// How often to poll peers: twice a second at first, every 3 s after a minute, 15 s at the slowest.
pub const BETWEEN_POLLS: Schedule = Schedule::millis(500, 1.05, 15_000);
pub const AFTER_A_REFUSAL: Schedule = Schedule::millis(1000, 2.0, 60_000);
