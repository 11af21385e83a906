//! Makes a problem useful to the person who reads it.
//!
//! Messages are written once, in the agent's own terms, and stay so in JSON. These functions run
//! only where text is shown: the command line, the text log and Events.

mod chart;
mod clients;
#[cfg(test)]
mod tests;
mod words;

pub use self::chart::Chart;
pub use self::clients::{effect_on_clients, effect_on_clients_of};
