//! What the agent may change without being asked. It is worked out once for each pass.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Authority {
    /// `launch` started the server. The agent only observes any other.
    pub launched: bool,
    /// False where an operator owns the topology.
    pub auto_join: bool,
    /// The pods find each other under that operator, and do what it leaves undone.
    pub discovers: bool,
    pub paused: bool,
    pub action_running: bool,
    /// `status` is looking without a sidecar.
    pub read_only: bool,
}

impl Authority {
    /// Whether it may set and end the overrides that protect the data. A pause does not stop them.
    pub fn may_override(self) -> bool {
        self.launched && !self.read_only
    }

    /// Whether it may write replication records, which are valid only if the start gate ran.
    pub fn keeps_records(self) -> bool {
        self.may_override() && (self.auto_join || self.discovers)
    }

    /// Whether it may look after its own server, and finish what an action began.
    pub fn may_act(self) -> bool {
        self.may_override() && !self.paused && !self.action_running
    }

    /// Whether it may change roles and membership.
    pub fn may_repair(self) -> bool {
        self.may_act() && (self.auto_join || self.discovers)
    }
}
