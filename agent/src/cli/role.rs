//! `role`: one word, or a failure while the role is unknown.

use std::process::ExitCode;

use super::probe;
use super::target::Target;
use crate::model::Role;
use crate::settings::{self, Flags};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    let word = |role: &str| match role == Role::Replica.as_str() {
        true => settings::best_effort(flags).agent.replica_word,
        false => role.to_owned(),
    };
    probe::ask(flags, &args.target, "/role", word).await
}
