//! The `redis_agent_*` families: what only the agent knows.

use std::collections::{BTreeMap, BTreeSet};

use super::Scrape;
use super::families::Families;
use crate::model::reload::{ReloadKind, ReloadOutcome};
use crate::model::status::Status;
use crate::model::status::cluster::ShardReport;
use crate::model::status::sentinel::SentinelReport;
use crate::model::{ActionState, Request, Role, Timestamp};

pub fn write(out: &mut Families, scrape: &Scrape) {
    let version = [("version", scrape.status.agent_version.as_str())];
    out.add("redis_agent_build_info", "Always 1; the label is the release.", [(version, 1.0)]);
    health(out, scrape.status);
    inputs(out, scrape.status);
    counts(out, scrape);
    backups(out, scrape.status);
    if let Some(report) = &scrape.status.cluster {
        let help = "Slots that this node is importing or migrating.";
        out.count("redis_agent_cluster_open_slots", help, report.open_slots.len());
        let is_own = |shard: &&ShardReport| shard.nodes.iter().any(|node| node.id == report.node);
        let slots = report.shards.iter().find(is_own).map_or(0, |shard| shard.slots.len());
        out.count("redis_agent_cluster_shard_slots", "Slots that this node's shard owns.", slots);
    }
    if let Some(lease) = scrape.status.replication.as_ref().and_then(|it| it.lease.as_ref()) {
        let help = "1 if a follower could take over from the primary right now.";
        out.flag("redis_agent_lease_failover_ready", help, lease.can_fail_over);
    }
    if let Some(report) = &scrape.status.sentinel {
        sentinel(out, report);
    }
}

fn health(out: &mut Families, status: &Status) {
    out.flag("redis_agent_ready", "1 if the pod is fit to serve.", status.ready);
    let cause = status.not_ready.iter().map(|problem| ([("cause", problem.cause.as_str())], 1.0));
    out.add("redis_agent_not_ready", "1 for the reason that the pod is not ready.", cause);
    let troubles: BTreeSet<_> =
        status.troubles.iter().map(|problem| problem.cause.as_str()).collect();
    let troubles = troubles.into_iter().map(|cause| ([("cause", cause)], 1.0));
    out.add("redis_agent_trouble", "1 for each other thing that is wrong.", troubles);
    let roles = [Role::Primary, Role::Replica, Role::Sentinel]
        .map(|role| ([("role", role.as_str())], f64::from(status.role == Some(role))));
    out.add("redis_agent_role", "1 for the confirmed role; all 0 while it is unknown.", roles);
    out.flag("redis_agent_paused", "1 while the agent is paused.", status.paused.is_some());
    out.flag("redis_agent_draining", "1 once the pod has been told to drain.", status.draining);
    let help = "Size of the data files that were set aside, until a person deletes them.";
    out.number("redis_agent_set_aside_bytes", help, status.set_aside_bytes.map(|it| it as f64));
}

fn inputs(out: &mut Families, status: &Status) {
    let expiry = status.secrets.served.as_ref().map(|served| served.not_after.seconds() as f64);
    let help = "When the certificate that the client port serves expires.";
    out.number("redis_agent_certificate_expiry_timestamp_seconds", help, expiry);
    let validity = status.certificate_start.zip(status.certificate_expiry);
    let lifetime = validity.map(|(start, end)| end.since(start).as_secs_f64());
    let help = "For how long that certificate was issued.";
    out.number("redis_agent_certificate_lifetime_seconds", help, lifetime);
    let expiry = status.issuer_expiry.map(|end| end.seconds() as f64);
    let help = "When the first of the CAs above that certificate expires, the root included.";
    out.number("redis_agent_issuer_expiry_timestamp_seconds", help, expiry);
    let validity = status.issuer_start.zip(status.issuer_expiry);
    let lifetime = validity.map(|(start, end)| end.since(start).as_secs_f64());
    out.number("redis_agent_issuer_lifetime_seconds", "For how long that CA was issued.", lifetime);
    let failing = ReloadKind::ALL.map(|kind| {
        let is_failing = match kind {
            ReloadKind::Settings => status.bad_settings.is_some(),
            ReloadKind::Config => status.config.failing.is_some(),
            _ => status.secrets.failing.contains_key(&kind),
        };
        ([("kind", kind.as_str())], f64::from(is_failing))
    });
    out.add("redis_agent_reload_failing", "1 while a mounted input is not in force.", failing);
    let help = "Directives whose new value waits for a restart.";
    out.count("redis_agent_config_pending_restart", help, status.config.pending_restart.len());
    let help = "Directives of the user's that this server lacks.";
    out.count("redis_agent_config_dropped_directives", help, status.config.dropped.len());
}

