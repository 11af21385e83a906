//! What the parts of one pass share: the server's condition, the staged secrets and the findings.

use std::time::Duration;

use super::Rotation;
use crate::model::reload::{Reload, ReloadKind, ReloadOutcome};
use crate::model::secrets::Staged;
use crate::model::status::secrets::SecretsReport;
use crate::model::{Cause, Fault, FaultKind, Info, Phase, Problem, ServerState, Snapshot};
use crate::pod::PodContext;
use crate::secrets::stage::{self, Loaded, PersistedRotation};
use crate::store::lock::Lock;

const LOCK_TIMEOUT: Duration = Duration::from_millis(50);
const RETRY_AFTER_WAIT: Duration = Duration::from_millis(500);

/// A copy of what is in `run_dir`, read again only when some process has written there.
#[derive(Default)]
pub struct Store {
    version: Option<stage::Version>,
    staged: Staged,
    loaded: Option<Loaded>,
    /// Why the rotation state could not be saved on the volume.
    persist_failure: Option<Problem>,
}

#[derive(Clone, Copy)]
pub enum Server<'a> {
    Answering(&'a Info),
    /// No server is running. The next one starts with whatever is staged by then.
    Absent,
    /// The server is starting, busy or unresponsive.
    Unavailable,
}

/// Why a change is not in force.
pub enum RotationError {
    /// The change is valid but cannot be applied yet, so it is retried soon.
    Wait(Problem),
    Refused(Problem),
    Failed(Problem),
}

pub struct RotationPass<'a> {
    pub pod: &'a PodContext,
    pub snapshot: &'a Snapshot,
    pub server: Server<'a>,
    /// The running server was started externally, not by `launch`.
    pub foreign: bool,
    pub may_change: bool,
    pub report: SecretsReport,
    store: &'a mut Store,
    reloads: Vec<Reload>,
    faults: Vec<Reload>,
    again_in: Option<Duration>,
}

impl<'a> RotationPass<'a> {
    pub fn begin(
        pod: &'a PodContext,
        snapshot: &'a Snapshot,
        may_change: bool,
        store: &'a mut Store,
    ) -> Self {
        let run_dir = &pod.run_dir;
        let version = Some(stage::version(run_dir));
        if store.version != version {
            store.version = version;
            (store.staged, store.loaded) =
                (stage::read(&pod.settings, run_dir), Loaded::read(run_dir));
        }
        let foreign = snapshot.server != ServerState::Down && !run_dir.managed();
        let starting = || {
            run_dir.launch_running()
                && run_dir.launch_record().is_some_and(|it| it.phase == Phase::Started)
        };
        let server = match &snapshot.server {
            ServerState::Answering(info) => Server::Answering(info),
            ServerState::Down if !starting() => Server::Absent,
            // It may have restarted with the mounted files, and now refuse our old certificate.
            ServerState::Unusable(_) if foreign => Server::Absent,
            _ => Server::Unavailable,
        };
        let report =
            SecretsReport { tls: Some(pod.settings.tls.is_some()), ..SecretsReport::default() };
        let (reloads, faults) = (Vec::new(), Vec::new());
        Self {
            pod,
            snapshot,
            server,
            foreign,
            may_change,
            report,
            store,
            reloads,
            faults,
            again_in: None,
        }
    }

    pub fn staged(&self) -> &Staged {
        &self.store.staged
    }

    pub fn loaded(&self) -> Option<&Loaded> {
        self.store.loaded.as_ref()
    }

    /// Keeps `launch` from staging, and makes sure that it has not staged since this pass began.
    pub fn lock(&self) -> Result<Lock, RotationError> {
        let lock = stage::lock(&self.pod.run_dir, LOCK_TIMEOUT).map_err(RotationError::Failed)?;
        lock.filter(|_| self.store.version == Some(stage::version(&self.pod.run_dir)))
            .ok_or_else(|| RotationError::waiting_for("the server is being started"))
    }

