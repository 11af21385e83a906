//! The server's arguments, given after `--`, as config lines.
//!
//! As lines they obey the same rules as the user's file, and stay out of the server's `argv`.

use super::line::{Faults, Line};
use super::syntax;
use crate::model::Directive;

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];

/// Parses the arguments of a stock image: `[redis-server] [FILE] [--name value...]...`.
pub fn parse(arguments: &[Vec<u8>]) -> Result<Vec<Line>, Faults> {
    let mut lines: Vec<Line> = Vec::new();
    for (number, argument) in (1..).zip(arguments) {
        let origin = format!("argument {number}");
        let program = argument.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        // As in the server, the first value may start with dashes, unless no value is needed.
        let open = lines.last_mut().filter(|line| line.name() != "include");
        let awaited = open.as_ref().is_some_and(|line| {
            line.directive.args.is_empty() && !["save", "sentinel"].contains(&line.name())
        });
        match (argument.strip_prefix(b"--").filter(|_| !awaited), open) {
            (Some(option), _) => match syntax::directive(option) {
                Ok(Some(directive)) => lines.push(Line::new(origin, directive)),
                _ => return Err(Faults::one(format!("{origin}: write it as --name value"))),
            },
            (None, Some(line)) => line.directive.args.push(argument.clone()),
            (None, None)
                if number == 1 && PROGRAMS.iter().any(|name| name.as_bytes() == program) => {}
            (None, None) => match lines.last_mut().filter(|line| line.directive.args.is_empty()) {
                Some(include) => include.directive.args.push(argument.clone()),
                None => lines.push(Line::new(origin, Directive::new("include", [argument]))),
            },
        }
    }
    for line in lines.iter_mut().filter(|line| line.directive.args.is_empty()) {
        match line.name() {
            "save" => line.directive.args.push(Vec::new()),
            "sentinel" => {
                return Err(Faults::one(line.remark("is chosen by the `topology` setting")));
            }
            _ => return Err(Faults::one(line.remark("has no value"))),
        }
    }
    Ok(lines)
}
