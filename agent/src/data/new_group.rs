//! Asks the members whether the group has ever held data.

use futures_util::future::join_all;

use super::plan::new_group::Standing;
use crate::model::data_files::DataFiles;
use crate::model::state::State;
use crate::model::{Member, Topology};
use crate::pod::PodContext;

/// Whether this member's volume has neither keys nor a history.
pub fn is_new_volume(pod: &PodContext, state: &State, files: &DataFiles) -> bool {
    let settings = &pod.settings;
    let is_node =
        settings.topology == Topology::Cluster && settings.server.cluster_config_file.exists();
    !files.has_keys
        && !is_node
        && state.data.started_with.is_none()
        && state.replication == Default::default()
}

pub async fn ask_others(pod: &PodContext) -> Vec<(Member, Standing)> {
    let ask = async |member: &Member| {
        let standing = match pod.dialer.status_of(member, &pod.settings.group).await {
            Ok(status) => Standing::of(&status),
            Err(fault) => without_agent(pod, member)
                .await
                .unwrap_or_else(|| Standing::Unknown(format!("has an agent that {}", fault.kind))),
        };
        (member.clone(), standing)
    };
    join_all(pod.settings.group.other_peers().map(ask)).await
}

/// A server that runs as a primary has passed its start gate, and is no standby.
async fn without_agent(pod: &PodContext, member: &Member) -> Option<Standing> {
    let info = pod.dialer.peer(&member.endpoint).await.ok()?.info("replication").await.ok()?;
    info.primary().is_none().then_some(Standing::InService)
}
