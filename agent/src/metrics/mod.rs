//! Prometheus families from a snapshot.
