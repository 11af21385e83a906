//! The stable name of each kind of problem.
//!
//! Users alert on these names and other agents read them, so a released name never changes.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! causes {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Cause {
            $($variant,)*
            /// A cause that only a newer agent knows.
            Other(Box<str>),
        }

        impl Cause {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }

        impl From<&str> for Cause {
            fn from(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    other => Self::Other(other.into()),
                }
            }
        }
    };
}

causes! {
    AclDefaultUser = "acl_default_user", AclEmpty = "acl_empty", AclInvalid = "acl_invalid",
    AclLineIgnored = "acl_line_ignored", AclStoreUnwritable = "acl_store_unwritable",
    AclWithoutPassword = "acl_without_password", ActionFailed = "action_failed",
    ActionRunning = "action_running", AddressInUse = "address_in_use",
    AgentUnreachable = "agent_unreachable", AmbiguousMember = "ambiguous_member",
    AnnounceElsewhere = "announce_elsewhere", AnnounceUnreachable = "announce_unreachable",
    AnonymousAccess = "anonymous_access", AofGap = "aof_gap", AuthFailed = "auth_failed",
    AwaitingFailover = "awaiting_failover", AwaitingPrimary = "awaiting_primary",
    BackupAmbiguous = "backup_ambiguous", BackupDamaged = "backup_damaged",
    BackupEncrypted = "backup_encrypted", BackupFailed = "backup_failed",
    BackupMissing = "backup_missing", BackupTooLarge = "backup_too_large",
    BackupTooNew = "backup_too_new",
    BadConfig = "bad_config", BadRequest = "bad_request", BadSettings = "bad_settings",
    Banned = "banned", BelowQuorum = "below_quorum", BetterCopy = "better_copy",
    BusUnreachable = "bus_unreachable", Busy = "busy",
    CaExpiring = "ca_expiring", Cancelled = "cancelled", CandidateAbsent = "candidate_absent",
    CandidateBarred = "candidate_barred", CandidateDraining = "candidate_draining",
    CandidateLeft = "candidate_left", CandidateNotSynced = "candidate_not_synced",
    CandidatePaused = "candidate_paused", CandidateRefused = "candidate_refused",
    CandidateUnknown = "candidate_unknown", CandidateUnsynced = "candidate_unsynced",
    CannotPersist = "cannot_persist", CertificateAlgorithm = "certificate_algorithm",
    CertificateExpired = "certificate_expired", CertificateExpiring = "certificate_expiring",
    CertificateInvalid = "certificate_invalid", CertificateName = "certificate_name",
    CertificateNotServed = "certificate_not_served",
    CertificateNotYetValid = "certificate_not_yet_valid",
    CertificateUntrusted = "certificate_untrusted", CertificateUsage = "certificate_usage",
    ChainOutOfOrder = "chain_out_of_order", ClashingKeys = "clashing_keys",
    ClientsPaused = "clients_paused", ClusterDown = "cluster_down",
    ClusterIncomplete = "cluster_incomplete", ClusterStep = "cluster_step",
    ClusterUnsettled = "cluster_unsettled", ConfigNotApplied = "config_not_applied",
    CopiesIncomparable = "copies_incomparable", CopiesShareNode = "copies_share_node",
    CutoverFailed = "cutover_failed",
    DataCorrupt = "data_corrupt", DataFiles = "data_files", DataNeedsConfig = "data_needs_config",
    DataTooNew = "data_too_new", DataUnloadable = "data_unloadable",
    DirectivesDropped = "directives_dropped", DrainTimeout = "drain_timeout",
    Draining = "draining",
    ElectingReplica = "electing_replica", ElectionLost = "election_lost",
    ElectionTooSoon = "election_too_soon", EmptyPrimary = "empty_primary",
    FailoverHeld = "failover_held", Fenced = "fenced", FileEmpty = "file_empty",
    FileMissing = "file_missing",
    FileUnreadable = "file_unreadable", ForeignPeer = "foreign_peer", Forming = "forming",
    FunctionsDiffer = "functions_differ",
    GateError = "gate_error",
    HasSlots = "has_slots",
    Joining = "joining",
    KeyEncrypted = "key_encrypted", KeyMismatch = "key_mismatch",
    KeyUnsupported = "key_unsupported", KeysWithoutIdentity = "keys_without_identity",
    LacksDatabase = "lacks_database", LacksMemory = "lacks_memory", LacksModule = "lacks_module",
    Lagging = "lagging", LastShard = "last_shard", LaunchFailed = "launch_failed",
    LeaseUnreachable = "lease_unreachable", Left = "left",
    LinkDown = "link_down", Loading = "loading",
    Maxmemory = "maxmemory", MemberAbsent = "member_absent", MemberPaused = "member_paused",
    MemberSilent = "member_silent", MoveFailed = "move_failed", MoveStuck = "move_stuck",
    NewestCopyUnreadable = "newest_copy_unreadable", NoCandidate = "no_candidate",
    NoFailover = "no_failover",
    NoGroup = "no_group", NoMajority = "no_majority", NoMembers = "no_members",
    NoPassword = "no_password", NoPrimary = "no_primary",
    NoRoom = "no_room", NoSentinelMajority = "no_sentinel_majority", NoServer = "no_server",
    NoTlsSupport = "no_tls_support", NoToken = "no_token", NodeOutOfTouch = "node_out_of_touch",
    NodesFile = "nodes_file", NotAReplica = "not_a_replica", NotForgotten = "not_forgotten",
    NotJoined = "not_joined", NotMonitoring = "not_monitoring", NotPrimary = "not_primary",
    NotSynced = "not_synced", NothingToTake = "nothing_to_take",
    OomKilled = "oom_killed", OpenSlot = "open_slot", OrderedStart = "ordered_start",
    OtherRole = "other_role", OutOfMemory = "out_of_memory",
    PasswordMixed = "password_mixed", PasswordSpace = "password_space", Paused = "paused",
    PeerChanging = "peer_changing", PeerDistrustsUs = "peer_distrusts_us",
    PeerNotReady = "peer_not_ready", PeerPaused = "peer_paused",
    PeerRefusesPassword = "peer_refuses_password", PeerTlsFailed = "peer_tls_failed",
    PeerUnreachable = "peer_unreachable", PeerUntrusted = "peer_untrusted",
    PeersDiffer = "peers_differ", PemInvalid = "pem_invalid", Plaintext = "plaintext",
    PlaintextNotTls = "plaintext_not_tls", PortClosed = "port_closed", PortSilent = "port_silent",
    PrimariesConcentrated = "primaries_concentrated",
    PrimaryAlive = "primary_alive", PrimaryAway = "primary_away", PrimaryDown = "primary_down",
    PrimaryLoading = "primary_loading", PrimaryRunning = "primary_running",
    PrimaryTooNew = "primary_too_new", PromotionMayLoseData = "promotion_may_lose_data",
    RdbFormat = "rdb_format", ReceivingSlots = "receiving_slots",
    ReconcileFailed = "reconcile_failed", ReconcileStalled = "reconcile_stalled",
    Refusing = "refusing", ReloadPaused = "reload_paused", ReloadRejected = "reload_rejected",
    ReloadStalled = "reload_stalled", ReloadWaiting = "reload_waiting",
    RepairFailed = "repair_failed", ReplicaMissing = "replica_missing",
    ReplicaUnheard = "replica_unheard", RestartPending = "restart_pending",
    Restarting = "restarting", Restoring = "restoring", RoleUnconfirmed = "role_unconfirmed",
    RotationNotRecorded = "rotation_not_recorded", RunDirUnwritable = "run_dir_unwritable",
    SaveFailed = "save_failed", SecretEmpty = "secret_empty", SecretTooLong = "secret_too_long",
    SecretsPending = "secrets_pending", SentinelNoQuorum = "sentinel_no_quorum",
    SentinelPrimaryDown = "sentinel_primary_down", SentinelRediscovery = "sentinel_rediscovery",
    SentinelRestartPending = "sentinel_restart_pending", SentinelSilent = "sentinel_silent",
    SentinelStaleEntries = "sentinel_stale_entries", SentinelStranger = "sentinel_stranger",
    SentinelTilt = "sentinel_tilt", SentinelUnsettled = "sentinel_unsettled",
    SentinelsDisagree = "sentinels_disagree", SentinelsShareNode = "sentinels_share_node",
    ServerAbsent = "server_absent",
    ServerDown = "server_down", ServerUnreachable = "server_unreachable", SetAside = "set_aside",
    SettingIgnored = "setting_ignored",
    SettingsPending = "settings_pending", SeveralPrimaries = "several_primaries",
    ShardLeaving = "shard_leaving", ShardLost = "shard_lost", SidecarDown = "sidecar_down",
    Silent = "silent", SlotsFailing = "slots_failing", SlotsUnassigned = "slots_unassigned",
    SlowDns = "slow_dns", SourceChanged = "source_changed",
    SourceUnusable = "source_unusable", StalePrimary = "stale_primary", Standby = "standby",
    Starting = "starting", StoreFailed = "store_failed",
    StateFile = "state_file", Steering = "steering", StillRunning = "still_running",
    StillTrimming = "still_trimming", StopRefused = "stop_refused", Stopped = "stopped",
    StrayKeys = "stray_keys", SubPathMount = "sub_path_mount", SwitchoverError = "switchover_error",
    SwitchoverFailed = "switchover_failed", SwitchoverInDoubt = "switchover_in_doubt",
    SwitchoverRunning = "switchover_running", SwitchoverUnfinished = "switchover_unfinished",
    SyncRestarts = "sync_restarts", SyncsHeld = "syncs_held",
    TlsFailed = "tls_failed", TlsMixed = "tls_mixed", TlsNotPlaintext = "tls_not_plaintext",
    TlsUnusable = "tls_unusable", TooFewReplicas = "too_few_replicas",
    TooManyClients = "too_many_clients", TwoClusters = "two_clusters",
    TwoPrimaries = "two_primaries",
    Unassessed = "unassessed", Unconfirmed = "unconfirmed",
    UnconfirmedPrimary = "unconfirmed_primary", UnknownAction = "unknown_action",
    UnknownMember = "unknown_member", UnknownShard = "unknown_shard",
    Unobservable = "unobservable", UnrelatedData = "unrelated_data",
    UnrelatedPrimary = "unrelated_primary", UnsupportedVersion = "unsupported_version",
    UnwritableDirectory = "unwritable_directory", UserRefused = "user_refused",
    UsersNotKept = "users_not_kept",
    VolumeStalled = "volume_stalled",
    WaitingForPeers = "waiting_for_peers", WouldLoseData = "would_lose_data",
    WritesSetAside = "writes_set_aside", WrongPassword = "wrong_password",
    WrongProtocol = "wrong_protocol", WrongToken = "wrong_token", WrongTopology = "wrong_topology",
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Cause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(deserializer)?.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_keeps_its_name_through_json_also_if_it_is_unknown() {
        let unknown = Cause::Other("of_tomorrow".into());
        for (json, cause) in
            [(r#""data_corrupt""#, Cause::DataCorrupt), (r#""of_tomorrow""#, unknown)]
        {
            assert_eq!(serde_json::from_str::<Cause>(json).unwrap(), cause);
            assert_eq!(serde_json::to_string(&cause).unwrap(), json);
        }
    }
}
