//! `serve`: the sidecar. It survives bad settings or secrets, as an exit can block the server.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

use super::exit;
use crate::settings::{self, Flags};
use crate::sidecar::Sidecar;
use crate::{api, secrets};

pub async fn run(flags: &Flags) -> ExitCode {
    serve(flags)
        .await
        .map_or_else(|error| exit::failed(format_args!("{error:#}")), |()| ExitCode::SUCCESS)
}

async fn serve(flags: &Flags) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (settings, bad_settings) = match settings::load_in_force(flags) {
        Ok(loaded) => {
            loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            (loaded.settings, None)
        }
        Err(mistakes) => (settings::best_effort(flags), Some(mistakes.problem())),
    };
    let (version, topology) = (env!("CARGO_PKG_VERSION"), settings.topology.as_str());
    tracing::info!(
        "redis-agent {version} serves a {topology} server, with HTTP on port {}",
        settings.network.http_port
    );
    let pod = secrets::open_pod(settings);
    let run_dir = pod.run_dir.clone();
    let (sidecar, start_anew) =
        Sidecar::start(flags, pod, bad_settings).context("start the sidecar's tasks")?;
    let router = api::router(sidecar.clone());
    tokio::spawn(api::serve_tcp(router.clone(), sidecar.pod));
    tokio::spawn(api::serve_socket(router, run_dir));
    // Every step is safe to interrupt, so there is nothing to wait for.
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        asked = start_anew => {
            asked.context("the sidecar's tasks ended")?;
            tracing::info!("starting anew with the changed settings");
            let error = Command::new("/proc/self/exe").arg0("redis-agent").arg("serve").args(flags.to_args()).exec();
            Err(anyhow!(error).context("start anew"))
        }
    }
}
