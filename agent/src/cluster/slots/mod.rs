//! The slot mover: `rebalance`, `leave --shard`, and the shares of new shards.

pub mod act;
mod cancel;
pub mod checks;
pub mod hold;
pub mod migration_users;
mod mover;
mod orders;
pub mod plan;
mod transfer;
mod view;

pub use self::cancel::{await_closed, call_off, close_own};
pub use self::orders::{perform, welcome_back};
