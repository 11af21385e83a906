//! The commands that ask an agent to do something, and their arguments.

use std::time::Duration;

use crate::cli::target::Target;
use crate::model::Request;
use crate::model::time::parse_duration;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Check all watched files now, and say what changed
    Reload(Call),
    /// Bring a member into its group, also one that has left
    Join {
        /// Another member than this one
        #[arg(long, value_name = "HOST")]
        member: Option<String>,
        #[command(flatten)]
        call: Call,
    },
    /// Take a member or a whole shard out of its group, with its role and slots handed over
    Leave {
        /// Another member than this one; it may be dead
        #[arg(long, value_name = "HOST")]
        member: Option<String>,
        /// Move all slots of this shard away, and remove its members
        #[arg(long, value_name = "NAME", conflicts_with = "member")]
        shard: Option<String>,
        #[command(flatten)]
        call: Call,
    },
    /// Hand this primary's role to a replica, losing no acknowledged write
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
    /// Mark this pod as going, and hand its role over. It needs no sidecar
    Drain {
        /// Then see the server through a clean stop
        #[arg(long)]
        stop: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Spread the slots evenly over the shards
    Rebalance {
        /// Only show the moves
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Stop the running action at its next safe step
    Cancel(Call),
    /// Make the agent change nothing unasked, and its peers leave this server alone
    Pause {
        /// End the pause by itself, such as after 30m
        #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
        length: Option<Duration>,
        #[command(flatten)]
        call: Call,
    },
    /// End a pause or a drain
    Resume(Call),
    /// Make this member the primary by hand, or let it pass a waiting start gate
    Promote {
        /// Even though another member may hold newer data
        #[arg(long)]
        accept_data_loss: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Back up the whole group to `backup_url`
    Backup {
        /// Write this one server's snapshot to standard output instead, as an RDB file
        #[arg(long, conflicts_with_all = ["url", "json"])]
        stdout: bool,
        #[command(flatten)]
        call: Call,
    },
    /// Stop writes on the source, catch up with it, and make this standby member the primary
    Cutover {
        /// Even if the source cannot be reached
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
    /// Exit with 4 after this long; the action goes on in the sidecar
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
