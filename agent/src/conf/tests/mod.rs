//! Tests that turn a user's redis.conf text into the server's config.

mod merging;
mod rules;
mod snapshots;
mod words;

use super::line::{Faults, Line};
use super::merge::{self, Merged, Target};
use super::{syntax, table};
use crate::model::Settings;

fn lines(text: &str) -> Vec<Line> {
    let numbered = syntax::parse(text.as_bytes()).unwrap().into_iter();
    numbered
        .map(|(number, directive)| Line::new(format!("redis.conf:{number}"), directive))
        .collect()
}

/// Describes a server in a container with a 1000 MB memory limit.
fn target<'a>(settings: &'a Settings, version: &str) -> Target<'a> {
    Target { settings, version: version.parse().unwrap(), memory_limit: Some(1_000_000_000) }
}

fn merged(target: Target, text: &str) -> Result<Merged, Faults> {
    merge::merge(target, &lines(text), |name| table::support(name, target.version))
}
