//! The slot mover: `rebalance`, `leave --shard`, and the shares of new shards.

mod cancel;
mod checks;
mod lent_users;
mod mover;
mod orders;
mod transfer;
mod view;
pub mod watch;

pub use self::cancel::{await_closed, call_off, close_own};
pub use self::orders::{perform, welcome_back};
