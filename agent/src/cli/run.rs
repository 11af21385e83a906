//! `run`: `launch` and `serve` in one process tree.

use std::ffi::OsString;
use std::process::ExitCode;

use super::exit;
use crate::settings::{self, Flags};
use crate::store::run_dir::RunDir;
use crate::tasks::supervise::Supervisor;

#[derive(clap::Args)]
pub struct Args {
    /// Passed on to the server, as for `launch`
    #[arg(last = true)]
    server_args: Vec<OsString>,
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    // `launch` reports bad settings, and its exit ends the run.
    let wanted = settings::load_or_last_good(flags)
        .map_or_else(|_| settings::best_effort(flags), |loaded| loaded.wanted);
    let supervisor = Supervisor {
        run_dir: RunDir::new(&wanted.run_dir),
        flags: flags.to_args(),
        server_args: args.server_args,
        drain_timeout: wanted.agent.drain_timeout,
    };
    supervisor
        .run()
        .await
        .map_or_else(|error| exit::failed(format_args!("{error:#}")), ExitCode::from)
}
