//! Looks after one Redis, Valkey or Sentinel server from inside its pod.
//!
//! This library serves only the `redis-agent` binary and this project's own tests. It has no stable
//! interface.
//!
//! A module imports only those listed before it. `model`, `conf`, and the `model` and `plan` of each
//! feature do no I/O and read no clock. A test checks both rules.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
// Every trait's futures stay on one thread.
#![allow(async_fn_in_trait)]

mod model;

mod conf;

mod store;

mod settings;

mod client;

mod server;

mod pod;

mod secrets;

mod data;

mod health;

mod kubernetes;

mod live_config;

mod sentinel;

mod replication;

mod cluster;

mod backup;

mod standby;

mod doctor;

mod sidecar;

mod launch;

mod metrics;

mod api;

mod cli;

#[cfg(test)]
mod tidy;

pub use cli::main;

/// For the simulation and the fuzzer. Without this feature, the lint for dead code sees every item.
#[cfg(feature = "internals")]
pub mod internals {
    macro_rules! expose {
        ($($module:ident)*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }
    expose!(model conf store settings client pod secrets data health sentinel replication cluster);
    expose!(kubernetes sidecar launch metrics backup);
}