/// Series that alerts watch start at 0, because `increase` misses one that first appears at 1.
fn counts(out: &mut Families, scrape: &Scrape) {
    let reloads = ReloadKind::ALL.into_iter().flat_map(|kind| {
        ReloadOutcome::NAMES.map(|outcome| {
            let count = scrape.reloads.get(&(kind, outcome)).copied().unwrap_or(0);
            ([("kind", kind.as_str()), ("outcome", outcome)], count as f64)
        })
    });
    out.add("redis_agent_reloads_total", "Reloads of changed files, by outcome.", reloads);

    let mut actions = BTreeMap::from(Request::NAMES.map(|name| ((name, ActionState::Failed), 0)));
    actions.extend(scrape.actions);
    let actions = actions.into_iter().map(|((action, outcome), count)| {
        ([("action", action), ("outcome", outcome.as_str())], count as f64)
    });
    out.add("redis_agent_actions_total", "Requested actions, by outcome.", actions);
}

fn backups(out: &mut Families, status: &Status) {
    let age = |time: Timestamp| status.at.since(time).as_secs_f64();
    if let Some(report) = &status.backup {
        let last = report.last.as_ref();
        let help = "The instant that the newest whole backup holds.";
        out.number(
            "redis_agent_backup_timestamp_seconds",
            help,
            last.map(|it| it.taken_at.seconds() as f64),
        );
        out.number(
            "redis_agent_backup_size_bytes",
            "The stored size of the newest backup.",
            last.map(|it| it.bytes as f64),
        );
        let duration = last.map(|it| it.finished_at.since(it.taken_at).as_secs_f64());
        out.number(
            "redis_agent_backup_duration_seconds",
            "How long the newest backup took.",
            duration,
        );
        let help = "1 if this agent's latest backup failed, and none has been taken since.";
        out.flag("redis_agent_backup_failing", help, report.failure.is_some());
        let help =
            "Time since the first scheduled time that has had no backup; 0 if there is none.";
        let overdue = report.next.map(|_| report.overdue_since.map_or(0.0, age));
        out.number("redis_agent_backup_overdue_seconds", help, overdue);
    }
    if let Some(report) = &status.standby {
        out.flag(
            "redis_agent_standby_link_up",
            "1 while this standby member gets its data.",
            report.link_up,
        );
        let help = "Bytes of the source's stream that this member lacks.";
        out.number("redis_agent_standby_lag_bytes", help, report.lag_bytes.map(|it| it as f64));
        let help = "Time since this member last held all that the source did.";
        out.number("redis_agent_standby_lag_seconds", help, report.caught_up_at.map(age));
    }
}

fn sentinel(out: &mut Families, report: &SentinelReport) {
    let help = "1 if this Sentinel reaches enough others for a failover.";
    out.flag("redis_agent_sentinel_quorum_ok", help, report.quorum_ok);
    out.flag("redis_agent_sentinel_tilt", "1 while this Sentinel is in TILT.", report.tilt);
    let help = "Sentinels that this one counts in an election, itself included.";
    out.count("redis_agent_sentinel_known_peers", help, report.known_peers);
    let expected = Some(report.expected_peers as f64).filter(|count| *count > 0.0);
    out.number("redis_agent_sentinel_expected_peers", "Sentinels in the settings.", expected);
}
