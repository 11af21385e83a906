//! Removes the user of an atomic migration whose agent died before it could.

use std::time::Duration;

use anyhow::Result;

use super::act::migration_user;
use crate::cluster::observe::migration_running;
use crate::model::StableFor;
use crate::pod::PodContext;
use crate::store::clock;

/// Longer than the time between creating the user and starting its migration.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct MigrationUsers {
    unused: StableFor<Vec<String>>,
}

impl MigrationUsers {
    /// True if this server has such a user still.
    pub async fn sweep(&mut self, pod: &PodContext) -> Result<bool> {
        let link = pod.local().await?;
        let existing = migration_user::existing(pod, &link).await?;
        if existing.is_empty()
            || migration_running(&link, link.info("server").await?.version()).await?
        {
            self.unused.end();
        } else if self.unused.see(existing.clone(), clock::instant()) >= GRACE {
            for name in &existing {
                migration_user::take_back(pod, &link, name).await?;
                tracing::info!("took back the user {name} of a slot migration that has ended");
            }
        }
        Ok(!existing.is_empty())
    }
}
