//! What the agent keeps on disk.

pub mod clock;
pub mod files;
pub mod lock;
pub mod run_dir;
pub mod state_file;
pub mod watch;
