//! The server's binary, its container, and the user's config for it.

pub mod binary;
pub mod memory;
pub mod modules;
pub mod offline;
pub mod start_record;
#[cfg(test)]
mod tests;
mod trial;
pub mod user;
pub mod user_config;
pub mod vetting;
