//! One observation as Prometheus text.

mod agent;
mod families;
mod fields;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::families::Families;
use crate::model::reload::ReloadKind;
use crate::model::status::Status;
use crate::model::{ActionState, Info};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Scrape<'a> {
    /// The reply to `INFO ALL`; absent when the server did not give one.
    pub info: Option<&'a Info>,
    pub cluster_info: Option<&'a Info>,
    pub status: &'a Status,
    /// Counts by kind and outcome.
    pub reloads: &'a BTreeMap<(ReloadKind, &'static str), u64>,
    /// Counts by action and outcome.
    pub actions: &'a BTreeMap<(&'static str, ActionState), u64>,
}

pub fn render(scrape: &Scrape) -> String {
    let mut families = Families::default();
    server::write(&mut families, scrape);
    agent::write(&mut families, scrape);
    families.into_text()
}
