//! Follows the mounted TLS files, and leads a change of CA through its steps.

use std::time::Duration;

use super::observe;
use super::round::{Round, Server, Setback};
use super::serve_tls::ServeTls;
use crate::model::problem::Problem;
use crate::model::reload::ReloadKind::Certificate as KIND;
use crate::model::secrets::{Certificate, StagedTls, TlsMaterial};
use crate::model::wanted::{TlsSettings, Topology};
use crate::pod::pace::Pace;
use crate::secrets::plan::authority;
use crate::secrets::sources::TlsFiles;
use crate::secrets::stage::{Carried, Loaded};
use crate::store::clock;

/// Files that are written in place do not match for a moment.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Certificates {
    /// The latest reading, and what it came to.
    mounted: Option<(Result<TlsFiles, Problem>, Result<TlsMaterial, Problem>)>,
    /// Why the server did not take the latest change.
    rejected: Option<Problem>,
    retry: Pace,
    look: Pace,
    waiting_for: String,
    serve: ServeTls,
    /// Of the material in force, kept because it takes signature checks.
    summary: Option<(TlsMaterial, Loaded)>,
}

impl Certificates {
    pub fn hurry(&mut self) {
        (self.mounted, self.retry, self.look) = Default::default();
    }

    pub async fn pass(&mut self, round: &mut Round<'_>) {
        let Some(settings) = &round.pod.wanted.tls else { return };
        let mounted = self.read(round, settings).await;
        let mounted =
            mounted.map_err(|problem| round.set_back(KIND, Setback::Refused(problem))).ok();
        // The server would read the bad files, as it has no staged ones.
        if mounted.is_some() || !round.foreign {
            match self.follow(round, settings, mounted).await {
                Ok(()) => {}
                Err(Setback::Failed(problem)) => {
                    self.rejected = Some(problem);
                    self.retry.failed();
                }
                Err(other) => round.set_back(KIND, other),
            }
        }
        if let Some(problem) = self.rejected.clone() {
            round.set_back(KIND, Setback::Failed(problem));
        }
        self.report(round, settings);
    }

    async fn read(
        &mut self,
        round: &Round<'_>,
        settings: &TlsSettings,
    ) -> Result<TlsMaterial, Problem> {
        let files = TlsFiles::read(settings);
        if let Some((seen, verdict)) = &self.mounted
            && *seen == files
            && !verdict.as_ref().is_err_and(|problem| problem.cause == "certificate_not_yet_valid")
        {
            return verdict.clone();
        }
        let before = round.staged().tls.as_ref().map(|tls| &tls.mounted);
        let load = || {
            let files = TlsFiles::read_steady(settings);
            let topology = round.pod.wanted.topology;
            let verdict =
                files.clone().and_then(|it| it.load(settings, topology, before, clock::now()));
            (files, verdict)
        };
        let mut reading = load();
        if reading.1.is_err() {
            tokio::time::sleep(SETTLING).await;
            reading = load();
        }
        (self.rejected, self.retry, self.look) = Default::default();
        self.mounted.insert(reading).1.clone()
    }

    async fn follow(
        &mut self,
        round: &mut Round<'_>,
        settings: &TlsSettings,
        mounted: Option<TlsMaterial>,
    ) -> Result<(), Setback> {
        let (pod, now) = (round.pod, clock::now());
        let Some(staged) = round.staged().tls.clone() else {
            let Some(mounted) = mounted else { return Ok(()) };
            round.again_within(Duration::ZERO);
            let first = Carried::read(&pod.wanted).resume_tls(mounted);
            return round.lock_and_commit(|staged| staged.tls = Some(first));
        };
        // Files that the server has refused do not keep an earlier rotation from running out.
        let news = mounted.filter(|mounted| *mounted != staged.mounted && self.retry.is_due());
        let is_news = news.is_some();
        let mut next = news.map_or_else(|| staged.clone(), |it| authority::take(&staged, it, now));

        if !next.is_settled() && round.may_change {
            let overlap = if round.foreign { Duration::ZERO } else { settings.ca_overlap };
            next = authority::expire(next, overlap, now);
            // Peers are asked only once this member trusts both CAs.
            let may_look =
                !is_news && self.look.is_due() || observe::others(&pod.wanted).is_empty();
            if may_look && !next.is_settled() {
                let rotating;
                (next, rotating) =
                    authority::advance(next, &observe::trust(pod).await, overlap, now);
                self.waiting_for = rotating.map(|it| it.waiting_for).unwrap_or_default();
                self.look.looked();
            }
        }

        let behind = self.retry.is_due() && self.serve.is_behind(round, &staged.in_force());
        if next != staged || behind {
            round.unless_paused()?;
            self.serve.put_in_force(round, &staged, &next).await?;
            if is_news || behind {
                (self.rejected, self.retry) = Default::default();
            }
            if let Some(step) = describe(&staged, &next, round) {
                round.applied(KIND, step);
            }
        } else if self.retry.is_due() {
            self.rejected = None;
        }
        if !next.is_settled() && round.may_change {
            round.again_within(self.look.remaining());
        }
        Ok(())
    }

    fn report(&mut self, round: &mut Round<'_>, settings: &TlsSettings) {
        let served = self
            .serve
            .confirmed
            .take()
            .or_else(|| Certificate::parse(round.snapshot.served_certificate.as_ref()?).ok());
        round.report.served = served.as_ref().map(Into::into);
        let Some(staged) = round.staged().tls.clone() else { return };
        let in_force = staged.in_force();
        self.summary.take_if(|(of, _)| *of != in_force);
        let (_, summary) = self.summary.get_or_insert_with(|| {
            let summary = Loaded::of(&in_force, clock::now());
            (in_force, summary)
        });
        let running = round.loaded().filter(|_| !matches!(round.server, Server::Absent));
        let trust = summary.trust.clone();
        let trust = running.map_or(trust.clone(), |loaded| trust.together_with(&loaded.trust));
        let waiting_for =
            if self.waiting_for.is_empty() { "a look at the peers" } else { &self.waiting_for };
        round.report.trust = Some(trust);
        round.report.expected = staged.mounted.leaf().map(Into::into);
        round.report.ca_rotation =
            authority::describe(&staged, settings.ca_overlap, waiting_for.into());
    }
}

/// `None` if nothing that is in force has changed.
fn describe(before: &StagedTls, after: &StagedTls, round: &Round<'_>) -> Option<String> {
    let (old, new) = (before.in_force(), after.in_force());
    let at_once = matches!(round.server, Server::Answering(_))
        && round.pod.wanted.topology != Topology::Sentinel;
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
