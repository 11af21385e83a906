//! What clients experience while a problem lasts.

use crate::model::status::Status;
use crate::model::{Cause, Phase, Problem};

const CANNOT_CONNECT: &str = "Clients cannot connect to this server.";

/// For a problem of the pod that has this status. Whatever keeps its server from starting has the
/// same effect.
pub fn effect_on_clients_of(status: &Status, problem: &Problem) -> Option<&'static str> {
    let phase = status.launch.as_ref().map(|launch| launch.phase);
    let is_down =
        problem.cause == Cause::ServerDown || matches!(phase, Some(Phase::Gated | Phase::Failed));
    let keeps_it_down = is_down && status.not_ready.as_ref() == Some(problem);
    effect_on_clients(&problem.cause).or(keeps_it_down.then_some(CANNOT_CONNECT))
}

/// `None` if the cause alone does not tell.
pub fn effect_on_clients(cause: &Cause) -> Option<&'static str> {
    use Cause::*;
    Some(match cause {
        Starting | PortClosed => CANNOT_CONNECT,
        TooManyClients => "New clients cannot connect. Those that are connected are served.",
        Silent | PortSilent | ClientsPaused => "Clients of this server wait or time out.",
        Loading => "Clients of this server get LOADING errors.",
        Busy => "Clients of this server get BUSY errors.",
        PrimaryDown => "Clients of this replica get MASTERDOWN errors.",
        ClusterDown => "Clients of this server get CLUSTERDOWN errors.",
        LinkDown => "Clients of this replica do not see recent writes.",
        Fenced => "Clients cannot write to this server. Their writes wait or time out.",
        CannotPersist => "Clients cannot write to this server. They get MISCONF errors.",
        TooFewReplicas => "Clients cannot write. They get NOREPLICAS errors.",
        OutOfMemory => "Clients cannot add data. They get OOM errors, but can read and delete.",
        NoPrimary | AwaitingFailover | CopiesIncomparable | MemberSilent | NewestCopyUnreadable
        | SwitchoverInDoubt | UnrelatedData => {
            "Clients cannot write: this pod sees no working primary."
        }
        ShardLost | SlotsFailing | SlotsUnassigned => {
            "Clients cannot use the keys in the affected slots."
        }
        TwoPrimaries | SeveralPrimaries => {
            "Split brain: clients can write to more than one primary, and only one will keep its writes."
        }
        NoFailover | SentinelNoQuorum => {
            "If the primary fails now, clients cannot write until it is back or you promote a replica."
        }
        BackupFailed
        | CaExpiring
        | CertificateExpiring
        | CopiesShareNode
        | PrimariesConcentrated
        | ReplicaMissing
        | RestartPending
        | SentinelsShareNode
        | SettingsPending => "This alone does not affect clients now.",
        _ => return None,
    })
}
