//! Finds the pod or the agent that a command is about.

use std::process::ExitCode;

use super::exit;
use crate::client::agent::{Agent, Url};
use crate::model::{Fault, Settings};
use crate::pod::PodContext;
use crate::secrets;
use crate::settings::{self, Flags, Mistakes};
use crate::store::run_dir::RunDir;

#[derive(clap::Args)]
pub struct Target {
    /// Ask another pod's agent, at a URL such as https://redis-0.redis:9121
    #[arg(long)]
    pub url: Option<Url>,
}

impl Target {
    /// The agent has its own settings, so mistakes in the caller's do not stand in the way.
    pub fn agent(&self, flags: &Flags) -> Result<Agent, ExitCode> {
        let settings = settings::best_effort(flags);
        let Some(url) = &self.url else {
            return Ok(Agent::Socket(RunDir::new(&settings.run_dir).agent_socket()));
        };
        if url.tls && settings.tls.is_none() {
            return Err(exit::bad_usage(
                "an https URL needs a CA to check the agent against; set `tls_dir`",
            ));
        }
        Ok(Agent::Remote(url.clone(), secrets::open_pod(settings).dialer))
    }
}

/// This pod, by the last good settings if the present ones are bad.
pub fn pod(flags: &Flags) -> Result<PodContext, ExitCode> {
    settings::load_in_force(flags)
        .map(|loaded| secrets::open_pod(loaded.settings))
        .map_err(exit::bad_usage)
}

/// For commands that bad settings must not stop: the last good ones, else whatever can be read.
pub fn settings_in_force(flags: &Flags) -> (Settings, Option<Mistakes>) {
    match settings::load_read_only(flags) {
        Ok(loaded) => (loaded.settings, loaded.mistakes),
        Err(mistakes) => (settings::best_effort(flags), Some(mistakes)),
    }
}

pub fn unreachable(fault: &Fault) -> ExitCode {
    exit::failed(format_args!("{fault}; check that `redis-agent serve` runs, and read its log"))
}
