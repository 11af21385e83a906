//! The ways to reach this pod's server, its files and its peers.

pub mod access;
pub mod discovery;
pub mod drive;
pub mod full_server;
pub mod overrides;
pub mod progress;
pub mod shutdown;

use std::sync::Arc;

use crate::client::{Dialer, Link};
use crate::model::secrets::Credentials;
use crate::model::{Authority, Endpoint, Fault, Settings};
use crate::store::clock;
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

    /// Returns a context with new secrets that keeps the open connections.
    pub fn renewed(&self, access: Credentials) -> Self {
        Self { dialer: self.dialer.renewed(&self.settings, access), ..self.clone() }
    }

    /// A state file that cannot be read may hold a pause, so it counts as one.
    pub fn authority(&self) -> Authority {
        Authority {
            launched: self.run_dir.managed(),
            auto_join: self.settings.group.auto_join,
            discovers: self.settings.group.discovery.is_some(),
            paused: self.state.peek().map_or(true, |state| state.pause_at(clock::now()).is_some()),
            ..Authority::default()
        }
    }

    /// Connects to a data server, or to this pod's own server if `server` is `None`.
    pub async fn link(&self, server: Option<&Endpoint>) -> Result<Link, Fault> {
        match server {
            Some(endpoint) => self.dialer.peer(endpoint).await,
            None => self.local().await,
        }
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
