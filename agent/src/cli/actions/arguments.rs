//! The commands that ask an agent to do something, and their arguments.

use std::time::Duration;

use crate::cli::target::Target;
use crate::model::Request;
use crate::model::time::parse_duration;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Reload the config, certificates and passwords now, and say what changed
    Reload(Call),
    /// Add a member to its group, or bring back one that has left
    Join {
        /// The member to add [default: this one]
        #[arg(long, value_name = "HOST")]
        member: Option<String>,
        #[command(flatten)]
        call: Call,
    },
    /// Remove a member or a shard, after handing over its role and slots
    Leave {
        /// The member to remove, which may be down [default: this one]
        #[arg(long, value_name = "HOST")]
        member: Option<String>,
        /// Move all slots of this shard away, and remove its members
        #[arg(long, value_name = "NAME", conflicts_with = "member")]
        shard: Option<String>,
        #[command(flatten)]
        call: Call,
    },
    /// Make a replica the primary (a planned failover). No write is lost
    Switchover {
        /// The replica to promote [default: the best one]
        #[arg(long, value_name = "HOST")]
        to: Option<String>,
        /// Refuse unless this member is the primary
        #[arg(long, value_name = "HOST")]
        expect_primary: Option<String>,
        #[command(flatten)]
        call: Call,
    },
    /// Prepare this pod to stop: make it unready, and hand over its role
    Drain {
        /// Also stop the server cleanly
        #[arg(long)]
        stop: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Spread the slots evenly over the shards
    Rebalance {
        /// Show which slots would move, and move none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Stop the running action at its next safe step
    Cancel(Call),
    /// Stop all agents from changing this server automatically
    Pause {
        /// End the pause after this long, such as 30m
        #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
        length: Option<Duration>,
        #[command(flatten)]
        call: Call,
    },
    /// End a pause, or undo a drain
    Resume(Call),
    /// Force this member to be the primary, or to start without the others
    Promote {
        /// Go ahead even if another member has newer data, which is then lost
        #[arg(long)]
        accept_data_loss: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Back up the whole group now
    Backup {
        /// Write this one server's snapshot to standard output instead, as an RDB file
        #[arg(long, conflicts_with_all = ["url", "json"])]
        stdout: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Stop writes on the source, catch up, and make this standby the primary
    Cutover {
        /// Go ahead even if the source cannot be reached. Its latest writes may be lost
        #[arg(long)]
        accept_data_loss: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Let a standby follow a source that has restarted or been replaced
    Resync {
        /// Confirm that the source's present data replaces the standby's
        #[arg(long)]
        accept_data_loss: bool,
        #[command(flatten)]
        call: Call,
    },
}

#[derive(clap::Args)]
pub struct Call {
    /// Print the outcome as JSON
    #[arg(long)]
    pub json: bool,
    /// Stop waiting after this long, and exit with 4. The action keeps running
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "1h")]
    pub wait: Duration,
    #[command(flatten)]
    pub target: Target,
}

impl Action {
    pub fn into_request(self, peers: Option<String>) -> (Request, Call) {
        match self {
            Self::Reload(call) => (Request::Reload {}, call),
            Self::Join { member, call } => (Request::Join { member, peers }, call),
            Self::Leave { member, shard, call } => (Request::Leave { member, shard, peers }, call),
            Self::Switchover { to, expect_primary, call } => {
                (Request::Switchover { to, expect_primary, peers }, call)
            }
            Self::Drain { stop, call } => (Request::Drain { stop }, call),
            Self::Rebalance { dry_run, call } => (Request::Rebalance { dry_run }, call),
            Self::Cancel(call) => (Request::Cancel {}, call),
            Self::Pause { length, call } => (
                Request::Pause { seconds: length.map(|length| length.as_secs_f64().ceil() as u64) },
                call,
            ),
            Self::Resume(call) => (Request::Resume {}, call),
            Self::Promote { accept_data_loss, call } => {
                (Request::Promote { accept_data_loss }, call)
            }
            Self::Backup { call, .. } => (Request::Backup { scheduled_for: None }, call),
            Self::Cutover { accept_data_loss, call } => {
                (Request::Cutover { accept_data_loss }, call)
            }
            Self::Resync { accept_data_loss, call } => (Request::Resync { accept_data_loss }, call),
        }
    }
}
