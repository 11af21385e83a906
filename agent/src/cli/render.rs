//! `render`: print the config that `launch` would write. It writes nothing and starts no server.

use std::process::ExitCode;

use super::{exit, launch, print};
use crate::conf::line::Line;
use crate::conf::merge::{self, Target};
use crate::conf::sentinel::{self, Learned};
use crate::conf::table::{self, Support};
use crate::conf::{credentials, render};
use crate::model::{Problem, ServerVersion, Settings, Topology};
use crate::secrets;
use crate::server::binary::{self, Binary};
use crate::server::{memory, modules, user_config};
use crate::settings::{self, Flags};
use crate::store::run_dir::RunDir;

#[derive(clap::Args)]
pub struct Args {
    /// Print the config for this version, such as valkey-9.1, which need not be installed
    #[arg(long = "for", value_name = "VERSION")]
    version: Option<ServerVersion>,
    #[command(flatten)]
    server: launch::Args,
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    let loaded = match settings::load(flags) {
        Ok(loaded) => loaded,
        Err(mistakes) => return exit::bad_usage(mistakes),
    };
    let mut warnings = loaded.warnings;
    let rendered = text(&loaded.settings, args, &mut warnings);
    for warning in warnings {
        print::err(format_args!("warning: {warning}"));
    }
    match rendered {
        Ok(text) => {
            print::out(text.trim_end());
            ExitCode::SUCCESS
        }
        Err(problem) => exit::with(launch::code_for(&problem), problem),
    }
}

fn text(settings: &Settings, args: Args, warnings: &mut Vec<String>) -> Result<String, Problem> {
    // Use the record of `launch`, as the sidecar has no server binary and another memory limit.
    let record =
        RunDir::new(&settings.run_dir).launch_record().filter(|record| record.version.is_some());
    let recorded = record.as_ref().and_then(|record| record.version);
    let version = match args.version {
        Some(version) => version,
        None => Binary::detect(&settings.server, None).map(|binary| binary.version).or_else(
            |problem| {
                let cure = format!("{}, or name a version with --for", problem.cure);
                recorded.ok_or(Problem { cure, ..problem })
            },
        )?,
    };
    binary::require_supported(version)?;
    let own_limit = || memory::limit("/".as_ref()).filter(|_| args.version.is_none());
    let memory_limit = record.map_or_else(own_limit, |record| record.memory_limit);
    let target = Target { settings, version, memory_limit };

    let user =
        user_config::read(settings, &args.server.lines()?).map_err(|faults| faults.problem())?;
    let beyond_the_table = |name: &str| {
        !table::is_known(name)
            && (table::looks_like_a_modules(name) || version.is_newer_than_known())
    };
    let unchecked = user.iter().filter(|line| beyond_the_table(line.name()));
    warnings.extend(unchecked.map(|line| line.remark("can be checked only by the server")));
    let support = |name: &str| {
        if beyond_the_table(name) { Support::Has } else { table::support(name, version) }
    };
    let merged = merge::merge(target, &user, support).map_err(|faults| faults.problem())?;
    warnings.extend_from_slice(&merged.warnings);

    let (start, unreadable) = secrets::preview(settings);
    warnings.extend(unreadable.iter().chain(&start.warnings).map(Problem::to_string));
    let mut lines =
        render::lines(target, &merged, &modules::find(&settings.server.modules_dirs), &start);
    if settings.topology == Topology::Sentinel {
        let given: Vec<_> = lines.iter().map(|line| line.directive.clone()).collect();
        let login = credentials::monitor_login(settings, &start.access);
        let whole = sentinel::merge(settings, &given, &Learned::default(), login.as_ref()).lines;
        lines.retain(|line: &Line| line.name() != "sentinel");
        lines.extend(render::by_agent(&whole).filter(|line| line.name() == "sentinel"));
    }
    Ok(render::text(version, &render::masked(&lines)))
}
