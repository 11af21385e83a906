//! Tracks the open connections of one listener, and picks which to close at the limit.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::AbortHandle;

const MAX_CONNECTIONS: usize = 256;

/// Marks a connection as in use: while a clone of it exists, other connections are closed first.
pub type InUse = Arc<()>;

/// The oldest first. A new connection is never refused, because it may be a probe.
#[derive(Default)]
pub struct Connections(VecDeque<(AbortHandle, Weak<()>)>);

impl Connections {
    pub async fn add<F>(&mut self, connection: impl FnOnce(InUse) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.0.retain(|(task, _)| !task.is_finished());
        if self.0.len() >= MAX_CONNECTIONS {
            self.close_one();
        }
        if self.0.len() >= MAX_CONNECTIONS / 2 {
            // Yield, so that even in a flood a probe's request is read before it can be closed.
            tokio::task::yield_now().await;
        }
        let in_use = InUse::default();
        let watched = Arc::downgrade(&in_use);
        self.0.push_back((tokio::spawn(connection(in_use)).abort_handle(), watched));
    }

    pub async fn make_room(&mut self) {
        self.close_one();
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    /// Looks only at the older half: the newer ones may be probes that have not been read yet.
    fn close_one(&mut self) {
        let mut older = self.0.iter().take(self.0.len() / 2);
        let place = older.position(|(_, in_use)| in_use.strong_count() <= 1).unwrap_or(0);
        if let Some((task, _)) = self.0.remove(place) {
            task.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens a connection that never ends. The result cannot be upgraded once it is closed.
    async fn open(connections: &mut Connections, is_in_use: bool) -> Weak<()> {
        let mut alive = Weak::new();
        let connection = |in_use: InUse| {
            alive = Arc::downgrade(&in_use);
            async move {
                let _held = (is_in_use.then(|| in_use.clone()), in_use);
                std::future::pending().await
            }
        };
        connections.add(connection).await;
        alive
    }

    #[tokio::test]
    async fn a_flood_closes_its_own_kind_and_never_a_probe_that_is_being_answered() {
        let mut connections = Connections::default();
        let probe = open(&mut connections, true).await;
        let idle = open(&mut connections, false).await;
        for _ in 0..3 * MAX_CONNECTIONS {
            open(&mut connections, false).await;
        }
        assert!(probe.upgrade().is_some() && idle.upgrade().is_none());
        assert_eq!(connections.0.len(), MAX_CONNECTIONS);
    }

    #[tokio::test]
    async fn connections_in_use_neither_lift_the_limit_nor_keep_a_new_one_out() {
        let mut connections = Connections::default();
        let oldest = open(&mut connections, true).await;
        for _ in 0..MAX_CONNECTIONS {
            open(&mut connections, true).await;
        }
        let unread = open(&mut connections, false).await;
        for _ in 0..MAX_CONNECTIONS / 4 {
            open(&mut connections, true).await;
        }
        assert!(unread.upgrade().is_some() && oldest.upgrade().is_none());
        assert_eq!(connections.0.len(), MAX_CONNECTIONS);
    }
}
