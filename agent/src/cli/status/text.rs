//! A status as a person reads it.

use std::time::Duration;

use super::Report;
use super::members::Members;
use crate::cli::print::wrapped;
use crate::cli::wording::{self, adapted};
use crate::doctor::plan::dropped_directives;
use crate::model::advice::effect_on_clients_of;
use crate::model::state::Pause;
use crate::model::status::backup::{BackupReport, StandbyReport};
use crate::model::status::secrets::Rotating;
use crate::model::status::{ServerSummary, Status};
use crate::model::text::mebibytes;
use crate::model::{ActionRecord, Problem, Role, Topology};

pub fn describe(report: &Report) -> String {
    let status = &report.status;
    let members = Members::new(status, &report.members);
    let rows = this_pod(report);
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let row = |(name, value): &(&str, String)| {
        let value = if *name == ADDRESS { value.clone() } else { members.shorten(value) };
        wrapped(&format!("{name:width$}  "), &adapted(value))
    };
    let mut parts = vec![rows.iter().map(row).collect::<Vec<_>>().join("\n")];
    let summaries = [
        status.cluster.as_ref().map(ToString::to_string),
        status.replication.as_ref().map(ToString::to_string),
        status.sentinel.as_ref().map(ToString::to_string),
    ];
    parts.extend(summaries.iter().flatten().map(|summary| {
        let line = |line: &str| {
            let indent = if line.starts_with(' ') { "  " } else { "" };
            wrapped(indent, &members.shorten(line))
        };
        summary.lines().map(line).collect::<Vec<_>>().join("\n")
    }));
    parts.extend(members.table());
    let troubles = status.troubles.iter().filter(|it| Some(*it) != status.not_ready.as_ref());
    parts.extend(status.not_ready.iter().chain(troubles).map(|problem| {
        let [detail, cure] = [&problem.detail, &problem.cure].map(|text| members.shorten(text));
        let short = Problem { cause: problem.cause.clone(), detail, cure };
        let clients = effect_on_clients_of(status, problem);
        format!("PROBLEM {}\n{}", problem.cause, wording::explained(&short, clients))
    }));
    parts.join("\n\n")
}

/// The one row that keeps the full name.
const ADDRESS: &str = "Address";

fn this_pod(Report { status, logins, .. }: &Report) -> Vec<(&'static str, String)> {
    let Status { launch, config, secrets, .. } = status;
    let ready = match &status.not_ready {
        Some(why) => format!("no; see the problem {} below", why.cause),
        None => "yes".into(),
    };
    let release =
        wording::chart().map(|it| format!("{} in namespace {}", it.release, it.namespace));
    let group = status.group.as_ref().map(|group| format!(", group {group}")).unwrap_or_default();
    let topology = format!("{}{group}", status.topology.map_or("unknown", Topology::as_str));
    let sidecar = if status.sidecar_running { &status.agent_version } else { "not running" };
    let pause = |pause: &Pause| match pause.until {
        Some(end) => format!("until {end}"),
        None => "until you run `resume`".into(),
    };
    let action =
        |it: &ActionRecord| format!("{}, {}: {}", it.action, it.state.as_str(), it.message);
    let rotation = |it: &Rotating| format!("is being replaced, waiting for {}", it.waiting_for);
    let list = |items: &[String]| Some(items.join("; ")).filter(|text| !text.is_empty());
    let rows = [
        ("Ready", Some(ready)),
        ("Role", Some(role(status.role))),
        ("Topology", Some(topology)),
        ("Helm release", release),
        (ADDRESS, status.announce.as_ref().map(ToString::to_string)),
        ("Server", Some(status.server.as_ref().map_or("not answering".into(), server))),
        (
            "Follows",
            status.standby.as_ref().map(standby).or(status.server.as_ref().and_then(follows)),
        ),
        ("Backup", status.backup.as_ref().map(backup)),
        ("Certificate", status.certificate_expiry.map(|expiry| format!("expires {expiry}"))),
        ("CA", secrets.ca_rotation.as_ref().map(rotation)),
        ("Password", secrets.password_rotation.as_ref().map(rotation)),
        ("Logins", logins.clone()),
        ("Sidecar", Some(sidecar.into())),
        ("Paused", status.paused.as_ref().map(pause)),
        ("Draining", status.draining.then(|| "yes".into())),
        ("Action", status.action.as_ref().map(action)),
        ("Needs restart", list(&config.pending_restart)),
        ("Dropped", list(dropped_directives(status))),
        ("Warnings", launch.as_ref().and_then(|launch| list(&launch.warnings))),
    ];
    rows.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn server(server: &ServerSummary) -> String {
    let version = server.version.map_or("unknown version".into(), |version| version.to_string());
    let uptime = humantime::format_duration(Duration::from_secs(server.uptime_seconds));
    if server.role == Some(Role::Sentinel) {
        return format!("{version}, up {uptime}");
    }
    let limit = match server.maxmemory {
        0 => String::new(),
        bytes => format!(" of {}", mebibytes(bytes)),
    };
    format!(
        "{version}, up {uptime}, {} keys, {}{limit}",
        server.keys,
        mebibytes(server.used_memory)
    )
}

fn follows(server: &ServerSummary) -> Option<String> {
    Some(format!(
        "{}, link {}",
        server.primary.as_ref()?,
        if server.link_up { "up" } else { "down" }
    ))
}

fn standby(report: &StandbyReport) -> String {
    let source = report.source.as_ref().map_or("no source".into(), |it| format!("the source {it}"));
    let through = report.upstream.as_ref().filter(|_| !report.follows_source);
    let through = through.map(|it| format!(" through {it}")).unwrap_or_default();
    let lag = report.lag_bytes.map_or("not in step".into(), |bytes| format!("{bytes} B behind"));
    format!("{source}{through}, {lag}; read-only until `cutover`")
}

fn backup(report: &BackupReport) -> String {
    let last = report
        .last
        .as_ref()
        .map_or("none yet".into(), |it| format!("{}, {}", it.taken_at, mebibytes(it.bytes)));
    last + &report.next.map(|next| format!("; the next is at {next}")).unwrap_or_default()
}

fn role(role: Option<Role>) -> String {
    role.map_or("unknown", Role::as_str).into()
}
