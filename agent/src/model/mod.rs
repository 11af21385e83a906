//! Plain data and its parsers.

pub mod action;
pub mod address;
pub mod advice;
pub mod assessment;
pub mod authority;
pub mod backup;
pub mod cause;
pub mod cluster;
pub mod data_files;
pub mod directive;
pub mod fault;
pub mod info;
pub mod launch;
pub mod machine;
pub mod overrides;
pub mod password;
pub mod placement;
pub mod problem;
pub mod reload;
pub mod secrets;
pub mod sentinel;
pub mod settings;
pub mod silence;
pub mod snapshot;
pub mod source;
pub mod state;
pub mod status;
pub mod text;
pub mod time;
pub mod timers;
pub mod version;

pub use self::action::{ActionRecord, ActionState, Amount, Outcome, Permit, Request};
pub use self::address::{BadAddress, Endpoint, Host};
pub use self::assessment::{ReconcileResult, RoleAssessment, Succession};
pub use self::authority::Authority;
pub use self::cause::Cause;
pub use self::directive::Directive;
pub use self::fault::{FULL, Fault, FaultKind, Unreachable};
pub use self::info::{AttachedReplica, Info, Role};
pub use self::launch::{LaunchRecord, Phase, Verdict};
pub use self::machine::{Decision, Haste, Machine, Then, Tick};
pub use self::password::Password;
pub use self::placement::Placement;
pub use self::problem::Problem;
pub use self::settings::{
    AgentSettings, AuthClients, AuthSettings, Discovery, EndpointType, Group, KeyPairFiles,
    LeaseSettings, Member, Network, RunAs, SecretSource, SentinelSettings, ServerSettings,
    Settings, TlsSettings, Topology,
};
pub use self::snapshot::{PAUSED, PortState, ServerState, Snapshot};
pub use self::time::Timestamp;
pub use self::timers::{Backoff, Schedule, StableFor};
pub use self::version::{Capability, Flavour, Release, ServerVersion};
