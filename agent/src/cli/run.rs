//! `run`: `launch` and `serve` in one process tree.

use std::process::ExitCode;

use super::{exit, launch, target};
use crate::launch::supervise::Supervisor;
use crate::settings::Flags;
use crate::store::run_dir::RunDir;

pub async fn run(flags: &Flags, args: launch::Args) -> ExitCode {
    // `launch` reports bad settings, and its exit ends the run.
    let (settings, _) = target::settings_in_force(flags);
    let supervisor = Supervisor {
        run_dir: RunDir::new(&settings.run_dir),
        flags: flags.to_args(),
        server_args: args.server_args,
        drain_timeout: settings.agent.drain_timeout,
    };
    supervisor.run().await.map_or_else(exit::failed, ExitCode::from)
}
