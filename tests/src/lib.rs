//! Drives the built binary against real servers, as a kubelet and clients would.
//!
//! Nothing here links the agent. A [`Lab`] holds one test's addresses, files and processes, and
//! prints its pods' logs if the test fails. Methods panic on failure, but those that a test polls
//! return a `Result` for [`wait_for`].

mod access;
mod api_server;
mod connection;
mod cpu;
mod exporter;
mod group;
mod http;
mod isolation;
mod janitor;
mod lab;
mod minio;
mod mount;
mod options;
mod output;
mod pki;
mod pod;
mod process;
mod router;
mod server;
mod wait;
mod writer;

pub use access::{Access, key_exchange, served_certificate};
pub use api_server::{ApiServer, Lease};
pub use connection::{Connection, Fields};
pub use cpu::CpuLimit;
pub use group::Group;
pub use http::{Request, Response};
pub use lab::{DOMAIN, GROUP, Lab, PASSWORD, SENTINEL_PASSWORD, TOKEN};
pub use minio::{Minio, STORE_KEY, STORE_SECRET};
pub use mount::Mount;
pub use options::Options;
pub use output::Output;
pub use pki::{Ca, Leaf};
pub use pod::{HTTP_PORT, Part, Pod};
pub use process::{Process, Signal, send_signal};
pub use router::{Route, Router, slot_of};
pub use server::{Server, agent_binary};
pub use wait::{holds_for, try_wait_for, wait_for, wait_until};
pub use writer::{Ack, Writer, Written};

/// A failed test must not poison the clean-up and the log dump that follow it.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
