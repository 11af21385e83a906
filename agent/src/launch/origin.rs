//! The first part of the start gate: where a new group's data comes from.

use anyhow::Result;

use crate::backup::restore::{Restore, Target};
use crate::data::{DataFileCheck, new_group};
use crate::model::state::backup::RestoreStage;
use crate::model::{Cause, LaunchRecord, Problem};
use crate::pod::PodContext;
use crate::standby;

#[derive(Default)]
pub struct Origin {
    restore: Restore,
    /// Once the ordinary gate has begun, its records make the volume look used.
    is_settled: bool,
}

impl Origin {
    /// Gives what to wait for. Meanwhile `record` shows no data, so no other member counts this one.
    pub async fn pass(
        &mut self,
        pod: &PodContext,
        files: &mut DataFileCheck,
        target: Target<'_>,
        record: &mut LaunchRecord,
    ) -> Result<Option<Problem>> {
        let (restores, follows) =
            (!pod.settings.backup.restore.is_empty(), pod.settings.source.is_some());
        if self.is_settled || !(restores || follows) {
            return Ok(None);
        }
        let (data, state) = (files.inspect(pod, target.binary.version)?, pod.state.read()?);
        let is_new = new_group::is_new_volume(pod, &state, &data) && state.standby.is_none();
        let is_restoring =
            state.restore.as_ref().map_or(is_new, |it| it.stage != RestoreStage::Over);
        let is_overridden = pod.run_dir.permit().is_some_and(|permit| permit.accept_data_loss);
        let waits = (if restores { is_restoring } else { is_new }) && !is_overridden;
        if waits && !record.new_volume {
            (record.new_volume, record.data) = (true, None);
            record.problem = Some(Problem::new(
                Cause::Starting,
                "this member is looking for its first data",
                "wait",
            ));
            super::gate::publish_wait(pod, record)?;
        }
        let problem = match waits {
            true if restores => self.restore.pass(pod, target, record).await?,
            true => standby::enter(pod).await.err(),
            false => None,
        };
        self.is_settled = problem.is_none();
        Ok(problem)
    }

    /// Called before the server starts. From then on, no restore touches this volume.
    pub fn close(pod: &PodContext, record: &LaunchRecord) -> Result<(), Problem> {
        let has_considered = record.new_volume && !pod.settings.backup.restore.is_empty();
        pod.state.update(|state| {
            if has_considered || state.restore.is_some() {
                state.restore.get_or_insert_default().stage = RestoreStage::Over;
            }
        })
    }
}
