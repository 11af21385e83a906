//! The slot mover: `rebalance`, `leave --shard`, and the shares of new shards.

mod mover;
mod orders;
mod view;
mod watch;

pub use self::orders::{call_off, perform, welcome_back};
pub use self::watch::keep_balanced;