    pub fn commit(
        &mut self,
        _lock: &Lock,
        change: impl FnOnce(&mut Staged),
    ) -> Result<(), RotationError> {
        let mut staged = self.store.staged.clone();
        change(&mut staged);
        stage::write(&self.pod.run_dir, &staged).map_err(RotationError::Failed)?;
        if self.pod.run_dir.managed() {
            self.store.persist_failure = PersistedRotation::keep(&self.pod.settings, &staged).err();
        }
        self.store.staged = staged;
        self.store.version = Some(stage::version(&self.pod.run_dir));
        Ok(())
    }

    pub fn lock_and_commit(
        &mut self,
        change: impl FnOnce(&mut Staged),
    ) -> Result<(), RotationError> {
        self.commit(&self.lock()?, change)
    }

    pub fn record_loaded(&mut self, _lock: &Lock, loaded: Loaded) -> Result<(), RotationError> {
        loaded.write(&self.pod.run_dir).map_err(RotationError::Failed)?;
        self.store.loaded = Some(loaded);
        self.store.version = Some(stage::version(&self.pod.run_dir));
        Ok(())
    }

    pub fn unless_paused(&self) -> Result<(), RotationError> {
        let cure = "run `redis-agent reload` or `redis-agent resume`";
        let paused =
            || Problem::new(Cause::ReloadPaused, "a change waits, as the agent is paused", cure);
        if self.may_change { Ok(()) } else { Err(RotationError::Wait(paused())) }
    }

    pub fn applied(&mut self, kind: ReloadKind, what: String) {
        self.reloads.push(Reload { kind, outcome: ReloadOutcome::Applied(what) });
    }

    /// Records an error. The report shows only the first one of each kind.
    pub fn record_error(&mut self, kind: ReloadKind, error: RotationError) {
        let problem = match error {
            RotationError::Wait(problem) => {
                if self.may_change {
                    self.again_within(RETRY_AFTER_WAIT);
                }
                problem
            }
            RotationError::Refused(problem) => {
                self.faults.push(Reload { kind, outcome: ReloadOutcome::Refused(problem.clone()) });
                problem
            }
            RotationError::Failed(problem) => {
                self.faults.push(Reload { kind, outcome: ReloadOutcome::Failed(problem.clone()) });
                problem
            }
        };
        self.report.failing.entry(kind).or_insert(problem);
    }

    pub fn again_within(&mut self, span: Duration) {
        self.again_in = Some(self.again_in.map_or(span, |sooner| sooner.min(span)));
    }

    pub fn end(mut self, announced: &mut Vec<Reload>) -> Rotation {
        self.reloads.extend(self.faults.iter().filter(|it| !announced.contains(it)).cloned());
        *announced = self.faults;
        self.report.troubles.extend(self.store.persist_failure.clone());

        let known = self.pod.dialer.access();
        let access = Some(self.store.staged.access().or(known)).filter(|access| access != known);
        Rotation { access, report: self.report, reloads: self.reloads, again_in: self.again_in }
    }
}

impl RotationError {
    pub fn waiting_for(reason: &str) -> Self {
        let cure = "it is applied as soon as the server can take it";
        Self::Wait(Problem::new(Cause::ReloadWaiting, format!("a change waits, as {reason}"), cure))
    }

    pub fn server_unavailable() -> Self {
        Self::waiting_for("the server is not answering")
    }

    /// `change` names what the server was asked to apply.
    pub fn from_fault(change: &str, fault: &Fault) -> Self {
        let cure = match &fault.kind {
            // Redis 6.2 refuses CONFIG SET while it loads.
            _ if fault.says("LOADING") || fault.says("loading") => {
                return Self::waiting_for("the server is loading its data");
            }
            _ if fault.says("BUSY") => return Self::waiting_for("a script keeps the server busy"),
            _ if fault.is_full() => return Self::waiting_for("the server has reached maxclients"),
            FaultKind::Closed | FaultKind::Silent(_) | FaultKind::Dropped(_) => {
                return Self::server_unavailable();
            }
            _ if fault.says("unknown command") || fault.says("NOPERM") => {
                "let the default user run CONFIG and ACL under those names, or restart the server"
            }
            _ => "the server's log has the reason",
        };
        Self::Failed(Problem::new(
            Cause::ReloadRejected,
            format!("{change} is not in force: {fault}"),
            cure,
        ))
    }
}
