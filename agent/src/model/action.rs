//! What can be asked of an agent, and how it turned out.

use serde::{Deserialize, Serialize};

use super::{Member, Problem, Timestamp};
use crate::model::Cause;

/// The name is the last segment of `POST /v1/actions/{name}`, and the fields are its JSON body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Reload {},
    Join {
        /// A member's pod name, host or host:port.
        member: Option<String>,
        /// Replaces `peers` for this action, for a caller that knows a newer list.
        peers: Option<String>,
    },
    Leave {
        member: Option<String>,
        /// Moves this shard's slots away and removes its members.
        shard: Option<String>,
        peers: Option<String>,
    },
    Switchover {
        to: Option<String>,
        /// The member that the caller believes to be primary.
        expect_primary: Option<String>,
        peers: Option<String>,
    },
    Drain {
        #[serde(default)]
        /// Then stops the server.
        stop: bool,
    },
    Rebalance {
        #[serde(default)]
        /// Only shows the moves.
        dry_run: bool,
    },
    /// This server's part of a rebalance. Only the agent itself asks for it.
    #[serde(skip)]
    MoveSlots {},
    Cancel {},
    Pause {
        /// The pause ends by itself after this many seconds.
        seconds: Option<u64>,
    },
    Resume {},
    Promote {
        /// Promotes even though another member may hold newer data.
        #[serde(default)]
        accept_data_loss: bool,
    },
    Backup {
        /// Only the agent's own schedule sets it.
        #[serde(skip)]
        scheduled_for: Option<Timestamp>,
    },
    Cutover {
        /// Goes ahead even if the source cannot be fenced and caught up with.
        #[serde(default)]
        accept_data_loss: bool,
    },
    Resync {
        /// Confirms that the source's present data replaces the standby's.
        #[serde(default)]
        accept_data_loss: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Done, or there was nothing to do; says which.
    Done(String),
    /// A precondition does not hold, and nothing was changed.
    Refused(Problem),
    Failed(Problem),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ActionState {
    Running,
    Done,
    Refused,
    Failed,
    /// Not started, because another action runs.
    Busy,
}

/// One action, as its caller and `status` see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ActionRecord {
    pub id: String,
    pub action: String,
    pub state: ActionState,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// The latest step while it runs, then the result.
    pub message: String,
    pub progress: Option<Amount>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Amount {
    pub done: u64,
    pub total: u64,
}

/// Permission for one start, which `promote` gives to a waiting gate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Permit {
    pub accept_data_loss: bool,
}

impl Request {
    pub const NAMES: [&str; 13] = [
        "reload",
        "join",
        "leave",
        "switchover",
        "drain",
        "rebalance",
        "cancel",
        "pause",
        "resume",
        "promote",
        "backup",
        "cutover",
        "resync",
    ];

