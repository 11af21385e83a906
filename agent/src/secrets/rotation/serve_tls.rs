//! Gets the server to use a set of TLS files, in whichever way this server allows.

use std::time::{Duration, Instant};

use super::act::{reload_tls, served_leaf};
use super::round::{Round, Server, Setback};
use crate::conf::credentials::SELF_RELOAD_SECONDS;
use crate::model::info::Info;
use crate::model::problem::Problem;
use crate::model::secrets::{Certificate, StagedTls, TlsMaterial};
use crate::model::snapshot::PortState;
use crate::model::version::Capability;
use crate::model::wanted::Topology;
use crate::secrets::stage::{self, Loaded};
use crate::store::clock;
use crate::store::lock::Lock;

/// No handshake shows which CAs a server has read, so it is given this long to read them.
const SELF_RELOAD_TIME: Duration = Duration::from_secs(5 * SELF_RELOAD_SECONDS);
const SELF_RELOAD_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ServeTls {
    /// The leaf that this pass has seen served, which is newer than the snapshot's.
    pub confirmed: Option<Certificate>,
    /// When a Sentinel that reloads by itself was given new files.
    offered: Option<Instant>,
    /// A snapshot's leaf that a later handshake has proved out of date.
    outdated: Option<Vec<u8>>,
}

impl ServeTls {
    /// Whether the running server uses other files than `in_force`.
    pub fn is_behind(&mut self, round: &Round<'_>, in_force: &TlsMaterial) -> bool {
        let snapshot = round.snapshot;
        if !matches!(round.server, Server::Answering(_))
            || snapshot.port == PortState::PlaintextNotTls
        {
            return false;
        }
        self.outdated.take_if(|outdated| snapshot.served_certificate.as_ref() != Some(outdated));
        let served = snapshot.served_certificate.as_deref().filter(|_| self.outdated.is_none());
        served.is_some_and(|served| in_force.leaf().is_some_and(|leaf| leaf.der() != served))
            || round.loaded().is_some_and(|loaded| loaded.digest != in_force.digest())
    }

    /// Stages `next` only if the server takes it, or will take it at its next start.
    pub async fn put_in_force(
        &mut self,
        round: &mut Round<'_>,
        staged: &StagedTls,
        next: &StagedTls,
    ) -> Result<(), Setback> {
        let (old, new) = (staged.in_force(), next.in_force());
        let is_sentinel = round.pod.wanted.topology == Topology::Sentinel;
        if matches!(round.server, Server::Unavailable) {
            return Err(Setback::server_unavailable());
        }
        let lock = round.lock()?;
        let run_dir = &round.pod.run_dir;
        let write = |material| stage::write_tls_files(run_dir, material).map_err(Setback::Failed);
        if !round.foreign {
            write(&new)?;
        }
        if matches!(round.server, Server::Answering(_)) && !is_sentinel {
            if let Err(setback) = self.reload(round, &new).await {
                if !round.foreign {
                    write(&old)?;
                    // If this fails too, `is_behind` sees it.
                    let _ = async { reload_tls(&round.pod.local().await?).await }.await;
                }
                return Err(setback);
            }
            round.record_loaded(&lock, Loaded::of(&new, clock::now()))?;
        }
        if next != staged {
            self.offered = None;
            round.commit(&lock, |staged| staged.tls = Some(next.clone()))?;
        }
        match round.server {
            Server::Answering(info) if is_sentinel => {
                self.follow_sentinel(round, &lock, info, &new).await
            }
            _ => Ok(()),
        }
    }

    async fn reload(&mut self, round: &Round<'_>, new: &TlsMaterial) -> Result<(), Setback> {
        let reloaded = async { reload_tls(&round.pod.local().await?).await }.await;
        reloaded.map_err(|fault| Setback::from_fault("the new certificate", &fault))?;
        let cure = if round.foreign {
            "point the agent at the files that the server's tls-cert-file and tls-key-file name"
        } else {
            "the last good certificate is back in force, and the new one is tried again"
        };
        self.confirm(round, new, cure).await
    }

    /// A full server refuses the handshake whatever it would serve. `is_behind` checks it later.
    async fn confirm(
        &mut self,
        round: &Round<'_>,
        new: &TlsMaterial,
        cure: &str,
    ) -> Result<(), Setback> {
        let rejected = async || {
            let stats = round.pod.local().await.ok()?.info("stats").await.ok()?;
            stats.number::<u64>("rejected_connections")
        };
        let before = rejected().await;
        let not_served = |found: String| {
            let detail = format!("the new certificate is not served: the client port {found}");
            Err(Setback::Failed(Problem::new("certificate_not_served", detail, cure)))
        };
        match served_leaf(&round.pod.wanted, new).await {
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
        self.outdated.clone_from(&round.snapshot.served_certificate);
        Ok(())
    }

    /// A Sentinel has no command that reloads.
    async fn follow_sentinel(
        &mut self,
        round: &mut Round<'_>,
        lock: &Lock,
        info: &Info,
        new: &TlsMaterial,
    ) -> Result<(), Setback> {
        let cure = "restart this Sentinel while the others keep the quorum";
        if !round.foreign {
            if !info.version().is_some_and(|version| version.has(Capability::ReloadsCertificates)) {
                round.report.restart_needed |=
                    round.loaded().is_some_and(|it| it.digest != new.digest());
                return Ok(());
            }
            let waited = self.offered.get_or_insert_with(Instant::now).elapsed();
            if waited < SELF_RELOAD_TIME
                || waited < SELF_RELOAD_PATIENCE && self.confirm(round, new, cure).await.is_err()
            {
                round.again_within(Duration::from_secs(SELF_RELOAD_SECONDS));
                return Ok(());
            }
        }
        self.confirm(round, new, cure).await?;
        round.record_loaded(lock, Loaded::of(new, clock::now()))
    }
}
