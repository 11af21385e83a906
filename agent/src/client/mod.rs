//! Talks to a server or to another agent. Every call has a deadline.

pub mod agent;
mod dialer;
mod fault;
pub mod http;
pub mod knock;
mod link;
mod login;
mod pool;
pub mod relay;
pub mod stream;
pub mod tls;

pub use dialer::Dialer;
pub use fault::{Fault, FaultKind};
pub use link::Link;
