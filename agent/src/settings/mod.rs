//! Builds `Settings` from flags, environment variables, profiles and the settings file.
//!
//! A flag beats a variable, which beats a profile, which beats the file.

mod backup;
mod blanks;
mod build;
mod file;
mod flags;
mod group;
pub mod keys;
pub mod live;
mod machine;
mod members;
mod mistake;
mod network;
mod profiles;
mod raw;
mod security;
mod started;
#[cfg(test)]
mod tests;
mod variables;

use std::io;
use std::path::{Path, PathBuf};

pub use self::flags::Flags;
use self::live::adopt;
pub use self::machine::Machine;
pub use self::mistake::{Mistake, Mistakes, Source};
#[cfg(feature = "internals")]
pub use self::profiles::kubeblocks::actions as kubeblocks_actions;
use self::profiles::{Known, Profile, kubeblocks};
use self::raw::RawSettings;
use self::started::Started;
pub use self::started::{latest_start, record_start};
use crate::model::advice::Chart;
use crate::model::{Request, Settings};
use crate::store::files;
use crate::store::run_dir::RunDir;

const DEFAULT_FILE: &str = "/etc/redis-agent/agent.toml";
const LAST_GOOD: &str = "settings.json";

#[derive(Clone, Debug)]
pub struct Loaded {
    pub settings: Settings,
    pub warnings: Vec<String>,
    /// The settings file as it was read, if `settings` came from it.
    pub text: Option<String>,
    /// What is wrong with the current settings. If set, `settings` holds fallback values.
    pub mistakes: Option<Mistakes>,
}

/// Reads the variables and the file afresh.
pub fn load(flags: &Flags) -> Result<Loaded, Mistakes> {
    let loaded = read(flags, &Machine::this());
    match loaded.mistakes {
        Some(mistakes) => Err(mistakes),
        None => Ok(loaded),
    }
}

/// As `load`, but bad settings give way to the last good ones, and settings that need a restart
/// keep the running server's values.
pub fn load_in_force(flags: &Flags) -> Result<Loaded, Mistakes> {
    in_force(flags, Machine::this())
}

/// As `load_in_force`, for a read-only command that must not block on the data volume.
pub fn load_read_only(flags: &Flags) -> Result<Loaded, Mistakes> {
    in_force(flags, Machine::without_volume())
}

fn in_force(flags: &Flags, machine: Machine) -> Result<Loaded, Mistakes> {
    let now = or_last_good(read(flags, &machine))?;
    let run_dir = RunDir::new(&now.settings.run_dir);
    let differs = |started: &Started| started.text.is_none() || started.text != now.text;
    let Some(started) = Started::read(&run_dir).filter(differs) else { return Ok(now) };
    if !run_dir.launch_running() {
        return Ok(now);
    }
    let then = started.text.map(|text| read_from(flags, &machine, Ok(text.into_bytes())));
    let then = then.filter(|then| then.mistakes.is_none());
    let running = then.map_or(started.settings, |then| then.settings);
    Ok(Loaded { settings: adopt(&running, &now.settings), ..now })
}

/// The current settings or else the last good ones, for the process that starts the server. Its
/// variables are the newest.
pub fn load_for_start(flags: &Flags) -> Result<Loaded, Mistakes> {
    let machine = Machine::this();
    if profile(flags, &machine) == Some(Profile::KubeBlocks) {
        // If `run_dir` cannot be written, the start is about to fail and say so.
        kubeblocks::lists::share_at_start(&machine, &RunDir::new(&best_effort(flags).run_dir)).ok();
    }
    or_last_good(read(flags, &machine))
}

/// Falls back to the copy that `persist` left in `run_dir` if the settings are bad.
fn or_last_good(loaded: Loaded) -> Result<Loaded, Mistakes> {
    let Some(mistakes) = &loaded.mistakes else { return Ok(loaded) };
    let settings = last_good(&loaded.settings.run_dir).ok_or_else(|| mistakes.clone())?;
    Ok(Loaded { settings, warnings: Vec::new(), text: None, ..loaded })
}

/// The Helm release, in a pod that the chart made. The variable is no setting, so that older agents
/// ignore it.
pub fn chart() -> Option<Chart> {
    let variable = |name| std::env::var(name).ok();
    Chart::new(&variable("REDIS_CHART_RELEASE")?, variable("REDIS_AGENT_POD_NAME").as_deref())
}

/// Whatever can be read, with defaults for the rest. Good for finding `run_dir` and a port to
/// report on, and never for starting or changing a server.
pub fn best_effort(flags: &Flags) -> Settings {
    read(flags, &Machine::without_volume()).settings
}

/// The settings file, whether or not it can be read.
pub fn file_path(flags: &Flags) -> Option<PathBuf> {
    locate(flags, &Machine::this())
}

/// Returns the contents of the settings file and the member lists, to detect a change.
pub fn content(flags: &Flags, run_dir: &RunDir) -> Vec<u8> {
    let lists = [run_dir.join(kubeblocks::lists::SHARED), kubeblocks::lists::MOUNTED.into()];
    let paths = file_path(flags).into_iter().chain(lists);
    paths.flat_map(|path| files::read(&path, file::MAX_BYTES).unwrap_or(vec![0])).collect()
}

