//! Talks to a server or to another agent. Every call has a deadline.

pub mod agent;
mod dialer;
mod fault;
pub mod http;
pub mod knock;
mod link;
mod pool;
pub mod stream;
pub mod tls;

pub use dialer::Dialer;
pub use fault::{Fault, FaultKind};
pub use link::Link;
