//! What a running server says about replication.

use crate::model::data_files::Position;
use crate::model::{AttachedReplica, Endpoint, Info};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub run_id: String,
    /// Absent on a primary.
    pub upstream: Option<Endpoint>,
    pub link_up: bool,
    /// Whole seconds since its primary last sent anything.
    pub unheard_for: u64,
    /// A full sync is under way.
    pub syncing: bool,
    pub loading: bool,
    /// It holds a whole copy, by `Info::holds_whole_copy`.
    pub synced: bool,
    /// A full sync is replacing its data, or has emptied it.
    pub partial: bool,
    pub keys: u64,
    pub field_ttls: bool,
    pub id: String,
    /// The id before the latest promotion, or empty.
    pub previous_id: String,
    pub offset: u64,
    /// The offset at that promotion.
    pub forked_at: Option<u64>,
    pub has_backlog: bool,
    /// A primary does not report it.
    pub priority: Option<u32>,
    pub failover: Failover,
    pub replicas: Vec<AttachedReplica>,
}

/// How far the server's own `FAILOVER` command has got. Writes are paused until it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Failover {
    #[default]
    None,
    /// It waits for the target to catch up, and gives up by itself.
    CatchingUp,
    /// It has told the target to take over, and waits for the answer without a limit.
    Switching,
}

impl Server {
    pub fn new(info: &Info) -> Self {
        let id = |name| info.get(name).filter(|id| id.bytes().any(|b| b != b'0')).unwrap_or("");
        let upstream = info.primary();
        Self {
            run_id: info.run_id().to_owned(),
            synced: info.holds_whole_copy(false),
            field_ttls: info.has_field_ttls(),
            partial: !info.holds_whole_copy(true),
            upstream,
            link_up: info.link_up(),
            unheard_for: info.number("master_last_io_seconds_ago").unwrap_or(0),
            syncing: info.in_full_sync(),
            loading: info.loading() || info.is("async_loading", "1"),
            keys: info.keys(),
            id: id("master_replid").to_owned(),
            previous_id: id("master_replid2").to_owned(),
            offset: info.offset(),
            forked_at: info.number::<u64>("second_repl_offset").map(|next| next.saturating_sub(1)),
            has_backlog: info.is("repl_backlog_active", "1"),
            priority: info.number("slave_priority"),
            failover: match info.get("master_failover_state") {
                Some("waiting-for-sync") => Failover::CatchingUp,
                Some("failover-in-progress") => Failover::Switching,
                _ => Failover::None,
            },
            replicas: info.replicas(),
        }
    }

    pub fn is_primary(&self) -> bool {
        self.upstream.is_none()
    }

    /// A server that was demoted or loaded a snapshot has an offset, although it has not synced.
    pub fn position(&self) -> Option<Position> {
        (self.offset > 1).then(|| Position {
            replication_id: self.id.clone(),
            offset: self.offset,
            exact: true,
        })
    }

    /// Where it left its previous replication id when it was promoted. See `Info::fork`.
    pub fn fork(&self) -> Option<Position> {
        let offset = self.forked_at.filter(|_| self.has_backlog).unwrap_or(0);
        let replication_id = Some(self.previous_id.clone()).filter(|id| !id.is_empty())?;
        Some(Position { replication_id, offset, exact: self.has_backlog })
    }

    /// It was promoted before its first sync, or in the middle of a full one.
    pub fn promoted_unsynced(&self) -> bool {
        self.is_primary() && self.fork().is_some_and(|fork| !fork.exact)
    }

    /// Clears the fields that change with every write or second.
    pub fn without_counters(self) -> Self {
        Self { keys: 0, offset: 0, unheard_for: 0, replicas: Vec::new(), ..self }
    }

    /// An idle primary pings once a second under a Lease.
    pub fn hears_primary(&self) -> bool {
        self.link_up && self.unheard_for <= 1
    }

    /// The replicas that are at most a moment behind.
    pub fn replicas_in_step(&self) -> impl Iterator<Item = &AttachedReplica> {
        self.replicas.iter().filter(|replica| replica.online && replica.lag_seconds <= 2)
    }
}
