//! The server that a standby follows.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceSettings {
    pub endpoint: Endpoint,
    pub tls: bool,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    /// Trusted besides the public authorities.
    pub ca_file: Option<PathBuf>,
}

/// Reads the address, and whether it takes TLS. An error never quotes the text, which may hold a
/// password.
pub fn parse_url(text: &str) -> Result<(Endpoint, bool), &'static str> {
    const FORMS: &str = "is not a URL such as redis://host:6379 or rediss://host:6379";
    let (scheme, rest) = text.split_once("://").ok_or(FORMS)?;
    let tls = scheme.eq_ignore_ascii_case("rediss");
    if rest.contains('@') {
        return Err("must hold no login; use `source_user` and `source_password_file`");
    }
    let endpoint = Endpoint::parse_or_port(rest.trim_end_matches('/'), 6379).ok();
    let endpoint = endpoint.filter(|_| tls || scheme.eq_ignore_ascii_case("redis"));
    Ok((endpoint.ok_or(FORMS)?, tls))
}
