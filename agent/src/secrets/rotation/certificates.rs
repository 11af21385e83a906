//! Watches the mounted TLS files, and carries out the steps of a CA rotation.

use std::time::Duration;

use super::pass::{RotationError, RotationPass, Server};
use super::serve_tls::ServeTls;
use super::{AFTER_A_REFUSAL, BETWEEN_POLLS, observe};
use crate::model::reload::ReloadKind::Certificate as KIND;
use crate::model::secrets::{Certificate, StagedTls, TlsMaterial};
use crate::model::{Backoff, Cause, Problem, TlsSettings, Topology};
use crate::secrets::plan::authority;
use crate::secrets::sources::TlsFiles;
use crate::secrets::stage::{Loaded, PersistedRotation};
use crate::store::clock;

/// The delay before a second read, as files written in place briefly do not match.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Certificates {
    /// The files as last read, and the result of validating them.
    mounted: Option<(Result<TlsFiles, Problem>, Result<TlsMaterial, Problem>)>,
    /// Why the server rejected the latest change.
    rejected: Option<Problem>,
    retry: Backoff,
    poll: Backoff,
    waiting_for: String,
    serve: ServeTls,
    /// A cached summary of the TLS files in force, as computing it verifies signatures.
    summary: Option<(TlsMaterial, Loaded)>,
}

impl Certificates {
    pub fn hurry(&mut self) {
        (self.mounted, self.retry, self.poll) = Default::default();
    }

    pub async fn reconcile(&mut self, pass: &mut RotationPass<'_>) {
        let Some(tls) = &pass.pod.settings.tls else { return };
        let mounted = self.read(pass, tls).await;
        let mounted = mounted
            .map_err(|problem| pass.record_error(KIND, RotationError::Refused(problem)))
            .ok();
        // An externally started server reads the mounted files, so it must not reload bad ones.
        if mounted.is_some() || !pass.foreign {
            match self.follow(pass, tls, mounted).await {
                Ok(()) => {}
                Err(RotationError::Failed(problem)) => {
                    self.rejected = Some(problem);
                    self.retry.delay(AFTER_A_REFUSAL, clock::instant());
                }
                Err(other) => pass.record_error(KIND, other),
            }
        }
        if let Some(problem) = self.rejected.clone() {
            pass.record_error(KIND, RotationError::Failed(problem));
        }
        self.report(pass, tls);
    }

    async fn read(
        &mut self,
        pass: &RotationPass<'_>,
        tls: &TlsSettings,
    ) -> Result<TlsMaterial, Problem> {
        let files = TlsFiles::read(tls);
        if let Some((seen, verdict)) = &self.mounted
            && *seen == files
            && !verdict
                .as_ref()
                .is_err_and(|problem| problem.cause == Cause::CertificateNotYetValid)
        {
            return verdict.clone();
        }
        let before = pass.staged().tls.as_ref().map(|tls| &tls.mounted);
        let load = || {
            let files = TlsFiles::read_steady(tls);
            let topology = pass.pod.settings.topology;
            let verdict = files.clone().and_then(|it| it.load(tls, topology, before, clock::now()));
            (files, verdict)
        };
        let mut reading = load();
        if reading.1.is_err() {
            tokio::time::sleep(SETTLING).await;
            reading = load();
        }
        (self.rejected, self.retry, self.poll) = Default::default();
        self.mounted.insert(reading).1.clone()
    }

