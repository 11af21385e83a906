//! `role`: one word, or a failure while the role is unknown.

use std::process::ExitCode;

use super::probe;
use super::target::Target;
use crate::model::Role;
use crate::settings::{self, Flags};

#[derive(clap::Args)]
pub struct Args {
    /// Also print the epoch, a number that rises with each new primary
    #[arg(long)]
    epoch: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    let word = |answer: &str| match answer.strip_prefix(Role::Replica.as_str()) {
        Some(rest) => settings::best_effort(flags).agent.replica_word + rest,
        None => answer.to_owned(),
    };
    probe::ask(flags, &args.target, if args.epoch { "/role?epoch" } else { "/role" }, word).await
}
