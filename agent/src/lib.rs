//! Looks after one Redis, Valkey or Sentinel server from inside its pod.
//!
//! A module imports only those listed above it. The first three do no I/O and read no clock.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod model;

pub mod conf;

pub mod plan;

pub mod store;

pub mod settings;

pub mod secrets;

pub mod client;

pub mod server;

pub mod observe;

pub mod act;

pub mod tasks;

pub mod metrics;

pub mod api;

pub mod cli;
