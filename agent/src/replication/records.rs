//! Keeps the state file abreast of the group.

use anyhow::Result;

use super::act::{apply, persist};
use super::model::{Server, Survey};
use super::plan::repair;
use crate::model::data_files::Position;
use crate::pod::PodContext;

/// Records vouch for a server only if it came through the gate.
pub fn are_kept(pod: &PodContext) -> bool {
    pod.run_dir.managed() && pod.settings.group.auto_join
}

/// Whether anything was new.
pub async fn keep(pod: &PodContext, survey: &Survey) -> Result<bool> {
    if !are_kept(pod) {
        return Ok(false);
    }
    let steps = repair::records(survey);
    apply(pod, &steps).await?;
    if let Some(server) = survey.me.server().filter(|_| lacks_a_replica(survey)) {
        keep_position(pod, server)?;
    }
    Ok(!steps.is_empty())
}

/// Whether this member is a primary that some member is not in step with.
pub fn lacks_a_replica(survey: &Survey) -> bool {
    let Some(server) = survey.me.server().filter(|server| server.is_primary()) else {
        return false;
    };
    let mut others = survey.members().filter(|node| !survey.is_me(node));
    others.any(|node| !server.replicas_in_step().any(|replica| node.is(&replica.endpoint)))
}

/// Lets this primary prove, after a restart, that its AOF is ahead of a replica that fell behind.
pub fn keep_position(pod: &PodContext, server: &Server) -> Result<()> {
    let position =
        Position { replication_id: server.id.clone(), offset: server.offset, exact: false };
    persist(pod, |persisted| persisted.written = Some(position))
}