    pub fn name(&self) -> &'static str {
        match self {
            Self::Reload {} => "reload",
            Self::Join { .. } => "join",
            Self::Leave { .. } => "leave",
            Self::Switchover { .. } => "switchover",
            Self::Drain { .. } => "drain",
            Self::Rebalance { .. } => "rebalance",
            Self::MoveSlots {} => "move_slots",
            Self::Cancel {} => "cancel",
            Self::Pause { .. } => "pause",
            Self::Resume {} => "resume",
            Self::Promote { .. } => "promote",
            Self::Backup { .. } => "backup",
            Self::Cutover { .. } => "cutover",
            Self::Resync { .. } => "resync",
        }
    }

    /// Whether it needs the action lock.
    pub fn changes_topology(&self) -> bool {
        !matches!(
            self,
            Self::Reload {}
                | Self::Cancel {}
                | Self::Pause { .. }
                | Self::Resume {}
                | Self::Rebalance { dry_run: true }
                | Self::Backup { .. }
        )
    }

    /// Rejects ambiguous requests. An unset shell variable gives an empty name, and ignoring that
    /// name would run the action on this pod instead.
    pub fn check(&self) -> Result<(), String> {
        let shard = match self {
            Self::Pause { seconds: Some(0) } => {
                return Err("a pause of 0 seconds would end at once; give a length, or leave it \
                            out to pause until `resume`"
                    .into());
            }
            Self::Leave { member: Some(_), shard: Some(_), .. } => {
                return Err("both `member` and `shard` are given; name one of them".into());
            }
            Self::Leave { shard, .. } => shard.as_deref(),
            _ => None,
        };
        let others = [("shard", shard), ("peers", self.peers())];
        let others = others.into_iter().filter_map(|(field, text)| Some((field, text?)));
        match self.members().chain(others).find(|(_, text)| text.trim().is_empty()) {
            Some((field, _)) => {
                Err(format!("`{field}` is empty; give it a value, or leave it out"))
            }
            None => Ok(()),
        }
    }

    /// Refuses a name that fits more than one of `listed`.
    pub fn check_names(&self, listed: &[Member]) -> Result<(), Problem> {
        for (_, name) in self.members() {
            let mut fitting = listed.iter().filter(|member| member.answers_to(name));
            if let (Some(one), Some(other)) = (fitting.next(), fitting.next()) {
                return Err(Problem::new(
                    Cause::AmbiguousMember,
                    format!("{name:?} could be {} or {}", one.endpoint, other.endpoint),
                    "write it as host:port",
                ));
            }
        }
        Ok(())
    }

    /// The fields that name a member, with their values.
    fn members(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let fields = match self {
            Self::Join { member, .. } | Self::Leave { member, .. } => vec![("member", member)],
            Self::Switchover { to, expect_primary, .. } => {
                vec![("to", to), ("expect_primary", expect_primary)]
            }
            _ => Vec::new(),
        };
        fields.into_iter().filter_map(|(field, name)| Some((field, name.as_deref()?)))
    }

    /// The caller's own list of peers, if it gave one.
    pub fn peers(&self) -> Option<&str> {
        match self {
            Self::Join { peers, .. }
            | Self::Leave { peers, .. }
            | Self::Switchover { peers, .. } => peers.as_deref(),
            _ => None,
        }
    }
}

impl Outcome {
    pub fn of(result: anyhow::Result<Self>) -> Self {
        let cure = "every action is safe to repeat; `redis-agent status` shows where things stand";
        result.unwrap_or_else(|error| {
            Self::Failed(Problem::from_error(&error, Cause::ActionFailed, cure))
        })
    }

    /// Turns a refusal into a failure, for an action whose earlier steps already changed something.
    pub fn after_a_change(self) -> Self {
        match self {
            Self::Refused(problem) => Self::Failed(problem),
            other => other,
        }
    }

    /// Refuses an action that does not apply to this topology.
    pub fn not_for(request: &Request, topology: &str) -> Self {
        Self::Refused(Problem::new(
            Cause::WrongTopology,
            format!("`{}` does not apply to the {topology} topology", request.name()),
            "check the `topology` setting, and that this is the right pod",
        ))
    }
}

impl ActionRecord {
    pub fn started(id: &str, request: &Request, at: Timestamp) -> Self {
        Self {
            id: id.to_owned(),
            action: request.name().to_owned(),
            state: ActionState::Running,
            started_at: at,
            finished_at: None,
            message: String::new(),
            progress: None,
            problem: None,
        }
    }

    pub fn finished(self, outcome: Outcome, at: Timestamp) -> Self {
        let (state, message, problem) = match outcome {
            Outcome::Done(message) => (ActionState::Done, message, None),
            Outcome::Refused(why) if why.cause == Cause::ActionRunning => {
                (ActionState::Busy, why.to_string(), Some(why))
            }
            Outcome::Refused(why) => (ActionState::Refused, why.to_string(), Some(why)),
            Outcome::Failed(why) => (ActionState::Failed, why.to_string(), Some(why)),
        };
        Self { state, message, problem, finished_at: Some(at), ..self }
    }
}

impl ActionState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Done => "done",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Busy => "busy",
        }
    }
}
