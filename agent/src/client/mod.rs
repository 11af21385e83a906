//! Talks to a server or to another agent. Every call has a deadline.

pub mod agent;
mod dialer;
mod fault;
pub mod http;
mod link;
mod login;
mod pool;
pub mod raw_command;
pub mod relay;
pub mod stream;
pub mod tls;

pub use dialer::Dialer;
pub use link::Link;
