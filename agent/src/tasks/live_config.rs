//! live_config
