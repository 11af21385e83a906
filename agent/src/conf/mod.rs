//! The server's config file: parse, quote, merge and render.

pub mod arguments;
pub mod changes;
pub mod complaint;
pub mod credentials;
pub mod defaults;
pub mod line;
pub mod merge;
pub mod owned;
pub mod render;
pub mod rules;
pub mod sentinel;
pub mod sentinel_rules;
pub mod syntax;
pub mod table;
#[cfg(test)]
mod tests;
pub mod values;
