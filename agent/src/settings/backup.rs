//! The settings of backups, of a restore and of a standby.

use super::raw::RawSettings;
use crate::model::backup::{BackupSettings, keys};
use crate::model::source::{self, SourceSettings};
use crate::model::{Settings, Topology};

/// A Sentinel holds no data, and may share its settings with the data members.
pub fn read(raw: &mut RawSettings, settings: &mut Settings) {
    if settings.topology == Topology::Sentinel {
        return;
    }
    (settings.backup, settings.source) = (backup(raw), source(raw));
    let has_no_list = settings.topology != Topology::Standalone && settings.group.peers.is_empty();
    let needs_list = "needs `peers`, so that the members can agree";
    let for_clusters = "works only outside a cluster; to move a cluster in, give `restore_url` \
                        an RDB file of each of its shards";
    for (key, is_wrong, why) in [
        ("backup_schedule", !raw.has("backup_url"), "needs `backup_url`"),
        ("backup_url", has_no_list, needs_list),
        ("restore_url", has_no_list, needs_list),
        ("source", has_no_list, needs_list),
        ("source", settings.topology == Topology::Cluster, for_clusters),
        ("source", raw.has("restore_url"), "would overwrite `restore_url`; set one of the two"),
        (
            "source_tls_ca_file",
            settings.source.as_ref().is_some_and(|source| !source.tls),
            "has no effect without TLS; write `source` as rediss://",
        ),
        ("source_user", !raw.has("source_password_file"), "needs `source_password_file`"),
    ] {
        if is_wrong && raw.has(key) {
            raw.fault(key, why);
        }
    }
}

fn backup(raw: &mut RawSettings) -> BackupSettings {
    let recipients = raw.list("backup_recipients");
    if let Err(why) = keys::recipients(&recipients) {
        raw.fault("backup_recipients", why);
    }
    let restore = raw.list("restore_url").into_iter();
    let restore =
        restore.filter_map(|url| url.parse().map_err(|why| raw.fault("restore_url", why)).ok());
    let (restore, credentials_dir) = (restore.collect(), raw.path("backup_credentials_dir"));
    BackupSettings {
        url: raw.parsed("backup_url", str::parse),
        schedule: raw.parsed("backup_schedule", str::parse),
        keep: raw.parsed("backup_keep", str::parse),
        recipients,
        identity_file: raw.path("backup_identity_file"),
        instance_credentials: raw.switch("backup_instance_credentials").unwrap_or(false),
        restore,
        restore_credentials_dir: raw.path("restore_credentials_dir").or(credentials_dir.clone()),
        credentials_dir,
    }
}

fn source(raw: &mut RawSettings) -> Option<SourceSettings> {
    let (endpoint, tls) = raw.parsed("source", source::parse_url)?;
    Some(SourceSettings {
        endpoint,
        tls,
        user: raw.text("source_user"),
        password_file: raw.path("source_password_file"),
        ca_file: raw.path("source_tls_ca_file"),
    })
}
