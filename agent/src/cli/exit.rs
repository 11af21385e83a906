//! The exit codes, each with the message that goes to standard error.

use std::fmt::Display;
use std::process::ExitCode;

use super::{print, wording};

pub const FAILED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const REFUSED: u8 = 3;
pub const STILL_RUNNING: u8 = 4;

pub const HELP: &str = "\
Exit codes:
  0  It is done, or there was nothing to do
  1  It failed
  2  The command line or the settings are wrong
  3  It was refused, and nothing has changed
  4  It is still running";

/// An error is printed with its whole chain of causes.
pub fn with(code: u8, why: impl Display) -> ExitCode {
    print::err(format_args!("redis-agent: {}", wording::adapted(format!("{why:#}"))));
    ExitCode::from(code)
}

pub fn failed(why: impl Display) -> ExitCode {
    with(FAILED, why)
}

pub fn bad_usage(why: impl Display) -> ExitCode {
    with(BAD_USAGE, why)
}
