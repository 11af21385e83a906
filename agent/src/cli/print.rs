//! Output that does not panic on a closed pipe, and escapes control characters in untrusted text.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

/// Text for people fits in this many columns.
pub const WIDTH: usize = 100;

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
pub fn table<Row: AsRef<[String]>>(rows: &[Row]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.as_ref().get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, |row| row.as_ref().len())).map(width).collect();
    let line = |row: &Row| {
        let cells: Vec<String> = row
            .as_ref()
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// `text` after `label`, with its later lines indented as far. What is in backticks stays on one
/// line, so that a command can be copied.
pub fn wrapped(label: &str, text: &str) -> String {
    let mut is_quoted = false;
    let words = text.split(|c: char| {
        is_quoted ^= c == '`';
        c.is_ascii_whitespace() && !is_quoted
    });
    let (mut wrapped, mut column) = (label.to_owned(), label.len());
    for (place, word) in words.filter(|word| !word.is_empty()).enumerate() {
        let length = word.chars().count();
        if place > 0 && column + 1 + length > WIDTH {
            column = label.len().min(WIDTH.saturating_sub(length));
            wrapped += &format!("\n{:column$}", "");
        } else if place > 0 {
            column += 1;
            wrapped.push(' ');
        }
        column += length;
        wrapped += word;
    }
    wrapped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_breaks_between_words_but_not_inside_a_command() {
        let (words, long) = ("word ".repeat(17), "x".repeat(96));
        let text = wrapped("fix: ", &format!("{words}`kubectl get pods`; or `{long}`"));
        assert_eq!(text, format!("fix: {}\n     `kubectl get pods`; or\n  `{long}`", words.trim()));
    }

    #[test]
    fn no_control_character_gets_through_and_json_stays_json() {
        let text = "a\n\r\t\x1b[2J\x7f\u{85}\u{9b}é";
        assert_eq!(escaped(text, false), r"a\n\r\t\u001b[2J\u007f\u0085\u009bé");
        let json = escaped(&serde_json::to_string_pretty(&[text]).unwrap(), true);
        assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [text]);
    }
}
