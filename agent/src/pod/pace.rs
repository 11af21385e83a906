//! Spaces out work that would otherwise be done on every pass.

use std::time::{Duration, Instant};

/// Due at once, then after waits that grow with the time that the matter has lasted.
#[derive(Default)]
pub struct Pace {
    began: Option<Instant>,
    next: Option<Instant>,
}

impl Pace {
    pub fn is_due(&self) -> bool {
        self.remaining().is_zero()
    }

    pub fn remaining(&self) -> Duration {
        self.next.map(|next| next.saturating_duration_since(Instant::now())).unwrap_or_default()
    }

    /// After a look at the other members: twice a second at first, every 3 s after a minute.
    pub fn looked(&mut self) {
        self.wait(20, Duration::from_millis(500), Duration::from_secs(15));
    }

    /// After the server has refused a change: the wait doubles.
    pub fn failed(&mut self) {
        self.wait(1, Duration::from_secs(1), Duration::from_secs(60));
    }

    fn wait(&mut self, share_of_age: u32, least: Duration, most: Duration) {
        let age = self.began.get_or_insert_with(Instant::now).elapsed();
        self.next = Some(Instant::now() + (age / share_of_age).clamp(least, most));
    }
}
