//! `probe`: the liveness, readiness and startup probes, as exit codes.

use std::process::ExitCode;
use std::time::Duration;

use super::target::{self, Target};
use super::{exit, print};
use crate::health::liveness;
use crate::secrets;
use crate::settings::Flags;

const DEADLINE: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Args {
    /// The probe to run
    kind: Kind,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// Fails only if the server has started and then hangs. It works without the sidecar
    Live,
    /// Passes if clients can connect and the server has data that is safe to serve
    Ready,
    /// Passes once clients can connect, with TLS and the password as configured
    Startup,
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    match args.kind {
        Kind::Live if args.target.url.is_none() => live(flags).await,
        Kind::Live => ask(flags, &args.target, "/livez", str::to_owned).await,
        Kind::Ready => ask(flags, &args.target, "/readyz", str::to_owned).await,
        Kind::Startup => ask(flags, &args.target, "/startupz", str::to_owned).await,
    }
}

/// On success, prints the reply as `word` translates it. Otherwise it fails with the reason.
pub async fn ask(
    flags: &Flags,
    target: &Target,
    path: &str,
    word: impl Fn(&str) -> String,
) -> ExitCode {
    let reply = match target.agent(flags) {
        Ok(agent) => agent.get(path, DEADLINE).await,
        Err(code) => return code,
    };
    match reply {
        Ok(reply) if reply.status.is_success() => {
            print::out(word(&reply.text()));
            ExitCode::SUCCESS
        }
        Ok(reply) => exit::failed(reply.text()),
        Err(fault) => target::unreachable(&fault),
    }
}

/// Bad settings prove nothing about the server, so they never fail the liveness probe.
async fn live(flags: &Flags) -> ExitCode {
    let (settings, _) = target::settings_in_force(flags);
    match liveness::check(&secrets::open_pod(settings)).await {
        Ok(why) => {
            print::out(why);
            ExitCode::SUCCESS
        }
        Err(problem) => exit::failed(format_args!("{}: {problem}", problem.cause)),
    }
}
