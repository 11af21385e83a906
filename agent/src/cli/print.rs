//! Output that neither panics on a closed pipe nor lets outside text steer a terminal.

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
            c if c.is_ascii_control() => escaped.extend(c.escape_default()),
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
