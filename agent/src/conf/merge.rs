//! Decides which of the user's lines go into the server's config.

use super::line::{Faults, Line};
use super::rules::{self, Ruling};
use super::table::{self, Support};
use super::{credentials, defaults, owned, sentinel_rules, values};
use crate::model::{Capability, Directive, ServerVersion, Settings, Topology};

/// The server that a config is for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub settings: &'a Settings,
    pub version: ServerVersion,
    pub memory_limit: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Merged {
    /// The defaults that still apply, then the user's lines that stay.
    pub lines: Vec<Line>,
    /// The names of the directives that this version lacks.
    pub dropped: Vec<String>,
    pub warnings: Vec<String>,
    /// The warnings about lines that are ignored because they would break a safety guarantee.
    pub overruled: Vec<String>,
}

/// `support` says whether the server has a directive: the table, or the server itself.
pub fn merge(
    target: Target,
    user: &[Line],
    support: impl Fn(&str) -> Support,
) -> Result<Merged, Faults> {
    let Target { settings, version, memory_limit } = target;
    let (mut merged, mut faults) = (Merged::default(), Vec::new());
    for line in under(defaults::from_settings(settings), user.to_vec()) {
        let ruling = rules::ruling(settings, &line);
        let is_newer_option =
            line.name() == "sentinel" && sentinel_rules::is_lacking(&line.directive.args, version);
        let support = if is_newer_option { Support::Lacks } else { support(line.name()) };
        match (ruling, owner(settings, &line.directive), support) {
            (Ruling::Refused(fault), ..) => faults.push(line.remark(fault)),
            (_, Some(setting), _) => {
                let so = rules::left_open(settings, &line).map(|what| format!(", so {what}"));
                let text = format!("is ignored: it is set by {setting}{}", so.unwrap_or_default());
                merged.warnings.push(line.remark(text));
            }
            (.., Support::Lacks) if table::guards(&line.directive) => {
                faults.push(line.remark(format!(
                    "is unknown to {version}, which would run less guarded than the line asks; \
                     remove the line, or use a server that has it"
                )));
            }
            (.., Support::Lacks) => {
                merged.warnings.push(line.remark(format!("is dropped: {version} lacks it")));
                merged.dropped.push(line.directive.name);
            }
            (.., Support::Unknown) => faults.push(unknown(&line)),
            (Ruling::Overruled(why), ..) => {
                merged.overruled.push(line.remark(format!("is ignored: {why}")));
            }
            (ruling, ..) => {
                if let Ruling::Noted(note) = ruling {
                    merged.warnings.push(line.remark(note));
                }
                match normalised(&line) {
                    Ok(lines) => merged.lines.extend(lines),
                    Err(fault) => faults.push(line.remark(fault)),
                }
            }
        }
    }
    merged.lines = under(defaults::lines(settings, memory_limit), merged.lines);
    faults.extend(rules::conflicts(settings, &merged.lines));
    faults.extend(unreachable_bus(settings, version));
    if !faults.is_empty() {
        return Err(Faults(faults));
    }
    merged.warnings.extend_from_slice(&merged.overruled);
    merged.warnings.extend(rules::reversals(settings, &merged.lines));
    merged.warnings.extend(memory_warning(&merged.lines, memory_limit));
    merged.dropped.sort();
    merged.dropped.dedup();
    Ok(merged)
}

/// Returns the lines of `lower` that `upper` does not override, followed by `upper`.
fn under(mut lower: Vec<Line>, upper: Vec<Line>) -> Vec<Line> {
    let set: Vec<String> = upper.iter().map(|line| values::key(&line.directive)).collect();
    lower.retain(|line| {
        table::is_file_only(line.name()) || !set.contains(&values::key(&line.directive))
    });
    lower.extend(upper);
    lower
}

/// Builds the error for a directive that neither this server nor any known version has.
pub fn unknown(line: &Line) -> String {
    line.remark(match table::nearest(line.name()).filter(|nearest| *nearest != line.name()) {
        _ if table::looks_like_a_modules(line.name()) => {
            "belongs to no loaded module; check `loadmodule` and `modules_dirs`".to_owned()
        }
        Some(nearest) => format!("is not a directive; did you mean `{nearest}`?"),
        None => "is not a directive".to_owned(),
    })
}

/// Returns the agent setting that controls this directive, or `None` if redis.conf may set it.
pub fn owner(settings: &Settings, directive: &Directive) -> Option<&'static str> {
    credentials::setting_for(settings, directive).or_else(|| owned::setting_for(&directive.name))
}

/// The line in the form that every version reads alike.
fn normalised(line: &Line) -> Result<Vec<Line>, &'static str> {
    let with = |words: &[Vec<u8>]| Line::new(&line.origin, Directive::new(line.name(), words));
    let words = values::words(&line.directive);
    let in_groups = |size: usize, fault| match words.len() % size {
        0 => Ok(words.chunks(size).map(with).collect()),
        _ => Err(fault),
    };
    match line.name() {
        _ if words.is_empty() || !table::takes_several_words(line.name()) => Ok(vec![line.clone()]),
        // 6.2 ignores a `save` line with more than one pair, and reads a non-number as 0.
        "save" if !words.iter().flatten().all(u8::is_ascii_digit) => Err("takes only numbers"),
        "save" => in_groups(2, "takes pairs of seconds and changes"),
        "client-output-buffer-limit" => in_groups(4, "takes a class, two sizes and seconds"),
        _ => Ok(vec![with(&words)]),
    }
}

fn memory_warning(lines: &[Line], limit: Option<u64>) -> Option<String> {
    let line = lines.iter().rfind(|line| line.name() == "maxmemory")?;
    let (bytes, limit) = (values::size(line.directive.args.first()?)?, limit?);
    (bytes == 0 || bytes >= limit).then(|| {
        line.remark(format!(
            "leaves no room under the container's limit of {limit} bytes, \
             so the server can be killed before it evicts"
        ))
    })
}

/// Before 7.0 the bus port is fixed, so a node that announces another one would never join.
fn unreachable_bus(settings: &Settings, version: ServerVersion) -> Option<String> {
    let network = &settings.network;
    let (asked, fixed) = (network.bus_port, u32::from(network.port) + 10_000);
    let is_fixed =
        settings.topology == Topology::Cluster && !version.has(Capability::ClusterHostnames);
    (is_fixed && u32::from(asked) != fixed && network.announce_bus_port == asked).then(|| {
        format!(
            "`bus_port` is {asked}, but the bus of {version} is always at `port` + 10000; \
             unset it, or use Redis 7 or newer"
        )
    })
}
