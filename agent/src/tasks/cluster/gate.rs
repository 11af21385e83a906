//! The start gate of a cluster node.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ring::rand::{SecureRandom, SystemRandom};

use super::{borrowed, remember};
use crate::act::cluster::{describe, take};
use crate::model::cluster::nodes_file::{self, Correction};
use crate::model::cluster::{NodeId, Nodes, Peer, Place, Survey};
use crate::model::launch::{LaunchRecord, Verdict};
use crate::model::password::sha256_hex;
use crate::model::problem::Problem;
use crate::observe::Pod;
use crate::observe::cluster::survey_before_start;
use crate::plan::cluster::gate::{Arrival, Entry, correction, entry, new_file};
use crate::plan::cluster::{Election, Step};
use crate::store::files;

const MAX_NODES_FILE_BYTES: u64 = 8 << 20;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Gate {
    first_pass: Option<Instant>,
    asked_to_stand: Option<Instant>,
}

impl Gate {
    pub async fn pass(&mut self, pod: &Pod, record: &LaunchRecord) -> Result<Verdict> {
        let waited = self.first_pass.get_or_insert_with(Instant::now).elapsed();
        let path = &pod.wanted.server.cluster_config_file;
        let found = read(path)?;
        let nodes = found.as_ref().map(|(_, nodes)| nodes);
        let place = own_place(pod);
        let memory = remember(pod, |memory| {
            nodes.inspect(|nodes| memory.run_as(nodes.me().id));
            memory.starting_at = place.filter(|_| nodes.is_some());
        })?;
        let files = record.data.clone().unwrap_or_default();
        let survey = survey_before_start(pod, nodes.filter(|_| !files.cloned)).await;
        let unasked = pod.wanted.group.auto_join && !survey.me().is_some_and(Peer::paused);
        let arrival = Arrival {
            nodes,
            files: &files,
            memory: &memory,
            place,
            may_elect: unasked,
            accept_data_loss: pod.run_dir.permit().is_some_and(|permit| permit.accept_data_loss),
            waited,
        };
        let (identity, hold_syncs) = match entry(&survey, &arrival) {
            Entry::Start { identity, hold_syncs } => (identity, hold_syncs),
            Entry::Elect(replica, how) => return self.elect(pod, &survey, replica, how).await,
            Entry::Wait(problem) => return Ok(Verdict::Wait(problem)),
        };
        let tls = pod.wanted.tls.is_some();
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
        if let Some(text) = text.filter(|text| found.as_ref().is_none_or(|(old, _)| old != text)) {
            files::write_durable(path, text.as_bytes()).context("correcting nodes.conf")?;
        }
        remember(pod, |memory| {
            memory.borrowed.election_barred = true;
            memory.borrowed.syncs_held = hold_syncs;
        })?;
        Ok(Verdict::Start(borrowed::lines(hold_syncs)))
    }

    async fn elect(
        &mut self,
        pod: &Pod,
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
            "electing_replica",
            format!("{} may have a better copy than this primary's volume", peer.name()),
            "this node starts as its replica once it has been elected",
        )))
    }
}

/// The server takes an empty file for none.
fn read(path: &Path) -> Result<Option<(String, Nodes)>> {
    let bytes = files::read_if_present(path, MAX_NODES_FILE_BYTES)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).into_owned();
    if text.is_empty() {
        return Ok(None);
    }
    let nodes = text.parse().map_err(|error| {
        Problem::new(
            "nodes_file",
            format!("{} is damaged: {error}", path.display()),
            "move it away; the node then finds its place again, and its keys are kept",
        )
    })?;
    Ok(Some((text, nodes)))
}

fn own_place(pod: &Pod) -> Option<Place> {
    let network = &pod.wanted.network;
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
