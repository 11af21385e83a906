//! Output that does not panic on a closed pipe, and escapes control characters in untrusted text.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

pub fn out(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", escaped(&line.to_string(), true));
}

pub fn err(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escaped(&line.to_string(), true));
}

pub fn json(value: &impl Serialize) {
    match serde_json::to_string_pretty(value) {
        Ok(text) => out(text),
        Err(error) => err(format_args!("redis-agent: cannot write JSON: {error}")),
    }
}

/// Writes control characters as escapes.
pub fn escaped(text: &str, keep_layout: bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' if keep_layout => escaped.push(c),
            '\n' | '\r' | '\t' => escaped.extend(c.escape_default()),
            // This form of escape is also valid inside a JSON string.
            c if c.is_control() => escaped += &format!("\\u{:04x}", u32::from(c)),
            c => escaped.push(c),
        }
    }
    escaped
}

/// Lines of columns, each as wide as its widest cell.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: Vec<String> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_gets_through_and_json_stays_json() {
        let text = "a\n\r\t\x1b[2J\x7f\u{85}\u{9b}é";
        assert_eq!(escaped(text, false), r"a\n\r\t\u001b[2J\u007f\u0085\u009bé");
        let json = escaped(&serde_json::to_string_pretty(&[text]).unwrap(), true);
        assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [text]);
    }
}
