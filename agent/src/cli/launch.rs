//! `launch`: prepare the server's start, then become the server.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use super::exit;
use crate::conf::arguments;
use crate::health::process;
use crate::launch::Launch;
use crate::model::{Cause, LaunchRecord, Phase, Problem};
use crate::settings::{self, Flags, Mistakes};
use crate::store::clock;
use crate::store::run_dir::RunDir;

/// What a container writes here, Kubernetes shows as the reason for its exit.
const TERMINATION_LOG: &str = "/dev/termination-log";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Arguments for the server, such as `-- --maxmemory-policy allkeys-lru`
    #[arg(last = true)]
    pub(super) server_args: Vec<OsString>,
}

impl Args {
    pub(super) fn lines(self) -> Result<Vec<crate::conf::line::Line>, Problem> {
        let words: Vec<Vec<u8>> = self.server_args.into_iter().map(OsString::into_vec).collect();
        arguments::parse(&words).map_err(|faults| faults.problem())
    }
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    // Keep files private: snapshots and the AOF hold the data, and CONFIG REWRITE writes passwords.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    let loaded = match settings::load_for_start(flags) {
        Ok(loaded) => loaded,
        Err(mistakes) => return refuse_settings(flags, &mistakes),
    };
    let run_dir = RunDir::new(&loaded.settings.run_dir);
    let lock = match run_dir.create().and_then(|()| run_dir.lock_launch()) {
        Ok(Some(lock)) => lock,
        Ok(None) => {
            let dir = run_dir.path().display();
            return fail(
                exit::FAILED,
                format!("a server already runs from {dir}; give each its own `run_dir`"),
            );
        }
        Err(error) => {
            return fail(
                exit::FAILED,
                format!("cannot use {error}; mount a writable `run_dir` there"),
            );
        }
    };
    process::record_own(&run_dir);
    let mut record = LaunchRecord { since: clock::now(), ..LaunchRecord::default() };
    let started = match args.lines() {
        Ok(arguments) => Launch::run(flags, loaded, arguments, &lock, &mut record).await,
        Err(problem) => Err(problem.into()),
    };
    // A successful start never returns, so `Ok` means that `launch` was told to stop.
    let Err(error) = started else { return ExitCode::SUCCESS };
    let problem = Problem::from_error(&error, Cause::LaunchFailed, "correct that, and start again");
    record_failure(&run_dir, record, &problem);
    fail(code_for(&problem), problem)
}

pub(super) fn code_for(problem: &Problem) -> u8 {
    let is_input = [Cause::BadConfig, Cause::BadSettings].contains(&problem.cause);
    if is_input { exit::BAD_USAGE } else { exit::FAILED }
}

fn refuse_settings(flags: &Flags, mistakes: &Mistakes) -> ExitCode {
    let run_dir = RunDir::new(&settings::best_effort(flags).run_dir);
    if !run_dir.launch_running() {
        record_failure(&run_dir, LaunchRecord::default(), &mistakes.problem());
    }
    fail(exit::BAD_USAGE, mistakes)
}

fn record_failure(run_dir: &RunDir, record: LaunchRecord, problem: &Problem) {
    let problem = Some(problem.clone());
    let record = LaunchRecord { phase: Phase::Failed, since: clock::now(), problem, ..record };
    // A failed write is ignored, because the cause is in the log too.
    run_dir.write_launch_record(&record).ok();
}

fn fail(code: u8, why: impl Display) -> ExitCode {
    let log = std::fs::OpenOptions::new().write(true).truncate(true).open(TERMINATION_LOG);
    log.and_then(|mut log| writeln!(log, "{why}")).ok();
    exit::with(code, why)
}
