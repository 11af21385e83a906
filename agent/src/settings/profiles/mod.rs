//! Settings derived from an operator's variables. All knowledge of operators ends here.

pub mod kubeblocks;
mod opstree;

use std::path::PathBuf;

use super::machine::Machine;
use super::mistake::Source;
use super::raw::{RawSettings, Value, parse_bool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    KubeBlocks,
    OpsTree,
}

/// What the user's own settings say, where a profile must take it into account.
pub struct Known {
    pub profile: Option<Profile>,
    pub data_dir: Option<PathBuf>,
    pub run_dir: Option<PathBuf>,
    pub has_bind: bool,
    pub has_ca_file: bool,
    pub has_password: bool,
}

/// A profile's settings, while they are being derived.
struct Derived<'a> {
    machine: &'a Machine,
    raw: RawSettings,
}

impl Known {
    pub fn read(raw: &mut RawSettings) -> Self {
        let profiles = [
            ("kubeblocks", Some(Profile::KubeBlocks)),
            ("opstree", Some(Profile::OpsTree)),
            ("none", None),
        ];
        Self {
            profile: raw.choice("profile", &profiles).flatten(),
            data_dir: raw.path("data_dir"),
            run_dir: raw.path("run_dir"),
            has_bind: raw.has("bind"),
            has_ca_file: raw.has("tls_ca_file"),
            has_password: raw.has("password_file") || raw.has("password_variable"),
        }
    }
}

pub fn read(known: &Known, machine: &Machine) -> RawSettings {
    match known.profile {
        Some(Profile::KubeBlocks) => kubeblocks::read(known, machine),
        Some(Profile::OpsTree) => opstree::read(known, machine),
        None => RawSettings::default(),
    }
}

impl<'a> Derived<'a> {
    fn new(machine: &'a Machine) -> Self {
        Self { machine, raw: RawSettings::default() }
    }

    fn get(&self, variable: &str) -> Option<&'a str> {
        self.machine.variable(variable)
    }

    fn is_on(&self, variable: &str) -> bool {
        self.get(variable).and_then(parse_bool).unwrap_or(false)
    }

    /// As `is_on`, but reports an unrecognised value, because treating it as "off" would be unsafe.
    fn asks_for(&mut self, key: &str, variable: &str) -> bool {
        if let Some(odd) = self.get(variable).filter(|value| parse_bool(value).is_none()) {
            self.fault(key, variable, format!("{odd:?} is neither true nor false"));
        }
        self.is_on(variable)
    }

    /// Sets `key` to the variable's value, and says whether there was one.
    fn copy(&mut self, key: &'static str, variable: &str) -> bool {
        self.get(variable).inspect(|value| self.set(key, *value, variable)).is_some()
    }

    /// Sets `key` to the name of the variable that holds a password, or to `none` if it is not set.
    fn password(&mut self, key: &'static str, variable: &str) {
        let name = if self.get(variable).is_some() { variable } else { "none" };
        self.set(key, name, variable);
    }

    fn set(&mut self, key: &'static str, value: impl Into<Value>, variable: &str) {
        self.raw.set(key, value, Source::Profile(variable.to_owned()));
    }

    /// Sets a value that follows from the operator's conventions, not from a variable.
    fn fix(&mut self, key: &'static str, value: impl Into<Value>) {
        self.set(key, value, "conventions");
    }

    fn fault(&mut self, key: &str, variable: &str, message: impl std::fmt::Display) {
        self.raw.fault_at(key, Source::Profile(variable.to_owned()), message);
    }
}
