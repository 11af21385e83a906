//! The log: one line an event on standard error, as text or JSON.

use tracing::Level;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

use super::print::escaped;
use super::wording::adapted;
use crate::settings::{self, Flags};

pub fn start(flags: &Flags) {
    let agent = settings::best_effort(flags).agent;
    let level = if agent.log_debug { Level::DEBUG } else { Level::INFO };
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    // A line break in outside text would otherwise forge a log line.
    let one_line = debug_fn(|writer, field, value| {
        let value = escaped(&format!("{value:?}"), false);
        match field.name() {
            "message" => writer.write_str(&adapted(value)),
            name => write!(writer, "{name}={value}"),
        }
    });
    // It fails only if a log is set up already.
    let _ = match agent.log_json {
        true => log.json().flatten_event(true).try_init(),
        false => log.fmt_fields(one_line.delimited(" ")).try_init(),
    };
}
