//! A status as a person reads it.

use std::time::Duration;

use crate::cli::print::table;
use crate::doctor::plan::dropped_directives;
use crate::model::state::Pause;
use crate::model::status::backup::{BackupReport, StandbyReport};
use crate::model::status::secrets::Rotating;
use crate::model::status::{MemberSummary, ServerSummary, Status};
use crate::model::text::mebibytes;
use crate::model::{ActionRecord, Role, Topology};

pub fn describe(status: &Status, members: &[MemberSummary]) -> String {
    let mut parts = vec![table(&this_pod(status))];
    parts.extend(status.cluster.as_ref().map(ToString::to_string));
    parts.extend(status.replication.as_ref().map(ToString::to_string));
    parts.extend(status.sentinel.as_ref().map(ToString::to_string));
    if !members.is_empty() {
        parts.push(table(&group(members)));
    }
    let problems: Vec<String> =
        status.troubles.iter().map(|trouble| format!("  {}: {trouble}", trouble.cause)).collect();
    if !problems.is_empty() {
        parts.push(format!("Problems\n{}", problems.join("\n")));
    }
    parts.iter().map(|part| part.trim_end()).collect::<Vec<_>>().join("\n\n")
}

fn this_pod(status: &Status) -> Vec<[String; 2]> {
    let Status { launch, config, secrets, .. } = status;
    let ready = match &status.not_ready {
        Some(why) => format!("no, {}: {why}", why.cause),
        None => "yes".into(),
    };
    let group = status.group.as_ref().map(|group| format!(", group {group}")).unwrap_or_default();
    let topology = format!("{}{group}", status.topology.map_or("unknown", Topology::as_str));
    let sidecar = if status.sidecar_running { &status.agent_version } else { "not running" };
    let pause = |pause: &Pause| match pause.until {
        Some(end) => format!("until {end}"),
        None => "until `resume`".into(),
    };
    let action =
        |it: &ActionRecord| format!("{}, {}: {}", it.action, it.state.as_str(), it.message);
    let rotation = |it: &Rotating| format!("is being replaced, waiting for {}", it.waiting_for);
    let list = |items: &[String]| Some(items.join("; ")).filter(|text| !text.is_empty());
    let rows = [
        ("Ready", Some(ready)),
        ("Role", Some(role(status.role))),
        ("Topology", Some(topology)),
        ("Address", status.announce.as_ref().map(ToString::to_string)),
        ("Server", Some(status.server.as_ref().map_or("not answering".into(), server))),
        (
            "Follows",
            status.standby.as_ref().map(standby).or(status.server.as_ref().and_then(follows)),
        ),
        ("Backup", status.backup.as_ref().map(backup)),
        ("Certificate", status.certificate_expiry.map(|expiry| format!("expires {expiry}"))),
        ("CA", secrets.ca_rotation.as_ref().map(rotation)),
        ("Password", secrets.password_rotation.as_ref().map(rotation)),
        ("Sidecar", Some(sidecar.into())),
        ("Paused", status.paused.as_ref().map(pause)),
        ("Draining", status.draining.then(|| "yes".into())),
        ("Action", status.action.as_ref().map(action)),
        ("Needs restart", list(&config.pending_restart)),
        ("Dropped", list(dropped_directives(status))),
        ("Warnings", launch.as_ref().and_then(|launch| list(&launch.warnings))),
    ];
    rows.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).collect()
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

fn group(members: &[MemberSummary]) -> Vec<[String; 7]> {
    let or_dash = |value: Option<String>| value.unwrap_or_else(|| "-".into());
    let row = |member: &MemberSummary| {
        let server = member.server.as_ref();
        let readiness = match (&member.unreachable, &member.not_ready) {
            (Some(why), _) => format!("unknown: {why}"),
            (None, Some(why)) => format!("no: {}", why.cause),
            (None, None) => "yes".into(),
        };
        [
            member.address.to_string(),
            or_dash(member.shard.clone()),
            role(member.role),
            or_dash(server.map(|server| server.keys.to_string())),
            or_dash(member.lag_among(members).map(|bytes| format!("{bytes} B"))),
            or_dash(member.certificate_expiry.map(|expiry| expiry.to_string())),
            if member.paused { format!("{readiness} (paused)") } else { readiness },
        ]
    };
    let header = ["MEMBER", "SHARD", "ROLE", "KEYS", "LAG", "CERTIFICATE EXPIRES", "READY"]
        .map(String::from);
    [header].into_iter().chain(members.iter().map(row)).collect()
}

fn role(role: Option<Role>) -> String {
    role.map_or("unknown", Role::as_str).into()
}
