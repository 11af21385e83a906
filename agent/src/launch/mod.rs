//! The steps from settings to a running server: detect, check, gate, render, exec.

pub mod gate;
mod origin;
pub mod supervise;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use self::gate::Opened;
use crate::backup::restore;
use crate::conf::defaults::Module;
use crate::conf::line::{Faults, Line};
use crate::conf::merge::Target;
use crate::conf::render;
use crate::live_config::users;
use crate::model::secrets::StartupSecrets;
use crate::model::{Cause, Directive, LaunchRecord, Phase, Problem, Settings, Topology};
use crate::pod::PodContext;
use crate::server::binary::Binary;
use crate::server::start_record::{self, ConfigRecord};
use crate::server::user::User;
use crate::server::vetting::{self, Vetted, Vetter};
use crate::server::{memory, modules, user_config};
use crate::settings::{self, Flags, Loaded};
use crate::store::lock::Lock;
use crate::store::run_dir::RunDir;
use crate::store::{clock, files};
use crate::{data, secrets, sentinel};

/// How often a start that waits looks at the user's config.
const WATCH_PERIOD: Duration = Duration::from_secs(1);

pub struct Launch {
    settings: Settings,
    run_dir: RunDir,
    vetter: Vetter,
    memory_limit: Option<u64>,
    modules: Vec<Module>,
    arguments: Vec<Line>,
    /// The user's config as it was last read, good or bad.
    read: Result<Vec<Line>, Faults>,
    /// The user's configs that worked before, the latest first.
    last_good: Vec<Vec<Line>>,
    /// The server's own defaults, and the lines that they were asked for.
    defaults: Option<(Vec<Line>, BTreeMap<String, String>)>,
}

impl Launch {
    /// Becomes the server. It returns only on a failure, or when it is told to stop first.
    pub async fn run(
        flags: &Flags,
        loaded: Loaded,
        arguments: Vec<Line>,
        lock: &Lock,
        record: &mut LaunchRecord,
    ) -> Result<()> {
        let Loaded { settings, warnings, mistakes, text } = loaded;
        let run_dir = RunDir::new(&settings.run_dir);
        let mut terminate = signal(SignalKind::terminate())?;
        run_dir.write_launch_record(record)?;
        let fallback =
            mistakes.map(|mistakes| format!("the last good settings are used: {mistakes}"));
        warn(record, warnings.into_iter().chain(fallback));
        let mut launch = Self::detect(settings, arguments, record)?;
        // Before the gate, so that a bad config is reported at once and the gate can read it.
        let (mut lines, mut start) = launch.prepare(record)?;
        settings::record_start(&launch.settings, text)?;
        run_dir.write_launch_record(record)?;
        let version = launch.vetter.binary.version;
        let last = loop {
            let pod = PodContext::new(launch.settings.clone(), start.access);
            let opened = tokio::select! {
                biased;
                _ = terminate.recv() => return Ok(()),
                opened = launch.pass_gate(flags, &pod, &lines, record) => opened?,
            };
            let last = match opened {
                Some(Opened::Interrupted) => return Ok(()),
                Some(Opened::Start(last)) => Some(last),
                None => None,
            };
            // The secrets or the config may have changed while the gate waited. Its decision is
            // valid only for the config that it saw.
            let judged = launch.last_good.clone();
            (lines, start) = launch.prepare(record)?;
            if let Some(last) = last.filter(|_| launch.last_good == judged) {
                data::note_start(&pod, &lines)?;
                break last;
            }
        };
        start_record::keep_on_volume(&run_dir, &launch.settings);
        lines.extend(render::by_agent(&last));
        let mut command = launch.vetter.binary.command();
        command.arg(launch.write(&lines, start).await?);
        if launch.settings.topology == Topology::Sentinel {
            command.arg("--sentinel");
        }
        if tokio::time::timeout(Duration::from_millis(1), terminate.recv()).await.is_ok() {
            return Ok(());
        }
        (record.phase, record.since) = (Phase::Started, clock::now());
        run_dir.write_launch_record(record)?;
        lock.keep_across_exec()?;
        tracing::info!("starting {version} as {}", launch.settings.topology.as_str());
        let error = command.current_dir(&launch.settings.data_dir).exec();
        Err(error).with_context(|| format!("start {}", launch.vetter.binary.path.display()))
    }

