//! The command line, with one file per command. These files only wire the parts together.

mod account;
mod actions;
mod backups;
mod completions;
mod doctor;
pub mod exit;
mod install;
mod launch;
mod logging;
pub mod print;
mod probe;
mod progress;
mod prompt;
mod render;
mod role;
mod rollout;
mod run;
mod serve;
mod set;
pub mod status;
pub mod target;
mod unclear;
mod wording;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::settings::Flags;

/// Runs beside one Redis, Valkey or Sentinel server, and handles its health checks, failover,
/// certificates and passwords. If something is wrong, start with the status and doctor commands.
#[derive(Parser)]
#[command(name = "redis-agent", version, after_help = exit::HELP, verbatim_doc_comment)]
struct Cli {
    // First, because reading the command takes its flags out of the matches.
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Copy this program into a directory, so that the Redis container can run it
    Install(install::Args),
    /// Check the config, wait until it is safe to start, and start the server
    Launch(launch::Args),
    /// Run the sidecar, which serves probes and metrics and carries out actions
    Serve,
    /// Run the server and the sidecar together in one container
    Run(launch::Args),
    /// Print the redis.conf that the server would get, with secrets hidden
    Render(render::Args),
    /// Run a liveness, readiness or startup probe, and exit with 0 if it passes
    Probe(probe::Args),
    /// Print this server's role: primary, replica or sentinel
    Role(role::Args),
    /// Show this server and its group. It works even if they are down
    Status(status::Args),
    /// Look for problems, and say how to fix each one
    Doctor(doctor::Args),
    /// Open redis-cli or valkey-cli on this pod's server, already logged in
    Cli(prompt::Args),
    #[command(flatten)]
    Action(actions::Action),
    /// List the backups, or download one and verify it
    Backups(backups::Args),
    /// Create, change or delete an ACL user
    Account(account::Args),
    /// Change one redis.conf directive on the running server
    Set(set::Args),
    /// The part of `drain --stop` that outlives a preStop hook
    #[command(hide = true)]
    StopLater,
    /// Delete the failing pods that a rolling update would never reach
    #[command(hide = true)]
    ReplaceStuckPods(rollout::Args),
    /// The child process that reads and writes an object store
    #[command(hide = true)]
    StorageWorker,
    /// Print a completion script for a shell
    Completions {
        /// The shell that you use
        shell: clap_complete::Shell,
    },
}

fn grammar() -> clap::Command {
    Flags::offer_to_subcommands(Cli::command())
}

fn parse() -> Result<Cli, String> {
    let mut grammar = grammar();
    let mut matches = grammar.get_matches_mut();
    unclear::check(&grammar, &matches)?;
    let own = matches.subcommand().map(|(_, own)| own);
    wording::start(own.is_some_and(|own| own.try_contains_id("url").unwrap_or(false)));
    Ok(Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit()))
}

pub fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    crate::client::stream::use_only_built_in_resolvers();
    let Cli { command, flags } = match parse() {
        Ok(cli) => cli,
        Err(why) => return exit::bad_usage(why),
    };
    match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()
    {
        Ok(runtime) => {
            let code = runtime.block_on(dispatch(command, &flags));
            // Dropping the runtime would block on any DNS lookup that has already timed out.
            runtime.shutdown_background();
            code
        }
        Err(error) => exit::failed(format_args!("cannot start: {error}")),
    }
}

async fn dispatch(command: Command, flags: &Flags) -> ExitCode {
    if matches!(
        command,
        Command::Serve
            | Command::Run(_)
            | Command::Launch(_)
            | Command::ReplaceStuckPods(_)
            | Command::Action(actions::Action::Drain { .. })
    ) {
        logging::start(flags);
    }
    match command {
        Command::Install(args) => install::run(&args),
        Command::Launch(args) => Box::pin(launch::run(flags, args)).await,
        Command::Render(args) => Box::pin(render::run(flags, args)).await,
        Command::Account(args) => Box::pin(account::run(flags, args)).await,
        Command::Set(args) => Box::pin(set::run(flags, args)).await,
        Command::Serve => Box::pin(serve::run(flags)).await,
        Command::Run(args) => Box::pin(run::run(flags, args)).await,
        Command::Probe(args) => Box::pin(probe::run(flags, args)).await,
        Command::Role(args) => Box::pin(role::run(flags, args)).await,
        Command::Status(args) => Box::pin(status::run(flags, args)).await,
        Command::Doctor(args) => Box::pin(doctor::run(flags, args)).await,
        Command::Cli(args) => prompt::run(flags, args),
        Command::Backups(args) => Box::pin(backups::run(flags, args)).await,
        Command::Action(actions::Action::Backup { stdout: true, .. }) => {
            Box::pin(backups::to_stdout(flags)).await
        }
        Command::StorageWorker => Box::pin(crate::backup::worker::serve())
            .await
            .map_or_else(exit::failed, |()| ExitCode::SUCCESS),
        Command::Action(action) => Box::pin(actions::run(flags, action)).await,
        Command::StopLater => Box::pin(actions::stop_later(flags)).await,
        Command::ReplaceStuckPods(args) => Box::pin(rollout::run(flags, args)).await,
        Command::Completions { shell } => completions::run(shell, &grammar()),
    }
}
