//! Keeps connections between uses: a TLS handshake costs as much as ten commands.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub struct Pool<K, V> {
    kept: Mutex<HashMap<K, (V, Instant)>>,
    max_idle: Duration,
}

impl<K: Eq + Hash, V> Pool<K, V> {
    pub fn new(max_idle: Duration) -> Self {
        Self { kept: Mutex::default(), max_idle }
    }

    pub fn take(&self, key: &K) -> Option<V> {
        self.fresh().remove(key).map(|(value, _)| value)
    }

    pub fn put(&self, key: K, value: V) {
        self.fresh().insert(key, (value, Instant::now()));
    }

    /// Closes what has been idle for too long.
    pub fn sweep(&self) {
        drop(self.fresh());
    }

    fn fresh(&self) -> MutexGuard<'_, HashMap<K, (V, Instant)>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|_, (_, used)| used.elapsed() < self.max_idle);
        kept
    }
}
