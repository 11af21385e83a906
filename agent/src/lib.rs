//! Looks after one Redis, Valkey or Sentinel server from inside its pod.
//!
//! A module imports only those listed above it. `model`, `conf` and every `model`
//! or `plan` of a feature do no I/O and read no clock.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod model;

pub mod conf;

pub mod store;

pub mod settings;

pub mod client;

pub mod server;

pub mod pod;

pub mod secrets;

pub mod data;

pub mod health;

pub mod live_config;

pub mod sentinel;

pub mod replication;

pub mod cluster;

pub mod doctor;

pub mod sidecar;

pub mod launch;

pub mod metrics;

pub mod api;

pub mod cli;
