//! The data members of the `replication` topology, with and without Sentinel.

mod cold_start;
mod drain;
mod failover;
mod fence;
mod full_sync;
mod identity;
mod interrupted;
mod lease;
mod lost_node;
mod lost_writes;
mod membership;
mod partition;
mod repair;
mod restart;
mod support;
mod switchover;
