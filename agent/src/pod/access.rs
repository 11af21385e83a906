//! What gates, reconcilers and actions read from their pod and ask of other pods.
//!
//! Each topology adds its own queries in a trait of its own. They are traits so that the simulation
//! can implement them, and so run the real surveys and state machines.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use super::PodContext;
use crate::client::stream;
use crate::model::state::State;
use crate::model::status::Status;
use crate::model::{
    Endpoint, Fault, FaultKind, Host, Info, LaunchRecord, Member, Permit, Problem, Settings,
    Timestamp,
};
use crate::server::start_record;
use crate::store::clock;
use crate::store::lock::Lock;
use crate::store::run_dir::Mark;

pub trait PodAccess {
    /// The action lock, which is held until it is dropped.
    type Lock;

    fn settings(&self) -> &Settings;
    fn wall_clock(&self) -> Timestamp;
    fn state(&self) -> Result<Arc<State>, Problem>;
    fn launch_record(&self) -> Option<LaunchRecord>;
    fn permit(&self) -> Option<Permit>;
    fn is_draining(&self) -> bool;
    /// The value of a directive in the config that the server was given.
    fn configured(&self, name: &str) -> Option<String>;
    /// Whether that config saves no snapshot and keeps no AOF.
    fn keeps_nothing(&self) -> bool;
    fn try_lock_action(&self) -> io::Result<Option<Self::Lock>>;

    /// `INFO` of a data server. Without an address, it is this pod's own.
    async fn info(&self, server: Option<&Endpoint>, section: &str) -> Result<Info, Fault>;
    async fn config_get(
        &self,
        server: Option<&Endpoint>,
        name: &str,
    ) -> Result<Option<String>, Fault>;
    async fn agent_status(&self, member: &Member) -> Result<Status, Fault>;
    async fn resolve(&self, name: &Host) -> Result<Vec<IpAddr>, FaultKind>;
    /// Closes the kept connections to a member.
    fn hang_up(&self, member: &Member);
}

impl PodAccess for PodContext {
    type Lock = Lock;

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn wall_clock(&self) -> Timestamp {
        clock::now()
    }

    fn state(&self) -> Result<Arc<State>, Problem> {
        self.state.peek()
    }

    fn launch_record(&self) -> Option<LaunchRecord> {
        self.run_dir.launch_record()
    }

    fn permit(&self) -> Option<Permit> {
        self.run_dir.permit()
    }

    fn is_draining(&self) -> bool {
        self.run_dir.has(Mark::Draining)
    }

    fn configured(&self, name: &str) -> Option<String> {
        start_record::value(&self.run_dir, name)
    }

    fn keeps_nothing(&self) -> bool {
        start_record::keeps_nothing(&self.run_dir)
    }

    fn try_lock_action(&self) -> io::Result<Option<Lock>> {
        self.run_dir.try_lock_action()
    }

    async fn info(&self, server: Option<&Endpoint>, section: &str) -> Result<Info, Fault> {
        self.link(server).await?.info(section).await
    }

    async fn config_get(
        &self,
        server: Option<&Endpoint>,
        name: &str,
    ) -> Result<Option<String>, Fault> {
        self.link(server).await?.config_get(name).await
    }

    async fn agent_status(&self, member: &Member) -> Result<Status, Fault> {
        self.dialer.agent_status(member).await
    }

    async fn resolve(&self, name: &Host) -> Result<Vec<IpAddr>, FaultKind> {
        stream::resolve(name).await
    }

    fn hang_up(&self, member: &Member) {
        self.dialer.hang_up(member);
    }
}
