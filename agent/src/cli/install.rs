//! `install`: copies this binary, with no shell and no `cp`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{exit, print};
use crate::store::files;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to copy `redis-agent` into. It is safe to replace a copy that is running
    directory: PathBuf,
}

pub fn run(args: &Args) -> ExitCode {
    let target = args.directory.join("redis-agent");
    let copied = std::fs::create_dir_all(&args.directory)
        .and_then(|()| std::fs::read("/proc/self/exe"))
        .and_then(|program| files::write_executable(&target, &program));
    match copied {
        Ok(()) => {
            print::out(format_args!("installed {}", target.display()));
            ExitCode::SUCCESS
        }
        Err(error) => exit::failed(format_args!(
            "cannot install into {}: {error}; mount a volume there that this user can write",
            args.directory.display()
        )),
    }
}
