//! The real binary against real servers. One test binary, so that it is linked once.

mod agent;
mod api_server;
mod backup;
mod cluster;
mod config;
mod data_files;
mod doctor;
mod harness;
mod manual;
mod metrics;
mod probes;
mod replication;
mod secrets;
mod sentinel;
mod slots;
mod standby;
