//! Parses a server's output after it refused a config. The raw output can contain passwords.

use super::line::Line;
use super::syntax;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Complaint {
    /// The indexes of lines with an unknown directive or the wrong number of arguments.
    Unknown(Vec<usize>),
    /// The index of a line, and what is wrong with its value.
    Value(usize, String),
    NoTls,
    Other(String),
}

/// `lines` must match the config that the server read, line for line.
pub fn read(output: &str, lines: &[Line]) -> Complaint {
    let said: Vec<&str> = output.lines().map(str::trim).filter(|text| !text.is_empty()).collect();
    if output.contains("Failed finding TLS support") {
        return Complaint::NoTls;
    }
    let echo = said.iter().position(|text| text.starts_with(">>> '"));
    let number =
        said.iter().find_map(|text| text.split_once(", at line ")?.1.parse::<usize>().ok());
    let index =
        number.and_then(|number| number.checked_sub(1)).filter(|index| *index < lines.len());
    if let (Some(index), Some(reason)) = (index, echo.and_then(|echo| said.get(echo + 1))) {
        return match reason.starts_with("Bad directive") {
            true if ["tls-port", "tls-cert-file"].contains(&lines[index].name()) => {
                Complaint::NoTls
            }
            true => Complaint::Unknown(vec![index]),
            false => Complaint::Value(index, redacted(reason, lines)),
        };
    }
    // Redis 8 sets unknown names aside for modules, and lists what no module took.
    let warnings: Vec<&str> =
        said.iter().filter_map(|text| Some(text.split_once(" # ")?.1)).collect();
    // 7.x does not list the unclaimed names, and accepts only names with a dot as module settings.
    let names_none = output.contains("ApplyConfig")
        && !["Unresolved Configuration", "Unused Module"].iter().any(|list| output.contains(list));
    let unclaimed = |line: &Line| {
        let listed =
            |head: String| warnings.iter().any(|text| format!("{text} ").starts_with(&head));
        listed(format!(">>> '{} ", line.name()))
            || listed(format!("Unused Module Configuration: {} ", line.name()))
            || (line.name().contains('.') && names_none)
    };
    let unknown: Vec<usize> = (0..lines.len()).filter(|index| unclaimed(&lines[*index])).collect();
    if !unknown.is_empty() {
        return Complaint::Unknown(unknown);
    }
    let mut telling = if warnings.is_empty() { said } else { warnings };
    telling.retain(|text| !text.contains(">>> '") && !text.starts_with("WARNING"));
    let last = &telling[telling.len().saturating_sub(2)..];
    Complaint::Other(redacted(&last.join(" "), lines))
}

/// Removes every secret in `lines` from the server's output.
fn redacted(text: &str, lines: &[Line]) -> String {
    // Any rule of a `user` line may be a password that lost its `>` or was split at a space.
    let mut text = match text.split_once('\'').zip(text.rsplit_once('\'')) {
        Some(((before, _), (_, after))) if before.contains("user declaration") => {
            format!("{}{after}", before.trim_end())
        }
        _ => text.to_owned(),
    };
    for Line { directive, .. } in lines {
        let masked = syntax::masked(directive);
        for (secret, mask) in directive.args.iter().zip(&masked.args).filter(|(a, b)| a != b) {
            let (secret, mask) = (String::from_utf8_lossy(secret), String::from_utf8_lossy(mask));
            text = text.replace(secret.as_ref(), &mask);
        }
    }
    text.chars().filter(|c| !c.is_control()).take(500).collect()
}
