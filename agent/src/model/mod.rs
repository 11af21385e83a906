//! Plain data and its parsers.

pub mod action;
pub mod address;
pub mod assessment;
pub mod cause;
pub mod cluster;
pub mod data_files;
pub mod directive;
pub mod held;
pub mod info;
pub mod launch;
pub mod pass;
pub mod password;
pub mod problem;
pub mod reload;
pub mod secrets;
pub mod sentinel;
pub mod settings;
pub mod silence;
pub mod snapshot;
pub mod state;
pub mod status;
pub mod text;
pub mod time;
pub mod version;
