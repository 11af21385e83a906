//! `replace-stuck-pods`: what the chart's Job runs beside a rolling update.

use std::process::ExitCode;
use std::time::Duration;

use super::exit;
use crate::kubernetes::Account;
use crate::kubernetes::rollout::replace_stuck_pods;
use crate::model::time::parse_duration;
use crate::settings::{self, Flags};

#[derive(clap::Args)]
pub struct Args {
    /// StatefulSets in this pod's namespace
    #[arg(required = true)]
    stateful_sets: Vec<String>,
    /// A pod to replace even though it serves
    #[arg(long)]
    also: Vec<String>,
    /// How long the update may take
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
}

pub async fn run(flags: &Flags, Args { stateful_sets, also, timeout }: Args) -> ExitCode {
    let settings = settings::best_effort(flags);
    let account = Account::of(&settings);
    let update = replace_stuck_pods(&account, stateful_sets, &also, settings.network.port);
    match tokio::time::timeout(timeout, update).await {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => exit::failed(format_args!(
            "{error:#}; the service account needs `get` on these StatefulSets, and `get` and \
             `delete` on their pods"
        )),
        Err(_) => exit::with(exit::STILL_RUNNING, "some pods still have the old template"),
    }
}
