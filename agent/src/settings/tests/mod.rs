//! Each case gives a file, variables and flags to a made-up pod, `redis-1` at 10.0.0.11.

mod members;
mod profiles;
mod reference;
mod sources;
mod unclear;

use std::fs;

use super::machine::Machine;
use super::{Flags, read};
use crate::model::Settings;

struct Case {
    dir: tempfile::TempDir,
    machine: Machine,
    flags: Vec<(&'static str, String)>,
}

impl Case {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let machine = Machine {
            variables: [("REDIS_AGENT_RUN_DIR".into(), dir.path().display().to_string())].into(),
            hostname: "redis-1".into(),
            hosts:
                "127.0.0.1 localhost\n10.0.0.11\tredis-1.redis.prod.svc.cluster.local\tredis-1\n"
                    .into(),
            addresses: || vec![[127, 0, 0, 1].into(), [10, 0, 0, 11].into()],
            resolve: |names| {
                let known = names.into_iter().filter(|name| name == "alias.test");
                known.map(|name| (name, [10, 0, 0, 11].into())).collect()
            },
            exists: |_| false,
            reads_volume: true,
        };
        Self { dir, machine, flags: Vec::new() }
    }

    fn file(self, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.dir.path().join("agent.toml");
        fs::write(&path, bytes).unwrap();
        self.flag("config", &path.display().to_string())
    }

    /// `NAME=value` words.
    fn variables(mut self, pairs: &str) -> Self {
        let pairs = pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        self.machine.variables.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        self
    }

    fn flag(mut self, key: &'static str, value: &str) -> Self {
        self.flags.push((key, value.into()));
        self
    }

    fn load(&self) -> super::Loaded {
        read(&self.flags.iter().cloned().collect::<Flags>(), &self.machine)
    }

    #[track_caller]
    fn settings(&self) -> Settings {
        let loaded = self.load();
        assert_eq!(loaded.mistakes, None);
        loaded.settings
    }

    #[track_caller]
    fn mistakes(&self) -> String {
        let text = self.load().mistakes.expect("the settings were accepted").to_string();
        text.replace(&format!("{}/", self.dir.path().display()), "")
    }

    #[track_caller]
    fn assert_refused(&self, text: &str) {
        let mistakes = self.mistakes();
        assert!(mistakes.contains(text), "expected {text:?} in: {mistakes}");
    }
}

/// `endpoint ip bus_port`.
fn announced(settings: &Settings) -> String {
    let network = &settings.network;
    format!("{} {} {}", network.announce, network.announce_ip.unwrap(), network.announce_bus_port)
}
