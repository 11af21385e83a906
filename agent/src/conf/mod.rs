//! The server's config file: parse, quote, merge and render.

pub mod credentials;
pub mod owned;
pub mod sentinel;
pub mod syntax;
