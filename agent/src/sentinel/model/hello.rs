//! The message by which Sentinels tell each other of a new primary.

use crate::model::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// A Sentinel that the receiver knows. It would count an unknown sender as a new voter.
    pub sender: Endpoint,
    pub sender_id: String,
    pub primary: Endpoint,
    /// The receiver's `config-epoch`. It adopts the primary because the hello has the next one.
    pub replaces_epoch: u64,
}

impl Hello {
    pub const CHANNEL: &str = "__sentinel__:hello";

    pub fn payload(&self, group: &str) -> String {
        let Self { sender, sender_id, primary, .. } = self;
        let epoch = self.replaces_epoch.saturating_add(1);
        format!(
            "{},{},{sender_id},{epoch},{group},{},{},{epoch}",
            sender.host, sender.port, primary.host, primary.port
        )
    }
}
