//! The ways to reach this pod's server, its files and its peers.

pub mod full_server;
pub mod held;
pub mod pace;
pub mod progress;
pub mod shutdown;
pub mod streak;

use std::sync::Arc;

use crate::client::{Dialer, Fault, Link};
use crate::model::secrets::Credentials;
use crate::model::settings::Settings;
use crate::store::run_dir::RunDir;
use crate::store::state_file::StateFile;

/// Cheap to clone, and immutable: changed settings or secrets make a new one.
#[derive(Clone)]
pub struct PodContext {
    pub settings: Arc<Settings>,
    pub run_dir: RunDir,
    pub state: StateFile,
    pub dialer: Dialer,
}

impl PodContext {
    pub fn new(settings: Settings, access: Credentials) -> Self {
        Self {
            run_dir: RunDir::new(&settings.run_dir),
            state: StateFile::new(&settings.data_dir),
            dialer: Dialer::new(&settings, access),
            settings: Arc::new(settings),
        }
    }

    /// With changed secrets, and the connections that are open.
    pub fn renewed(&self, access: Credentials) -> Self {
        Self { dialer: self.dialer.renewed(&self.settings, access), ..self.clone() }
    }

    /// This pod's server: by its socket, or by its client port if `launch` did not start it.
    pub async fn local(&self) -> Result<Link, Fault> {
        if self.run_dir.managed() {
            self.dialer.own_socket(&self.run_dir.server_socket()).await
        } else {
            self.dialer.own_port(&self.settings.network.local_endpoint()).await
        }
    }
}