    async fn follow(
        &mut self,
        pass: &mut RotationPass<'_>,
        tls: &TlsSettings,
        mounted: Option<TlsMaterial>,
    ) -> Result<(), RotationError> {
        let (pod, now) = (pass.pod, clock::now());
        let Some(staged) = pass.staged().tls.clone() else {
            let Some(mounted) = mounted else { return Ok(()) };
            pass.again_within(Duration::ZERO);
            let first = PersistedRotation::read(&pod.settings).resume_tls(mounted);
            return pass.lock_and_commit(|staged| staged.tls = Some(first));
        };
        // Files that the server refused must not keep an earlier rotation from timing out.
        let changed = mounted
            .filter(|mounted| *mounted != staged.mounted && self.retry.is_due(clock::instant()));
        let has_changed = changed.is_some();
        let mut next =
            changed.map_or_else(|| staged.clone(), |it| authority::take(&staged, it, now));

        if !next.is_settled() && pass.may_change {
            let overlap = if pass.foreign { Duration::ZERO } else { tls.ca_overlap };
            next = authority::expire(next, overlap, now);
            // Peers are asked only once this member trusts both CAs.
            let may_poll = !has_changed && self.poll.is_due(clock::instant())
                || observe::others(&pod.settings).is_empty();
            if may_poll && !next.is_settled() {
                let rotating;
                (next, rotating) =
                    authority::advance(next, &observe::trust(pod).await, overlap, now);
                self.waiting_for = rotating.map(|it| it.waiting_for).unwrap_or_default();
                self.poll.delay(BETWEEN_POLLS, clock::instant());
            }
        }

        let behind =
            self.retry.is_due(clock::instant()) && self.serve.is_behind(pass, &staged.in_force());
        if next != staged || behind {
            pass.unless_paused()?;
            self.serve.put_in_force(pass, &staged, &next).await?;
            if has_changed || behind {
                (self.rejected, self.retry) = Default::default();
            }
            if let Some(step) = describe(&staged, &next, pass) {
                pass.applied(KIND, step);
            }
        } else if self.retry.is_due(clock::instant()) {
            self.rejected = None;
        }
        if !next.is_settled() && pass.may_change {
            pass.again_within(self.poll.remaining(clock::instant()));
        }
        Ok(())
    }

    fn report(&mut self, pass: &mut RotationPass<'_>, tls: &TlsSettings) {
        let served = self
            .serve
            .confirmed
            .take()
            .or_else(|| Certificate::parse(pass.snapshot.served_certificate.as_ref()?).ok());
        pass.report.served = served.as_ref().map(Into::into);
        let Some(staged) = pass.staged().tls.clone() else { return };
        let in_force = staged.in_force();
        self.summary.take_if(|(of, _)| *of != in_force);
        let (_, summary) = self.summary.get_or_insert_with(|| {
            let summary = Loaded::of(&in_force, clock::now());
            (in_force, summary)
        });
        let running = pass.loaded().filter(|_| !matches!(pass.server, Server::Absent));
        let trust = summary.trust.clone();
        let trust = running.map_or(trust.clone(), |loaded| trust.together_with(&loaded.trust));
        let waiting_for = if self.waiting_for.is_empty() {
            "the first check of the peers"
        } else {
            &self.waiting_for
        };
        pass.report.trust = Some(trust);
        pass.report.expected = staged.mounted.leaf().map(Into::into);
        pass.report.ca_rotation = authority::describe(&staged, tls.ca_overlap, waiting_for.into());
    }
}

/// `None` if nothing that is in force has changed.
fn describe(before: &StagedTls, after: &StagedTls, pass: &RotationPass<'_>) -> Option<String> {
    let (old, new) = (before.in_force(), after.in_force());
    let at_once = matches!(pass.server, Server::Answering(_))
        && pass.pod.settings.topology != Topology::Sentinel;
    let mut steps = Vec::new();
    let mut name_missing = |verb: &str, these: &TlsMaterial, from: &TlsMaterial| {
        let mut missing = these.authorities.iter().filter(|ca| !from.authorities.contains(ca));
        if let Some(first) = missing.next() {
            let more = Some(missing.count())
                .filter(|more| *more > 0)
                .map(|more| format!(" and {more} more"));
            steps.push(format!("{verb} {first}{}", more.unwrap_or_default()));
        }
    };
    name_missing("trusting", &new, &old);
    name_missing("distrusting", &old, &new);
    let leaf = new.leaf()?;
    if old.identities.server != new.identities.server || before == after && at_once {
        steps.push(format!("serving {leaf}, valid until {}", leaf.not_after));
    }
    if old.identities.client != new.identities.client {
        steps.extend(
            new.identities.outgoing().chain.first().map(|it| format!("connecting as {it}")),
        );
    }
    if after.held_back.is_some() && before.mounted != after.mounted {
        steps.push("the new certificate waits until the peers trust it".into());
    }
    let lead = if at_once { "now" } else { "staged for the server:" };
    (!steps.is_empty()).then(|| format!("{lead} {}", steps.join("; ")))
}
