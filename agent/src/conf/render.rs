//! Puts the whole config file together. Later lines win, so the agent's come last.

use super::defaults::{self, Module};
use super::line::Line;
use super::merge::{Merged, Target};
use super::{credentials, owned, syntax};
use crate::model::secrets::{Certificate, StartupSecrets};
use crate::model::{Directive, ServerVersion};

const AGENT: &str = "owned by the agent";

/// The image's modules, the merged lines, then the lines that the agent owns.
pub fn lines(
    target: Target,
    merged: &Merged,
    modules: &[Module],
    start: &StartupSecrets,
) -> Vec<Line> {
    let Target { settings, version, .. } = target;
    let covers = |leaf: &Certificate| leaf.covers(&settings.network.announce.host);
    let leaf = start.access.tls.as_ref().and_then(|tls| tls.leaf());
    let name_is_certified = settings.tls.is_none() || leaf.is_some_and(covers);
    let mut lines = defaults::modules(settings, modules, &merged.lines);
    lines.extend(merged.lines.iter().cloned());
    lines.extend(by_agent(&owned::common(settings)));
    lines.extend(by_agent(&owned::announcing(settings, version, name_is_certified)));
    lines.extend(credentials::directives(settings, version, start).into_iter().map(|line| {
        Line::new(credentials::origin(settings, &line).unwrap_or_else(|| AGENT.into()), line)
    }));
    lines
}

pub fn by_agent(directives: &[Directive]) -> impl Iterator<Item = Line> {
    directives.iter().map(|directive| Line::new(AGENT, directive.clone()))
}

pub fn is_by_agent(line: &Line) -> bool {
    line.origin == AGENT
}

/// The file, with a comment wherever the source of the lines changes.
pub fn text(version: ServerVersion, lines: &[Line]) -> String {
    let mut text = format!("# Rendered by redis-agent for {version}, afresh at every start.\n");
    let mut previous = None;
    for line in lines {
        let source = line.origin.trim_end_matches(|c: char| c.is_ascii_digit());
        let source = source.trim_end_matches([':', ' ']);
        if previous.replace(source) != Some(source) {
            text += &format!("\n# {}\n", source.escape_debug());
        }
        text += &(syntax::line(&line.directive) + "\n");
    }
    text
}

pub fn masked(lines: &[Line]) -> Vec<Line> {
    lines.iter().map(|line| Line::new(&line.origin, syntax::masked(&line.directive))).collect()
}