    /// `None` means prepare and try again, because the config changed or a retry is due.
    async fn pass_gate(
        &self,
        flags: &Flags,
        pod: &PodContext,
        lines: &[Line],
        record: &mut LaunchRecord,
    ) -> Result<Option<Opened>> {
        let binary = &self.vetter.binary;
        let again_in = data::carry_over(pod, binary, lines).await?;
        tokio::select! {
            biased;
            opened = gate::wait(flags, &self.settings, restore::Target { binary, lines }, record) => opened.map(Some),
            () = self.config_changes() => Ok(None),
            () = tokio::time::sleep(again_in.unwrap_or_default()), if again_in.is_some() => Ok(None),
        }
    }

    /// A change must be read twice, because a file rewritten in place is briefly truncated.
    async fn config_changes(&self) {
        let mut previous = self.read.clone();
        loop {
            tokio::time::sleep(WATCH_PERIOD).await;
            let read = user_config::read(&self.settings, &self.arguments);
            if read != self.read && read == previous {
                return;
            }
            previous = read;
        }
    }

    fn detect(settings: Settings, arguments: Vec<Line>, record: &mut LaunchRecord) -> Result<Self> {
        let user = User::for_server(&settings.server.run_as)?;
        let binary = Binary::detect(&settings.server, user)?;
        record.version = Some(binary.version);
        record.memory_limit = memory::limit("/".as_ref());
        if binary.version.is_newer_than_known() {
            let version = binary.version;
            warn(
                record,
                [format!(
                    "{version} is newer than this agent, which treats it as the newest it knows"
                )],
            );
        }
        own_directories(&settings, user)?;
        users::note_if_new(&settings)?;
        let run_dir = RunDir::new(&settings.run_dir);
        Ok(Self {
            vetter: Vetter::new(binary, run_dir.clone()),
            memory_limit: record.memory_limit,
            modules: modules::find(&settings.server.modules_dirs),
            last_good: start_record::last_good(&run_dir, &settings, &arguments),
            defaults: None,
            read: Ok(Vec::new()),
            arguments,
            run_dir,
            settings,
        })
    }

    /// Stages the secrets, and returns a config that the binary has accepted.
    fn prepare(&mut self, record: &mut LaunchRecord) -> Result<(Vec<Line>, StartupSecrets)> {
        let start = secrets::stage_for_start(&self.settings, &self.run_dir).map_err(combine)?;
        warn(record, start.warnings.iter().map(Problem::to_string));
        self.read = user_config::read(&self.settings, &self.arguments);
        let read = self.read.clone().map_err(|faults| faults.problem());
        let mut refused = None;
        let (read, Vetted { merged, lines }) = match read.and_then(|read| self.vet(read, &start)) {
            Err(problem) if problem.cause == Cause::BadConfig => {
                let mut older = self.last_good.clone().into_iter();
                let vetted =
                    older.find_map(|read| self.vet(read, &start).ok()).ok_or(problem.clone())?;
                let detail = format!("the last good config is used: {}", problem.detail);
                let problem = Problem { detail, ..problem };
                warn(record, [problem.to_string()]);
                refused = Some((self.read.clone().ok(), problem));
                vetted
            }
            vetted => vetted?,
        };
        warn(record, merged.warnings);
        record.dropped.clone_from(&merged.dropped);
        self.last_good = vec![read.clone()];
        let config = ConfigRecord {
            start: clock::now(),
            arguments: self.arguments.clone(),
            read,
            merged: merged.lines,
            dropped: merged.dropped,
            overruled: merged.overruled,
            pending: Vec::new(),
            defaults: self.defaults.clone().map(|(_, defaults)| defaults).unwrap_or_default(),
            refused,
        };
        config.write_started(&self.run_dir)?;
        Ok((lines, start))
    }

