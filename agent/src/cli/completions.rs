//! `completions`: prints a shell completion script for the commands and flags.

use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;

use super::print;

pub fn run(shell: Shell, cli: &Command) -> ExitCode {
    // The generator would offer hidden commands too.
    let public = cli.get_subcommands().filter(|command| !command.is_hide_set());
    let mut cli = Command::new("redis-agent")
        .version(env!("CARGO_PKG_VERSION"))
        .args(cli.get_arguments())
        .subcommands(public);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "redis-agent", &mut script);
    // For bash, clap_complete 4.6 spells a dash in the program's name in two ways, and then
    // completes nothing after a command.
    print::out(String::from_utf8_lossy(&script).replace("redis__subcmd__agent", "redis__agent"));
    ExitCode::SUCCESS
}
