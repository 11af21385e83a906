//! Keeps the server's users equal to those of `acl_file`.
//!
//! It sets them one by one, as `ACL LOAD` closes every named user's connections before Redis 7.4.

use std::path::Path;
use std::time::Duration;

use zeroize::Zeroizing;

use super::act;
use super::pass::{RotationError, RotationPass, Server};
use crate::client::Link;
use crate::conf::credentials::{self, DEFAULT_USER};
use crate::model::reload::ReloadKind::Acl as KIND;
use crate::model::secrets::{StagedAcl, User, acl};
use crate::model::{Cause, Fault, Problem};
use crate::secrets::plan::users::{self, Changes, Listing};
use crate::secrets::sources;
use crate::store::run_dir::Mark;

/// The delay before a second read, as a file written in place briefly lacks some users.
const SETTLING: Duration = Duration::from_millis(100);
const WHILE_SUSPENDED: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Users {
    text: Option<Result<Zeroizing<Vec<u8>>, Problem>>,
    mounted: Option<Result<Vec<User>, Problem>>,
    /// Warnings about lines of the mounted file that are not in force.
    warnings: Vec<Problem>,
    settled: Option<Settled>,
}

/// The users that a server was last given, and how it listed them right afterwards.
#[derive(Default)]
struct Settled {
    run_id: String,
    users: Vec<User>,
    listing: Listing,
}

impl Users {
    pub async fn reconcile(&mut self, pass: &mut RotationPass<'_>) {
        let Some(path) = sources::acl_path(&pass.pod.settings).filter(|_| !pass.foreign) else {
            return;
        };
        self.read(pass, path).await;
        let result = match restore_default(pass).await {
            Ok(true) => self.apply(pass, path).await,
            waiting => waiting.map(drop),
        };
        if let Some(Err(problem)) = &self.mounted {
            pass.record_error(KIND, RotationError::Refused(problem.clone()));
        }
        if let Err(error) = result {
            pass.record_error(KIND, error);
        }
        let proven = pass.staged().acl.as_ref().filter(|staged| staged.proven);
        pass.report.acl_digest = proven.map(|staged| acl::digest(&staged.users));
    }

    async fn read(&mut self, pass: &RotationPass<'_>, path: &Path) {
        let mut text = sources::acl_text(path);
        if self.text.as_ref() == Some(&text) {
            return;
        }
        if self.text.is_some() {
            tokio::time::sleep(SETTLING).await;
            text = sources::acl_text(path);
        }
        let before = pass.staged().acl.as_ref().map_or(&[][..], |staged| &staged.users);
        let users = text
            .clone()
            .and_then(|text| sources::acl_users(&pass.pod.settings, path, &text, before));
        if let Ok((_, warnings)) = &users {
            // `launch` has already logged the warnings of the first read.
            for new in
                warnings.iter().filter(|it| self.text.is_some() && !self.warnings.contains(it))
            {
                tracing::warn!(cause = new.cause.as_str(), "{new}");
            }
            self.warnings.clone_from(warnings);
        }
        (self.text, self.mounted) = (Some(text), Some(users.map(|(users, _)| users)));
    }

    async fn apply(
        &mut self,
        pass: &mut RotationPass<'_>,
        path: &Path,
    ) -> Result<(), RotationError> {
        let Some(staged) = pass.staged().acl.clone() else { return Ok(()) };
        let mounted = self.mounted.clone().and_then(Result::ok);
        let mut target = mounted.unwrap_or_else(|| staged.users.clone());
        let info = match pass.server {
            Server::Answering(info) => info,
            Server::Unavailable if target != staged.users => {
                return Err(RotationError::server_unavailable());
            }
            _ => return Ok(()),
        };
        let settings = &pass.pod.settings;
        let error = |fault: Fault| RotationError::from_fault("the ACL file", &fault);
        let link = pass.pod.local().await.map_err(error)?;
        if target != staged.users {
            pass.unless_paused()?;
            if let Some(what) = objection(&link, &target, &staged.users).await.map_err(error)? {
                let detail = format!("{}: the server refuses {what}", path.display());
                let cure = "use only the commands, categories and syntax that this version has";
                self.mounted = Some(Err(Problem::new(Cause::AclInvalid, detail, cure)));
                target.clone_from(&staged.users);
            }
        }

        let listed = act::list_users(&link).await.map_err(error)?;
        self.settled.take_if(|settled| settled.run_id != info.run_id());
        let unknown = Settled::default();
        let settled = self.settled.as_ref().unwrap_or(&unknown);
        let all = credentials::file_users(settings, &pass.staged().access(), &target);
        let changes = users::changes(settings, &all, &settled.users, &settled.listing, &listed);
        let next = StagedAcl { users: target, proven: true };
        if changes == Changes::default() && next == staged {
            return Ok(());
        }
        // With nothing to compare with, a paused agent cannot tell whether anything would change.
        if !pass.may_change && self.settled.is_none() {
            return Ok(());
        }
        pass.unless_paused()?;
        let carry_out = async {
            for user in &changes.set {
                act::set_user(&link, user).await?;
            }
            for name in &changes.delete {
                act::delete_user(&link, name).await?;
            }
            act::list_users(&link).await
        };
        let after = carry_out.await.map_err(error)?;
        if next != staged {
            pass.lock_and_commit(|staged| staged.acl = Some(next))?;
        }
        if let Some(what) = describe(&listed, &after) {
            pass.applied(KIND, what);
        }
        self.settled =
            Some(Settled { run_id: info.run_id().to_owned(), users: all, listing: after });
        Ok(())
    }
}

/// Enables the default user again once the AOF has loaded, and returns false until then. This is
/// part of starting the server, so it also runs while the agent is paused.
async fn restore_default(pass: &mut RotationPass<'_>) -> Result<bool, RotationError> {
    let pod = pass.pod;
    if !pod.run_dir.has(Mark::DefaultUserSuspended) {
        return Ok(true);
    }
    pass.again_within(WHILE_SUSPENDED);
    if !matches!(pass.server, Server::Answering(info) if !info.loading()) {
        return Ok(false);
    }
    // The lock keeps a new server start from setting the mark just before it is cleared here.
    let _lock = pass.lock()?;
    let users = pass.staged().acl.as_ref().map_or(&[][..], |acl| &acl.users);
    let restore = async {
        let link = pod.local().await?;
        // Ask again, because the snapshot may be from before a server restart.
        if link.info("persistence").await?.loading() {
            return Ok(false);
        }
        for user in users.iter().filter(|user| user.name == DEFAULT_USER) {
            act::set_user(&link, user).await?;
        }
        Ok(pod.run_dir.clear(Mark::DefaultUserSuspended).is_ok())
    };
    restore.await.map_err(|fault| RotationError::from_fault("the default user", &fault))
}

/// Checks every new rule before any is applied, so that a bad file changes nothing.
async fn objection(link: &Link, users: &[User], proven: &[User]) -> Result<Option<String>, Fault> {
    for user in users.iter().filter(|user| !proven.contains(user)) {
        if let Some(what) = act::objection_to(link, user).await? {
            return Ok(Some(what));
        }
    }
    Ok(None)
}

/// `None` if the users are as they were.
fn describe(before: &Listing, after: &Listing) -> Option<String> {
    let set = after.iter().filter(|(name, line)| before.get(*name) != Some(line));
    let removed = before.keys().filter(|name| !after.contains_key(*name));
    let set = set.map(|(name, _)| format!("set {name:?}"));
    let steps: Vec<_> = set.chain(removed.map(|name| format!("removed {name:?}"))).collect();
    (!steps.is_empty()).then(|| steps.join(", "))
}
