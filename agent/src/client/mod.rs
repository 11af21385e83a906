//! Talks to a server or to another agent.

pub mod tls;
