//! The exit codes, each with the message that goes to standard error.

use std::fmt::Display;
use std::process::ExitCode;

use super::print;

pub const FAILED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const REFUSED: u8 = 3;
pub const STILL_RUNNING: u8 = 4;

pub const HELP: &str = "Exit codes: 0 done or nothing to do, 1 failed, 2 bad usage or settings, \
                        3 refused with nothing changed, 4 still running.";

pub fn with(code: u8, why: impl Display) -> ExitCode {
    print::err(format_args!("redis-agent: {why}"));
    ExitCode::from(code)
}

pub fn failed(why: impl Display) -> ExitCode {
    with(FAILED, why)
}

pub fn bad_usage(why: impl Display) -> ExitCode {
    with(BAD_USAGE, why)
}
