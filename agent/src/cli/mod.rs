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

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::settings::Flags;

/// Looks after one Redis, Valkey or Sentinel server from inside its pod.
#[derive(Parser)]
#[command(name = "redis-agent", version, after_help = exit::HELP)]
struct Cli {
    // First, because reading the command takes its flags out of the matches.
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Copy this binary into a directory, for a container with another image
    Install(install::Args),
    /// Check the config, wait at the start gate, then become the server
    Launch(launch::Args),
    /// Be the sidecar: probes, metrics, rotation and actions
    Serve,
    /// Be `launch` and `serve` in one process tree
    Run(launch::Args),
    /// Print the server's config, with secrets masked
    Render(render::Args),
    /// Exit 0 if the server is live, ready or started
    Probe(probe::Args),
    /// Print `primary`, `replica` or `sentinel`
    Role(role::Args),
    /// Show this server and its group, also when the server or the sidecar is dead
    Status(status::Args),
    /// Find out why it does not work, with a cure for each finding
    Doctor(doctor::Args),
    /// Open redis-cli or valkey-cli on this pod's server, with TLS and the password in place
    Cli(prompt::Args),
    #[command(flatten)]
    Action(actions::Action),
    /// List the backups, or read one back and check it
    Backups(backups::Args),
    /// Make, change or delete an ACL user
    Account(account::Args),
    /// Change one directive on the running server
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
    Completions { shell: clap_complete::Shell },
}

fn grammar() -> clap::Command {
    Flags::offer_to_subcommands(Cli::command())
}

fn parse() -> Result<Cli, String> {
    let mut grammar = grammar();
    let mut matches = grammar.get_matches_mut();
    unclear::check(&grammar, &matches)?;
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
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
        Command::Action(action) => Box::pin(actions::run(flags, action)).await,
        Command::StopLater => Box::pin(actions::stop_later(flags)).await,
        Command::ReplaceStuckPods(args) => Box::pin(rollout::run(flags, args)).await,
        Command::Completions { shell } => completions::run(shell, &grammar()),
    }
}
