//! The data members of the `replication` topology, with and without Sentinel.

mod cold_start;
mod drain;
mod interrupted;
mod membership;
mod partition;
mod repair;
mod restart;
mod support;
mod switchover;
