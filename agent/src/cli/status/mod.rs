//! `status`: this server and its group. It helps most when things are broken.

mod logins;
mod members;
mod text;

use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use super::print;
use super::target::{self, Target};
use crate::client::agent::Agent;
use crate::health::local::Observer;
use crate::health::report::History;
use crate::health::{self, volume};
use crate::model::status::{MemberSummary, Status};
use crate::model::{Authority, Cause, Fault, Problem, RoleAssessment};
use crate::pod::PodContext;
use crate::secrets;
use crate::settings::Flags;
use crate::sidecar::topology::Reconciler;

const AGENT_DEADLINE: Duration = Duration::from_secs(3);
const GROUP_DEADLINE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Print the status as JSON, with full addresses and every field
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    members: Vec<MemberSummary>,
    #[serde(skip)]
    logins: Option<String>,
}

/// Exits 0 whenever it prints a report, even if the server is unhealthy.
pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    let report = match &args.target.url {
        Some(_) => remote(flags, &args.target).await,
        None => Ok(local(flags, args.json).await),
    };
    match report {
        Ok(report) if args.json => print::json(&report),
        Ok(report) => print::out(text::describe(&report)),
        Err(code) => return code,
    }
    ExitCode::SUCCESS
}

async fn remote(flags: &Flags, target: &Target) -> Result<Report, ExitCode> {
    let status = ask(&target.agent(flags)?).await.map_err(|fault| target::unreachable(&fault))?;
    Ok(Report { status, members: Vec::new(), logins: None })
}

async fn local(flags: &Flags, is_json: bool) -> Report {
    let (settings, mistakes) = target::settings_in_force(flags);
    let pod = secrets::open_pod(settings);
    let mut status = of(&pod).await;
    status
        .troubles
        .extend(mistakes.filter(|_| !status.sidecar_running).map(|mistakes| mistakes.problem()));
    let group = &pod.settings.group;
    let members = join_all(group.peers.iter().chain(&group.sentinels).map(async |member| {
        let status = if group.is_me(member) {
            Ok(status.clone())
        } else {
            pod.dialer.agent_status(member).await
        };
        MemberSummary::new(member, status.map_err(|fault| fault.to_string()))
    }));
    let logins = if is_json { None } else { logins::describe(&pod, &status).await };
    Report { members: members.await, logins, status }
}

/// Asks the sidecar for the status. If that fails, it observes the server itself, read-only.
pub async fn of(pod: &PodContext) -> Status {
    let fault = match ask(&Agent::Socket(pod.run_dir.agent_socket())).await {
        Ok(status) => return status,
        Err(fault) => fault,
    };

    let snapshot = Observer::new(pod).look().await;
    let mut assessment = RoleAssessment::default();
    let volume = volume::Reader::default().read(pod).await;
    if let Some(info) = snapshot.info().filter(|info| !info.loading())
        && !volume.state.as_ref().is_err_and(|problem| problem.cause == Cause::VolumeStalled)
        && let Ok(Ok(pass)) = tokio::time::timeout(
            GROUP_DEADLINE,
            Reconciler::new(pod.settings.topology).reconcile(
                pod,
                &snapshot,
                Authority { read_only: true, ..pod.authority() },
            ),
        )
        .await
    {
        assessment = RoleAssessment { run_id: info.run_id().to_owned(), ..pass.assessment };
    }
    let health = health::report::judge(pod, &snapshot, &assessment, History::default());
    let mut status = health::report::status(pod, &snapshot, &assessment, &health, volume);
    let no_sidecar = Problem::new(
        Cause::SidecarDown,
        fault.to_string(),
        "start `redis-agent serve`, or read its log. The server keeps running without it, but the pod is not ready",
    );
    // The kubelet asks the sidecar, so without one the pod is not ready.
    match status.not_ready {
        Some(_) => status.troubles.push(no_sidecar),
        None => (status.ready, status.not_ready) = (false, Some(no_sidecar)),
    }
    status
}

async fn ask(agent: &Agent) -> Result<Status, Fault> {
    agent.get("/v1/status", AGENT_DEADLINE).await?.json().map_err(|kind| Fault::new(agent, kind))
}
