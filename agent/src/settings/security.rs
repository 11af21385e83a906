//! Where the certificates, passwords and users are.

use std::path::PathBuf;
use std::time::Duration;

use super::mistake::Source;
use super::raw::RawSettings;
use crate::conf::credentials::{ADMIN_USER, DEFAULT_USER, GUEST_USER, TRIAL_USER};
use crate::model::{
    AuthClients, AuthSettings, KeyPairFiles, SecretSource, Settings, TlsSettings, Topology,
};

const CA_OVERLAP: Duration = Duration::from_secs(3600);

pub fn read_tls(raw: &mut RawSettings) -> Option<TlsSettings> {
    let modes =
        [("no", AuthClients::No), ("optional", AuthClients::Optional), ("yes", AuthClients::Yes)];
    let auth_clients = raw.choice("tls_auth_clients", &modes).unwrap_or(AuthClients::No);
    let verify_names = raw.switch("tls_verify_names").unwrap_or(false);
    let ca_overlap = raw.duration("ca_overlap", Duration::ZERO).unwrap_or(CA_OVERLAP);
    if !raw.has("tls_dir") && !raw.has("tls_cert_file") {
        let files = ["tls_key_file", "tls_ca_file", "tls_client_cert_file", "tls_client_key_file"];
        let mut asked: Vec<&str> = files.into_iter().filter(|key| raw.has(key)).collect();
        asked.extend((auth_clients != AuthClients::No).then_some("tls_auth_clients"));
        for key in asked {
            raw.fault(key, "TLS is off, so the server would speak plaintext; set `tls_dir`");
        }
        return None;
    }
    let dir = raw.path("tls_dir");
    let named = |raw: &mut RawSettings, key: &str| match &dir {
        Some(dir) => raw.text(key).map(|name| dir.join(name)),
        None => raw.path(key),
    };
    let mut needed = |key: &str, usual: &str| {
        let file = named(raw, key).or_else(|| Some(dir.as_ref()?.join(usual)));
        if file.is_none() && !raw.is_faulty(key) && !raw.is_faulty("tls_dir") {
            raw.fault(key, "TLS needs it; set it, or set `tls_dir`");
        }
        file.unwrap_or_default()
    };
    let identity = KeyPairFiles {
        cert_file: needed("tls_cert_file", "tls.crt"),
        key_file: needed("tls_key_file", "tls.key"),
    };
    let ca_file = needed("tls_ca_file", "ca.crt");
    let (cert, key) = ("tls_client_cert_file", "tls_client_key_file");
    for (one, other) in [(cert, key), (key, cert)] {
        if raw.has(one) && !raw.has(other) {
            raw.fault(other, format!("`{one}` needs it"));
        }
    }
    let client_identity = (named(raw, cert).zip(named(raw, key)))
        .map(|(cert_file, key_file)| KeyPairFiles { cert_file, key_file });
    Some(TlsSettings {
        identity,
        client_identity,
        ca_file,
        key_passphrase_file: named(raw, "tls_key_passphrase_file"),
        auth_clients,
        verify_names,
        ca_overlap,
    })
}

pub fn read_auth(raw: &mut RawSettings, settings: &Settings) -> AuthSettings {
    let (data_dir, defaults) = (&settings.data_dir, &settings.auth);
    let acl_file = raw.path("acl_file");
    let acl_store = raw.text("acl_store").map(|name| data_dir.join(name));
    let acl_store = either(raw, ("acl_file", &acl_file), ("acl_store", acl_store));
    let password = secret(raw, "password_file", "password_variable");
    let sentinel_password = secret(raw, "sentinel_password_file", "sentinel_password_variable");
    let auth = AuthSettings {
        sentinel_password: sentinel_password
            .or_else(|| password.clone().filter(|_| !raw.has("sentinel_password_variable"))),
        password,
        token: raw.path("token_file").map(SecretSource::File),
        password_grace: (raw.duration("password_grace", Duration::ZERO))
            .unwrap_or(defaults.password_grace),
        acl_file,
        acl_store,
        default_user_from_acl: raw.switch("default_user_from_acl").unwrap_or(false),
        replication_user: raw.word("replication_user", "-_.:@"),
        sentinel_user: raw.word("sentinel_user", "-_.:@"),
    };
    check_users(raw, &auth, settings.topology);
    auth
}

fn check_users(raw: &mut RawSettings, auth: &AuthSettings, topology: Topology) {
    let key = "default_user_from_acl";
    // A Sentinel's own users stay as they are, so it may share the data members' settings.
    if auth.default_user_from_acl && topology != Topology::Sentinel {
        if auth.acl_file.is_none() && !raw.is_faulty("acl_file") {
            raw.fault(key, "needs `acl_file`, where the `default` line is");
        }
        if auth.password.is_none() && !raw.is_faulty("password_file") {
            raw.fault(key, "needs `password_file`, or anyone could log in as the agent's user");
        }
    }
    let named =
        [("replication_user", &auth.replication_user), ("sentinel_user", &auth.sentinel_user)];
    for (setting, name) in named {
        match name.as_deref() {
            Some(DEFAULT_USER) if auth.default_user_from_acl => raw.fault(
                setting,
                format!("cannot be `default` with `{key}`; remove it, or name another user"),
            ),
            Some(ADMIN_USER | GUEST_USER | TRIAL_USER) => {
                raw.fault(
                    setting,
                    "is a user that the agent has for another job; choose another name",
                );
            }
            _ => {}
        }
    }
}

fn secret(raw: &mut RawSettings, file_key: &str, variable_key: &str) -> Option<SecretSource> {
    let (file, variable) = (raw.path(file_key), raw.word(variable_key, "_"));
    let variable = variable.filter(|name| name != "none");
    let variable = either(raw, (file_key, &file), (variable_key, variable));
    file.map(SecretSource::File).or(variable.map(SecretSource::Variable))
}

/// Returns the second value unless the first is set. Both is an error, unless a profile set it.
fn either<T>(
    raw: &mut RawSettings,
    (first_key, first): (&str, &Option<PathBuf>),
    (second_key, second): (&str, Option<T>),
) -> Option<T> {
    if first.is_some() && second.is_some() && !matches!(raw.source(second_key), Source::Profile(_))
    {
        raw.fault(second_key, format!("`{first_key}` is set too; keep one of them"));
    }
    second.filter(|_| first.is_none())
}
