//! Gets the server to use a set of TLS files, in whichever way this server allows.

use std::time::{Duration, Instant};

use super::act::{reload_tls, served_leaf};
use super::pass::{RotationError, RotationPass, Server};
use crate::conf::credentials::SELF_RELOAD_SECONDS;
use crate::model::secrets::{Certificate, StagedTls, TlsMaterial};
use crate::model::{Capability, Cause, Info, PortState, Problem, Topology};
use crate::secrets::stage::{self, Loaded};
use crate::store::clock;
use crate::store::lock::Lock;

/// No handshake shows which CAs a server has read, so it is given this long to read them.
const SELF_RELOAD_TIME: Duration = Duration::from_secs(5 * SELF_RELOAD_SECONDS);
const SELF_RELOAD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ServeTls {
    /// The certificate that this pass saw served, which is more recent than the snapshot's.
    pub confirmed: Option<Certificate>,
    /// When a Sentinel that reloads by itself was given new files.
    offered: Option<Instant>,
    /// A snapshot's leaf that a later handshake has proved out of date.
    outdated: Option<Vec<u8>>,
}

impl ServeTls {
    /// Whether the running server uses other files than `in_force`.
    pub fn is_behind(&mut self, pass: &RotationPass<'_>, in_force: &TlsMaterial) -> bool {
        let snapshot = pass.snapshot;
        if !matches!(pass.server, Server::Answering(_))
            || snapshot.port == PortState::PlaintextNotTls
        {
            return false;
        }
        self.outdated.take_if(|outdated| snapshot.served_certificate.as_ref() != Some(outdated));
        let served = snapshot.served_certificate.as_deref().filter(|_| self.outdated.is_none());
        served.is_some_and(|served| in_force.leaf().is_some_and(|leaf| leaf.der() != served))
            || pass.loaded().is_some_and(|loaded| loaded.digest != in_force.digest())
    }

    /// Stages `next` only if the server takes it, or will take it at its next start.
    pub async fn put_in_force(
        &mut self,
        pass: &mut RotationPass<'_>,
        staged: &StagedTls,
        next: &StagedTls,
    ) -> Result<(), RotationError> {
        let (old, new) = (staged.in_force(), next.in_force());
        let is_sentinel = pass.pod.settings.topology == Topology::Sentinel;
        if matches!(pass.server, Server::Unavailable) {
            return Err(RotationError::server_unavailable());
        }
        let lock = pass.lock()?;
        let run_dir = &pass.pod.run_dir;
        let write =
            |material| stage::write_tls_files(run_dir, material).map_err(RotationError::Failed);
        if !pass.foreign {
            write(&new)?;
        }
        if matches!(pass.server, Server::Answering(_)) && !is_sentinel {
            if let Err(error) = self.reload(pass, &new).await {
                if !pass.foreign {
                    write(&old)?;
                    // If this rollback fails too, `is_behind` detects it in a later pass.
                    let _ = reload_tls(pass.pod).await;
                }
                return Err(error);
            }
            pass.record_loaded(&lock, Loaded::of(&new, clock::now()))?;
        }
        if next != staged {
            self.offered = None;
            pass.commit(&lock, |staged| staged.tls = Some(next.clone()))?;
        }
        match pass.server {
            Server::Answering(info) if is_sentinel => {
                self.follow_sentinel(pass, &lock, info, &new).await
            }
            _ => Ok(()),
        }
    }

    async fn reload(
        &mut self,
        pass: &RotationPass<'_>,
        new: &TlsMaterial,
    ) -> Result<(), RotationError> {
        let reloaded = reload_tls(pass.pod).await;
        reloaded.map_err(|fault| RotationError::from_fault("the new certificate", &fault))?;
        let cure = if pass.foreign {
            "point the agent at the files that the server's tls-cert-file and tls-key-file name"
        } else {
            "the last good certificate is back in force, and the new one is tried again"
        };
        self.confirm(pass, new, cure).await
    }

    /// Checks the served certificate. At `maxclients` no handshake works; `is_behind` checks later.
    async fn confirm(
        &mut self,
        pass: &RotationPass<'_>,
        new: &TlsMaterial,
        cure: &str,
    ) -> Result<(), RotationError> {
        let rejected = async || {
            let stats = pass.pod.local().await.ok()?.info("stats").await.ok()?;
            stats.number::<u64>("rejected_connections")
        };
        let before = rejected().await;
        let not_served = |found: String| {
            let detail = format!("the new certificate is not served: the client port {found}");
            Err(RotationError::Failed(Problem::new(Cause::CertificateNotServed, detail, cure)))
        };
        match served_leaf(&pass.pod.settings, new).await {
            Ok(served) if new.leaf().is_some_and(|leaf| leaf.der() == served) => {
                self.confirmed = new.leaf().cloned();
            }
            Ok(served) => {
                let name = Certificate::parse(&served).map(|it| it.to_string());
                return not_served(format!("serves {}", name.as_deref().unwrap_or("another one")));
            }
            Err(_) if before.zip(rejected().await).is_some_and(|(was, is)| is > was) => {}
            Err(kind) => return not_served(kind.to_string()),
        }
        self.outdated.clone_from(&pass.snapshot.served_certificate);
        Ok(())
    }

    /// A Sentinel has no command to reload TLS files. It must reload by itself or be restarted.
    async fn follow_sentinel(
        &mut self,
        pass: &mut RotationPass<'_>,
        lock: &Lock,
        info: &Info,
        new: &TlsMaterial,
    ) -> Result<(), RotationError> {
        let cure = "restart this Sentinel while the others keep the quorum";
        if !pass.foreign {
            if !info.has(Capability::ReloadsCertificates) {
                pass.report.restart_needed |=
                    pass.loaded().is_some_and(|it| it.digest != new.digest());
                return Ok(());
            }
            let waited = self.offered.get_or_insert_with(Instant::now).elapsed();
            if waited < SELF_RELOAD_TIME
                || waited < SELF_RELOAD_TIMEOUT && self.confirm(pass, new, cure).await.is_err()
            {
                pass.again_within(Duration::from_secs(SELF_RELOAD_SECONDS));
                return Ok(());
            }
        }
        self.confirm(pass, new, cure).await?;
        pass.record_loaded(lock, Loaded::of(new, clock::now()))
    }
}