    fn vet(
        &mut self,
        read: Vec<Line>,
        start: &StartupSecrets,
    ) -> Result<(Vec<Line>, Vetted), Problem> {
        let Self { settings, run_dir, vetter, modules, memory_limit, .. } = self;
        let binary = vetter.binary.clone();
        let target = Target { settings, version: binary.version, memory_limit: *memory_limit };
        let is_known = self.defaults.as_ref().is_some_and(|(asked_for, _)| *asked_for == read);
        let ask = || vetting::server_defaults(&binary, run_dir, target, modules, &read);
        // Both checks start a server process, so they run in parallel.
        let (vetted, defaults) = std::thread::scope(|scope| {
            let asking = (!is_known).then(|| std::thread::Builder::new().spawn_scoped(scope, ask));
            let vetted =
                vetter.vet(target, &read, |merged| render::lines(target, merged, modules, start));
            (vetted, asking.and_then(|asking| asking.ok()?.join().ok()))
        });
        let vetted = vetted?;
        match defaults {
            Some(Ok(defaults)) => self.defaults = Some((read.clone(), defaults)),
            Some(Err(error)) => {
                tracing::warn!("removing a line from the config will need a restart: {error:#}")
            }
            None => {}
        }
        Ok((read, vetted))
    }

    async fn write(&self, lines: &[Line], start: StartupSecrets) -> Result<PathBuf> {
        let version = self.vetter.binary.version;
        if self.settings.topology == Topology::Sentinel {
            let lines: Vec<Directive> = lines.iter().map(|line| line.directive.clone()).collect();
            let pod = PodContext::new(self.settings.clone(), start.access);
            return sentinel::write_config(&pod, version, &lines).await;
        }
        let path = self.run_dir.server_config();
        files::write_private(&path, render::text(version, lines).as_bytes())?;
        Ok(path)
    }
}

/// Makes the directories that the server writes to, and as root hands them to its user.
/// What root writes there afterwards takes the directory's owner.
fn own_directories(settings: &Settings, user: Option<User>) -> Result<(), Problem> {
    let nodes_dir = settings.server.cluster_config_file.parent();
    let nodes_dir =
        nodes_dir.filter(|dir| settings.topology == Topology::Cluster && *dir != settings.data_dir);
    for dir in [&*settings.run_dir, &settings.data_dir].into_iter().chain(nodes_dir) {
        let writable = || {
            rustix::fs::access(dir, rustix::fs::Access::WRITE_OK)
                .map_err(Into::into)
                .map_err(files::naming(dir))
        };
        let taken = || user.map_or(Ok(()), |user| user.chown_recursive(dir));
        files::create_private_dir(dir).and_then(|()| writable()).and_then(|()| taken()).map_err(
            |error| {
                let cure =
                    "mount a volume there that this user can write to, with `fsGroup` if need be";
                Problem::new(Cause::UnwritableDirectory, format!("cannot write to {error}"), cure)
            },
        )?;
    }
    Ok(())
}

fn warn(record: &mut LaunchRecord, warnings: impl IntoIterator<Item = String>) {
    const KEPT: usize = 200;
    for warning in warnings {
        if record.warnings.len() < KEPT && !record.warnings.contains(&warning) {
            tracing::warn!("{warning}");
            record.warnings.push(warning);
        }
    }
}

/// The first problem, naming the others too.
fn combine(problems: Vec<Problem>) -> Problem {
    let join = |first: Problem, next: Problem| Problem {
        cure: format!("{} | {next}", first.cure),
        ..first
    };
    let unnamed =
        || Problem::new(Cause::LaunchFailed, "the secrets cannot be staged", "check their mounts");
    problems.into_iter().reduce(join).unwrap_or_else(unnamed)
}
