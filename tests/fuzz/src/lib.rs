//! What must hold for any input to each parser. A check panics if it does not.
//!
//! The checks are plain functions: libFuzzer drives them in `main.rs`, and seeded edits do here.

use std::path::Path;
use std::{env, fs};

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),*) => {
        const TARGETS: &[Target] = &[$(Target {
            name: stringify!($name),
            check: targets::$name::check,
            seeds: targets::$name::seeds,
        }),*];

        #[cfg(test)]
        mod seeded {
            $(#[test]
            fn $name() {
                super::edits::try_on(super::targets::$name::check, super::targets::$name::seeds());
            })*
        }
    };
}

#[cfg(test)]
mod edits;
mod targets;

targets!(
    acl,
    backup,
    cluster_nodes,
    data_files,
    info,
    kubeblocks_actions,
    pem,
    redis_conf,
    sentinel_conf,
    settings_file,
    variables
);

impl Target {
    /// The one that `FUZZ_TARGET` names. Its seeds are written to `FUZZ_CORPUS`.
    pub fn from_environment() -> &'static Self {
        let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET");
        let target = TARGETS.iter().find(|target| target.name == name).expect("no such target");
        let corpus = env::var("FUZZ_CORPUS").expect("FUZZ_CORPUS");
        for (index, seed) in (target.seeds)().iter().enumerate() {
            fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).expect("a seed");
        }
        target
    }
}