/// Keeps `settings` in `run_dir` as the last good settings.
pub fn persist(settings: &Settings) -> io::Result<()> {
    let run_dir = RunDir::new(&settings.run_dir);
    run_dir.create()?;
    run_dir.write_json(LAST_GOOD, settings)
}

/// `settings` with the list that an action's caller gave. This pod keeps its identity.
pub fn with_peers(settings: &Settings, peers: &str) -> Result<Settings, Mistakes> {
    let mut raw = RawSettings::default();
    raw.set("peers", peers, Source::Action);
    let others = settings.group.other_peers().next();
    let http_port = others.map_or(settings.network.http_port, |peer| peer.http_port);
    let mut changed = settings.clone();
    changed.group.peers = members::read(&mut raw, "peers", group::peers_form(settings, http_port));
    if changed.group.peers.is_empty() && raw.mistakes.is_empty() {
        raw.fault_at("peers", Source::Action, "is empty; list every member");
    }
    if raw.mistakes.is_empty() { Ok(changed) } else { Err(Mistakes(raw.mistakes)) }
}

/// Adds the parameters that an operator passes by variable. `Err` says why there is nothing to do.
pub fn complete(flags: &Flags, request: Request) -> Result<Request, String> {
    let machine = Machine::this();
    let by_operator = kubeblocks::actions::is_called_by_operator(&machine)
        && profile(flags, &machine) == Some(Profile::KubeBlocks);
    let Some(Ok(loaded)) = by_operator.then(|| or_last_good(read(flags, &machine))) else {
        return Ok(request);
    };
    if let Err(error) = kubeblocks::lists::share(&machine, &RunDir::new(&loaded.settings.run_dir)) {
        tracing::warn!("the sidecar keeps its old list of members: {error}");
    }
    kubeblocks::actions::complete(&machine, &loaded.settings, request)
}

/// The ACL command that an operator passes by variable.
pub fn account_statement(flags: &Flags) -> Option<Vec<String>> {
    let machine = Machine::this();
    let is_kubeblocks = profile(flags, &machine) == Some(Profile::KubeBlocks);
    kubeblocks::actions::account_statement(&machine).filter(|_| is_kubeblocks)
}

fn last_good(run_dir: &Path) -> Option<Settings> {
    RunDir::new(run_dir).read_json(LAST_GOOD)
}

fn locate(flags: &Flags, machine: &Machine) -> Option<PathBuf> {
    let flag = flags.get(flags::CONFIG).filter(|path| !path.trim().is_empty());
    match flag.or_else(|| machine.variable(&keys::variable(flags::CONFIG))) {
        Some(path) => Some(std::path::absolute(path).unwrap_or_else(|_| path.into())),
        None => Some(PathBuf::from(DEFAULT_FILE)).filter(|path| (machine.exists)(path)),
    }
}

/// Returns the file's settings, which a profile overrides, and those that override a profile.
fn layers(
    flags: &Flags,
    machine: &Machine,
    content: &io::Result<Vec<u8>>,
) -> (RawSettings, RawSettings) {
    let lower = locate(flags, machine).map(|path| file::read(&path, content)).unwrap_or_default();
    let mut upper = variables::read(machine);
    for (key, value) in flags.iter() {
        match value.trim() {
            "" => upper.fault_at(key, Source::Flag, "is empty; give it a value, or leave it out"),
            value => upper.set(key, value, Source::Flag),
        }
    }
    (lower, upper)
}

fn known(mut lower: RawSettings, upper: RawSettings) -> (Known, Vec<Mistake>) {
    lower.overlay(upper);
    lower.mistakes.clear();
    (Known::read(&mut lower), lower.mistakes)
}

fn profile(flags: &Flags, machine: &Machine) -> Option<Profile> {
    let (lower, upper) = layers(flags, machine, &read_file(flags, machine));
    known(lower, upper).0.profile
}

/// The settings on `machine`. With mistakes, `settings` has defaults in place of the bad values.
pub fn read(flags: &Flags, machine: &Machine) -> Loaded {
    read_from(flags, machine, read_file(flags, machine))
}

fn read_from(flags: &Flags, machine: &Machine, content: io::Result<Vec<u8>>) -> Loaded {
    let (mut raw, upper) = layers(flags, machine, &content);
    let (known, mistakes) = known(raw.clone(), upper.clone());
    raw.mistakes.extend(mistakes);
    raw.overlay(profiles::read(&known, machine));
    raw.overlay(upper);
    let settings = build::settings(&mut raw, machine, last_good);
    // An operator passes an empty variable for whatever is not in use.
    if known.profile.is_none() {
        blanks::judge(&mut raw, &settings, locate(flags, machine).is_some());
    }
    let mistakes = Some(Mistakes(raw.mistakes)).filter(|mistakes| !mistakes.0.is_empty());
    let text = content.ok().and_then(|bytes| file::decode(&bytes).ok());
    Loaded { settings, warnings: raw.warnings, text, mistakes }
}

/// Having no file is like having an empty one.
fn read_file(flags: &Flags, machine: &Machine) -> io::Result<Vec<u8>> {
    locate(flags, machine).map_or(Ok(Vec::new()), |path| files::read(&path, file::MAX_BYTES))
}
