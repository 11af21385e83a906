//! The unhealthy states of a server, each with its message and cure.

use std::time::Duration;

use crate::model::silence;
use crate::model::{Cause, Problem, Topology};

pub enum Condition {
    Starting,
    Down,
    Silent(Duration),
    ClientsPaused,
    TooManyClients,
    PortClosed(u16),
    PortSilent(u16),
    PlaintextNotTls(u16),
    TlsNotPlaintext(u16),
    TlsFailed(u16, String),
    WrongPassword,
    OpenToAnyone,
    Unobservable(String),
    WrongMode(String, Topology),
    Draining,
    Loading,
    Busy,
    CannotPersist(String),
    WithholdsStaleData,
    Refusing(String),
    NotSynced(String),
    Unassessed,
    OutOfMemory,
    TooFewReplicas,
    LinkDown(String),
    ReconcileStalled(Duration),
}

impl Condition {
    pub fn from_reply(code: &str, message: &str) -> Self {
        match code {
            "LOADING" => Self::Loading,
            "BUSY" => Self::Busy,
            "MISCONF" => Self::CannotPersist(message.to_owned()),
            "MASTERDOWN" => Self::WithholdsStaleData,
            "NOAUTH" | "WRONGPASS" => Self::WrongPassword,
            _ => Self::Refusing(format!("{code} {message}")),
        }
    }
}

impl From<Condition> for Problem {
    fn from(condition: Condition) -> Self {
        match condition {
            Condition::Starting => {
                Self::new(Cause::Starting, "the server is starting", "wait a few seconds")
            }
            Condition::Down => Self::new(
                Cause::ServerDown,
                "the server is not running",
                "read the log of the Redis container, and check that both containers share `run_dir`",
            ),
            Condition::Silent(length) => silence::silent(length),
            Condition::ClientsPaused => Self::new(
                Cause::ClientsPaused,
                "the server is running, but all commands are paused, as by CLIENT PAUSE ALL",
                "wait for the pause to end",
            ),
            Condition::TooManyClients => Self::new(
                Cause::TooManyClients,
                "the server has reached `maxclients` and refuses new connections",
                "raise `maxclients`, or find the client that leaks connections",
            ),
            Condition::PortClosed(port) => Self::new(
                Cause::PortClosed,
                format!("the server runs, but nothing listens on port {port}"),
                "give both containers the same `port` and `bind`, and restart the server",
            ),
            Condition::PortSilent(port) => Self::new(
                Cause::PortSilent,
                format!("port {port} accepts connections and does not answer"),
                "check that no other program holds the port, and that the CPU limit is not exhausted",
            ),
            Condition::PlaintextNotTls(port) => Self::new(
                Cause::PlaintextNotTls,
                format!("TLS is configured, but port {port} serves plaintext"),
                format!(
                    "start the server with `redis-agent launch`, or give it `port 0` and `tls-port {port}`"
                ),
            ),
            Condition::TlsNotPlaintext(port) => Self::new(
                Cause::TlsNotPlaintext,
                format!("port {port} drops plaintext connections, as a TLS port does"),
                "set `tls_dir`, or turn TLS off in the server",
            ),
            Condition::TlsFailed(port, why) => Self::new(
                Cause::TlsFailed,
                format!("TLS on port {port} fails: {why}"),
                "mount a valid certificate with its key, and a CA file that has its issuer",
            ),
            Condition::WrongPassword => Self::new(
                Cause::WrongPassword,
                "the server requires a password that the agent does not have",
                "make `password_file` hold the default user's password",
            ),
            Condition::OpenToAnyone => Self::new(
                Cause::NoPassword,
                "a password is configured, but the server accepts clients that give none",
                "give the default user its password; an ACL file without that user removes it",
            ),
            Condition::Unobservable(why) => Self::new(
                Cause::Unobservable,
                format!("the agent cannot ask the server for its state: {why}"),
                "run both containers as one user, with the same `run_dir`",
            ),
            Condition::WrongMode(mode, topology) => Self::new(
                Cause::WrongTopology,
                format!("`topology` is {}, but the server runs in {mode} mode", topology.as_str()),
                "correct the setting, or restart the server with it",
            ),
            Condition::Draining => Self::new(
                Cause::Draining,
                "the pod is draining",
                "restart it, or run `redis-agent resume`",
            ),
            Condition::Loading => Self::new(
                Cause::Loading,
                "the server is loading its data",
                "wait until it has finished",
            ),
            Condition::Busy => Self::new(
                Cause::Busy,
                "a script or function is running past its time limit",
                "wait, or end it with SCRIPT KILL or FUNCTION KILL",
            ),
            Condition::CannotPersist(message) => Self::new(
                Cause::CannotPersist,
                format!(
                    "the server cannot write its data and refuses writes: {}",
                    message.split(". ").next().unwrap_or_default()
                ),
                "free space on the volume or fix its permissions, then run BGSAVE",
            ),
            Condition::WithholdsStaleData => Self::new(
                Cause::PrimaryDown,
                "the primary is down, and `replica-serve-stale-data no` refuses reads meanwhile",
                "bring the primary back, or wait for a failover",
            ),
            Condition::Refusing(reply) => Self::new(
                Cause::Refusing,
                format!("the server answers {reply}"),
                "the default user needs PING and INFO, under these names",
            ),
            Condition::NotSynced(primary) => Self::new(
                Cause::NotSynced,
                format!("this replica has not completed a sync from {primary}"),
                "wait; if the sync starts over and over, the logs of both servers say why, most often \
                 `client-output-buffer-limit replica` or `repl-timeout`",
            ),
            Condition::Unassessed => Self::new(
                Cause::Unassessed,
                "the agent has not checked this server's role in its group yet",
                "wait a few seconds",
            ),
            Condition::OutOfMemory => Self::new(
                Cause::OutOfMemory,
                "the server is over `maxmemory` with no key that it may evict, and refuses writes",
                "raise the limit, delete keys, or set a `maxmemory-policy` that evicts",
            ),
            Condition::TooFewReplicas => Self::new(
                Cause::TooFewReplicas,
                "`min-replicas-to-write` refuses writes, as too few replicas are keeping up",
                "bring a replica back",
            ),
            Condition::LinkDown(primary) => Self::new(
                Cause::LinkDown,
                format!("the replication link to {primary} is down"),
                "bring the primary back; if it is up, this server's log says why the link fails",
            ),
            Condition::ReconcileStalled(length) => Self::new(
                Cause::ReconcileStalled,
                format!(
                    "the agent has not finished a check for {} s, so it makes no repairs and \
                     cannot confirm the primary",
                    length.as_secs()
                ),
                "look for a volume that hangs; the agent carries on once it answers",
            ),
        }
    }
}
