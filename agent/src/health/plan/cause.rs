//! Each way in which a server can be unwell, with its words.

use std::time::Duration;

use crate::model::problem::Problem;
use crate::model::settings::Topology;
use crate::model::silence;

pub enum Cause {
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

impl Cause {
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

impl From<Cause> for Problem {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Starting => Self::new("starting", "the server is starting", "wait"),
            Cause::Down => Self::new(
                "server_down",
                "the server is not running",
                "read the log of the Redis container, and check that both containers share `run_dir`",
            ),
            Cause::Silent(length) => silence::silent(length),
            Cause::ClientsPaused => Self::new(
                "clients_paused",
                "the server is alive but holds all commands back, as under CLIENT PAUSE ALL",
                "wait for the pause to end",
            ),
            Cause::TooManyClients => Self::new(
                "too_many_clients",
                "the server has reached `maxclients` and refuses new connections",
                "raise `maxclients`, or find the client that leaks connections",
            ),
            Cause::PortClosed(port) => Self::new(
                "port_closed",
                format!("the server runs, but nothing listens on port {port}"),
                "give both containers the same `port` and `bind`, and restart the server",
            ),
            Cause::PortSilent(port) => Self::new(
                "port_silent",
                format!("port {port} accepts connections and does not answer"),
                "check that no other program holds the port, and that the CPU limit is not exhausted",
            ),
            Cause::PlaintextNotTls(port) => Self::new(
                "plaintext_not_tls",
                format!("TLS is asked for, but port {port} serves plaintext"),
                format!(
                    "start the server with `redis-agent launch`, or give it `port 0` and `tls-port {port}`"
                ),
            ),
            Cause::TlsNotPlaintext(port) => Self::new(
                "tls_not_plaintext",
                format!("port {port} drops plaintext connections, as a TLS port does"),
                "set `tls_dir`, or turn TLS off in the server",
            ),
            Cause::TlsFailed(port, why) => Self::new(
                "tls_failed",
                format!("TLS on port {port} fails: {why}"),
                "mount a valid certificate with its key, and a CA file that has its issuer",
            ),
            Cause::WrongPassword => Self::new(
                "wrong_password",
                "the server wants a password that the agent does not have",
                "make `password_file` hold the default user's password",
            ),
            Cause::OpenToAnyone => Self::new(
                "no_password",
                "a password is asked for, but the server lets anonymous clients in",
                "give the default user its password; an ACL file without that user removes it",
            ),
            Cause::Unobservable(why) => Self::new(
                "unobservable",
                format!("the agent cannot ask the server for its state: {why}"),
                "run both containers as one user, with the same `run_dir`",
            ),
            Cause::WrongMode(mode, topology) => Self::new(
                "wrong_topology",
                format!("`topology` is {}, but the server runs in {mode} mode", topology.as_str()),
                "correct the setting, or restart the server with it",
            ),
            Cause::Draining => Self::new(
                "draining",
                "the pod is draining",
                "restart it, or run `redis-agent resume`",
            ),
            Cause::Loading => Self::new("loading", "the server is loading its data", "wait"),
            Cause::Busy => Self::new(
                "busy",
                "a script or function is running past its time limit",
                "wait, or end it with SCRIPT KILL or FUNCTION KILL",
            ),
            Cause::CannotPersist(message) => Self::new(
                "cannot_persist",
                format!(
                    "the server cannot write its data and refuses writes: {}",
                    message.split(". ").next().unwrap_or_default()
                ),
                "free space on the volume or fix its permissions, then run BGSAVE",
            ),
            Cause::WithholdsStaleData => Self::new(
                "primary_down",
                "the primary is away, and `replica-serve-stale-data no` refuses reads meanwhile",
                "bring the primary back, or wait for a failover",
            ),
            Cause::Refusing(reply) => Self::new(
                "refusing",
                format!("the server answers {reply}"),
                "the default user needs PING and INFO, under these names",
            ),
            Cause::NotSynced(primary) => Self::new(
                "not_synced",
                format!("this replica has not completed a sync from {primary}"),
                "wait; if the sync starts over and over, the logs of both servers say why, most often \
                 `client-output-buffer-limit replica` or `repl-timeout`",
            ),
            Cause::Unassessed => Self::new(
                "unassessed",
                "the agent has yet to check this server's place in its group",
                "wait",
            ),
            Cause::OutOfMemory => Self::new(
                "out_of_memory",
                "the server is over `maxmemory` with no key that it may evict, and refuses writes",
                "raise the limit, delete keys, or set a `maxmemory-policy` that evicts",
            ),
            Cause::TooFewReplicas => Self::new(
                "too_few_replicas",
                "`min-replicas-to-write` refuses writes, as too few replicas are keeping up",
                "bring a replica back",
            ),
            Cause::LinkDown(primary) => Self::new(
                "link_down",
                format!("the replication link to {primary} is down"),
                "bring the primary back; if it is up, this server's log says why the link fails",
            ),
            Cause::ReconcileStalled(length) => Self::new(
                "reconcile_stalled",
                format!(
                    "the agent has finished no check for {} s, so it heals nothing and confirms no \
                     primary of a group",
                    length.as_secs()
                ),
                "look for a volume that hangs; the agent carries on once it answers",
            ),
        }
    }
}
