//! The start gate of a cluster node.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use ring::rand::{SecureRandom, SystemRandom};

use super::model::{Scope, nodes_file};
use super::observe::{ClusterAccess, survey_before_start};
use super::plan::gate::machine::{Gate, Starting};
use super::plan::scope;
use crate::model::cluster::{NodeId, Nodes, Place};
use crate::model::password::sha256_hex;
use crate::model::{Cause, LaunchRecord, Problem, Verdict};
use crate::pod::PodContext;
use crate::pod::drive::drive;
use crate::pod::progress::Progress;
use crate::store::{clock, files};

const MAX_NODES_FILE_BYTES: u64 = 8 << 20;

/// Runs one pass of the gate.
pub async fn run(pod: &impl ClusterAccess, gate: &mut Gate, node: Starting) -> Result<Verdict> {
    let known = node.file.as_ref().filter(|_| !node.files.cloned).map(|(_, nodes)| nodes.clone());
    let is_blank = node.file.is_none() && !node.files.has_keys;
    let (mut pass, announcement) = gate.begin(node, pod.keeps_nothing(), clock::instant());
    pod.apply(&announcement).await?;
    let observe = async |_| {
        let ask = async |scope| survey_before_start(pod, known.as_ref(), &scope).await;
        let peers = &pod.settings().group.peers;
        let mut survey =
            ask(if is_blank { scope::with_founder(peers) } else { Scope::Everyone }).await;
        if survey.is_partial && !scope::is_all_new(&survey) {
            survey = ask(Scope::Everyone).await;
        }
        Ok((survey, pod.permit()))
    };
    drive(pod, &mut pass, &Progress::default(), observe).await
}

pub fn starting(pod: &PodContext, record: &LaunchRecord) -> Result<Starting> {
    Ok(Starting {
        file: read(&pod.settings.server.cluster_config_file)?,
        files: record.data.clone().unwrap_or_default(),
        place: own_place(pod),
        version: record.version.context("the server's version is not known")?,
        tls: pod.settings.tls.is_some(),
        new_id: new_id()?,
    })
}

/// An empty file counts as missing, as it does for the server. A damaged one is moved away: it
/// holds no data, and the other nodes know what it said.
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
