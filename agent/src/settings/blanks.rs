//! What becomes of a setting that a variable or the file gives as empty text.
//!
//! A template writes an empty value for "not set", but also when it fails. So it is refused where a
//! failed template would leave the server unprotected or its data in the wrong place.

use super::flags::CONFIG;
use super::raw::RawSettings;
use crate::model::Settings;

pub fn judge(raw: &mut RawSettings, settings: &Settings, has_file: bool) {
    let is_open = settings.auth.password.is_none() && !raw.has("password_variable");
    for (key, source) in raw.blanks() {
        let without_it = match key {
            CONFIG if !has_file => "to run without a settings file",
            "topology" => "for a standalone server",
            "data_dir" => "to use /data",
            "bind" => "to listen on all addresses",
            "tls_dir" | "tls_cert_file" if settings.tls.is_none() => "to run without TLS",
            "password_file" | "password_variable" if is_open => "to run without a password",
            "restore_url" | "source" => "to start a new group empty",
            "backup_recipients" if settings.backup.url.is_some() => "to back up unencrypted",
            // The downward API gives empty text for a label that the pod lacks.
            "zone" => continue,
            _ => {
                raw.warnings.push(format!("`{key}` is empty, which counts as not set"));
                continue;
            }
        };
        raw.fault_at(key, source, format!("is empty; give it a value, or remove it {without_it}"));
    }
}
