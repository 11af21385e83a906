//! The start gate of a cluster node.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ring::rand::{SecureRandom, SystemRandom};

use super::act::{describe, take};
use super::model::nodes_file::{self, Correction};
use super::model::{Peer, Survey};
use super::observe::survey_before_start;
use super::plan::gate::{
    Following, GateDecision, StartContext, correction, entry, following, new_file, replicas_behind,
};
use super::plan::{Election, Step};
use super::{borrowed, left_behind, persist, take_back};
use crate::model::cause::Cause;
use crate::model::cluster::{NodeId, Nodes, Place};
use crate::model::launch::{LaunchRecord, Verdict};
use crate::model::password::sha256_hex;
use crate::model::problem::Problem;
use crate::pod::PodContext;
use crate::server::start_record;
use crate::store::files;

const MAX_NODES_FILE_BYTES: u64 = 8 << 20;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Gate {
    first_pass: Option<Instant>,
    asked_to_stand: Option<Instant>,
}

impl Gate {
    pub async fn reconcile(&mut self, pod: &PodContext, record: &LaunchRecord) -> Result<Verdict> {
        let waited = self.first_pass.get_or_insert_with(Instant::now).elapsed();
        let path = &pod.settings.server.cluster_config_file;
        let found = read(path)?;
        let nodes = found.as_ref().map(|(_, nodes)| nodes);
        let place = own_place(pod);
        let files = record.data.clone().unwrap_or_default();
        let persisted = persist(pod, |persisted| {
            persisted.keeps_nothing = start_record::keeps_nothing(&pod.run_dir);
            nodes.inspect(|nodes| persisted.run_as(nodes.me().id));
            persisted.starting_at = place.filter(|_| nodes.is_some());
        })?;
        let survey = survey_before_start(pod, nodes.filter(|_| !files.cloned)).await;
        // An earlier start raised the epoch and got no further. Clients may have written since.
        if let (Some(earlier), Some((text, _))) = (&persisted.taking_back, &found)
            && survey.present().any(|(_, it)| it.nodes.owners().any(|it| it.id == earlier.from))
        {
            write(path, &nodes_file::with_own_epoch(text, earlier.old_epoch))?;
            persist(pod, |persisted| persisted.taking_back = None)?;
            return Box::pin(self.reconcile(pod, record)).await;
        }
        let unasked = pod.settings.group.auto_join && !survey.me().is_some_and(Peer::paused);
        let context = StartContext {
            nodes,
            files: &files,
            persisted: &persisted,
            place,
            may_elect: unasked,
            accept_data_loss: pod.run_dir.permit().is_some_and(|permit| permit.accept_data_loss),
            waited,
        };
        let (identity, hold_syncs) = match entry(&survey, &context) {
            GateDecision::Start { identity, hold_syncs } => (identity, hold_syncs),
            GateDecision::Elect(replica, how) => {
                return self.elect(pod, &survey, replica, how).await;
            }
            GateDecision::Wait(problem) => return Ok(Verdict::Wait(problem)),
        };
        // An election that this gate called has already found the other copy to be as good.
        let following = if self.asked_to_stand.is_some() {
            Following::Safe
        } else {
            following(&survey, &context)
        };
        let old_epoch = nodes.map_or(0, |nodes| nodes.me().epoch);
        let (new_epoch, set_aside) = match following {
            Following::Safe => (None, None),
            Following::Wait(problem) => return Ok(Verdict::Wait(problem)),
            Following::TakeBack(from, epoch, _)
                if take_back::begin(pod, &survey, from, old_epoch).await? =>
            {
                (Some(epoch), None)
            }
            Following::TakeBack(_, _, why) | Following::SetAside(why) => (None, Some(why)),
        };
        let behind = Vec::from_iter(replicas_behind(&survey, &context));
        if unasked && !behind.is_empty() {
            left_behind::record_and_bar(pod, &survey, &behind).await?;
        }
        let tls = pod.settings.tls.is_some();
        let text = match (&found, identity) {
            (Some((text, nodes)), _) => Some(nodes_file::corrected(text, tls, |node| {
                if unasked || files.cloned {
                    correction(&survey, nodes, node, files.cloned)
                } else {
                    Correction::Keep
                }
            })),
            (None, identity) => new_file(&survey, identity, place, tls, new_id()?).inspect(|_| {
                tracing::warn!(
                    "nodes.conf is missing, so it is made again from what the others know"
                );
            }),
        };
        let text = match (text, new_epoch) {
            (Some(text), Some(epoch)) => Some(nodes_file::with_own_epoch(&text, epoch)),
            (text, _) => text,
        };
        if let Some(text) = text.filter(|text| found.as_ref().is_none_or(|(old, _)| old != text)) {
            write(path, &text)?;
        }
        persist(pod, |persisted| {
            persisted.borrowed.election_barred = true;
            persisted.borrowed.syncs_held = hold_syncs;
        })?;
        let version = record.version.context("the server's version is not known")?;
        let lines = borrowed::lines(version, hold_syncs);
        Ok(match set_aside {
            Some(why) => Verdict::StartEmpty(why, lines),
            None => Verdict::Start(lines),
        })
    }

    async fn elect(
        &mut self,
        pod: &PodContext,
        survey: &Survey,
        replica: NodeId,
        how: Election,
    ) -> Result<Verdict> {
        let (peer, _) = survey.node(replica).context("the replica no longer answers")?;
        if self.asked_to_stand.is_none_or(|asked| asked.elapsed() >= ASK_AGAIN_AFTER) {
            if self.asked_to_stand.replace(Instant::now()).is_none() {
                tracing::info!("{}", describe(survey, peer, &Step::Elect(how)));
            }
            take(pod, survey, peer, &Step::Elect(how)).await?;
        }
        Ok(Verdict::Wait(Problem::new(
            Cause::ElectingReplica,
            format!("{} may have a better copy than this primary's volume", peer.name()),
            "this node starts as its replica once it has been elected",
        )))
    }
}

/// The server takes an empty file for none. A damaged one is moved away: it holds no data, and the
/// other nodes know what it said.
fn read(path: &Path) -> Result<Option<(String, Nodes)>> {
    let bytes = files::read_if_present(path, MAX_NODES_FILE_BYTES)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).into_owned();
    if text.is_empty() {
        return Ok(None);
    }
    let damage = match text.parse::<Nodes>() {
        Ok(nodes) if nodes_file::is_complete(&text) => return Ok(Some((text, nodes))),
        Ok(_) => "its last line is missing".to_owned(),
        Err(error) => error.to_string(),
    };
    let aside = path.with_added_extension("damaged");
    std::fs::rename(path, &aside).map_err(|error| {
        Problem::new(
            Cause::NodesFile,
            format!("{} is damaged ({damage}), and cannot be moved: {error}", path.display()),
            "move it away; the node then finds its place again, and its keys are kept",
        )
    })?;
    tracing::warn!("{} is damaged ({damage}); moved it to {}", path.display(), aside.display());
    Ok(None)
}

fn write(path: &Path, text: &str) -> Result<()> {
    files::write_durable(path, text.as_bytes()).context("correcting nodes.conf")
}

fn own_place(pod: &PodContext) -> Option<Place> {
    let network = &pod.settings.network;
    Some(Place {
        ip: network.announce_ip?,
        port: network.announce.port,
        bus_port: network.announce_bus_port,
    })
}

fn new_id() -> Result<NodeId> {
    let mut bytes = [0; 32];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| anyhow!("the system has no random numbers"))?;
    Ok(sha256_hex(&bytes)[..40].parse()?)
}
