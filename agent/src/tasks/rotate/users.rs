//! Keeps the server's users equal to those of `acl_file`.
//!
//! It sets them one by one, as `ACL LOAD` closes every named user's connections before Redis 7.4.

use std::path::Path;
use std::time::Duration;

use zeroize::Zeroizing;

use super::round::{Round, Server, Setback};
use crate::act::rotation as act;
use crate::client::{Fault, Link};
use crate::model::problem::Problem;
use crate::model::reload::ReloadKind::Acl as KIND;
use crate::model::secrets::{StagedAcl, User, acl};
use crate::plan::rotation::users::{self, Changes, Listing};
use crate::secrets::sources;

/// A file that is written in place lacks users for a moment.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Users {
    text: Option<Result<Zeroizing<Vec<u8>>, Problem>>,
    mounted: Option<Result<Vec<User>, Problem>>,
    /// What the server listed when it last had the staged users, and its run ID.
    settled: Option<(String, Listing)>,
}

impl Users {
    pub async fn pass(&mut self, round: &mut Round<'_>) {
        let Some(path) = sources::acl_path(&round.pod.wanted).filter(|_| !round.foreign) else {
            return;
        };
        self.read(round, path).await;
        let result = self.apply(round, path).await;
        if let Some(Err(problem)) = &self.mounted {
            round.set_back(KIND, Setback::Refused(problem.clone()));
        }
        if let Err(setback) = result {
            round.set_back(KIND, setback);
        }
        let proven = round.staged().acl.as_ref().filter(|staged| staged.proven);
        round.report.acl_digest = proven.map(|staged| acl::digest(&staged.users));
    }

    async fn read(&mut self, round: &Round<'_>, path: &Path) {
        let mut text = sources::acl_text(path);
        if self.text.as_ref() == Some(&text) {
            return;
        }
        if self.text.is_some() {
            tokio::time::sleep(SETTLING).await;
            text = sources::acl_text(path);
        }
        let before = round.staged().acl.as_ref().map_or(&[][..], |staged| &staged.users);
        let users = text
            .clone()
            .and_then(|text| sources::acl_users(&round.pod.wanted, path, &text, before));
        (self.text, self.mounted) = (Some(text), Some(users.map(|(users, _told_at_launch)| users)));
    }

    async fn apply(&mut self, round: &mut Round<'_>, path: &Path) -> Result<(), Setback> {
        let Some(staged) = round.staged().acl.clone() else { return Ok(()) };
        let mounted = self.mounted.clone().and_then(Result::ok);
        let mut target = mounted.unwrap_or_else(|| staged.users.clone());
        let info = match round.server {
            Server::Answering(info) => info,
            Server::Unavailable if target != staged.users => {
                return Err(Setback::server_unavailable());
            }
            _ => return Ok(()),
        };
        let wanted = &round.pod.wanted;
        let setback = |fault: Fault| Setback::from_fault("the ACL file", &fault);
        let link = round.pod.local().await.map_err(setback)?;
        if target != staged.users {
            round.unless_paused()?;
            if let Some(what) = objection(&link, &target, &staged.users).await.map_err(setback)? {
                let detail = format!("{}: the server refuses {what}", path.display());
                let cure = "use only the commands, categories and syntax that this version has";
                self.mounted = Some(Err(Problem::new("acl_invalid", detail, cure)));
                target.clone_from(&staged.users);
            }
        }

        let listed = act::list_users(&link).await.map_err(setback)?;
        self.settled.take_if(|(run_id, _)| run_id != info.run_id());
        let unknown = Listing::new();
        let settled = self.settled.as_ref().map_or(&unknown, |(_, listing)| listing);
        let changes = users::changes(wanted, &target, &staged.users, settled, &listed);
        let next = StagedAcl { users: target.clone(), proven: true };
        if changes == Changes::default() && next == staged {
            return Ok(());
        }
        // With nothing to compare with, a paused agent cannot tell whether anything would change.
        if !round.may_change && self.settled.is_none() {
            return Ok(());
        }
        round.unless_paused()?;
        let carry_out = async {
            for user in &changes.set {
                act::set_user(&link, user).await?;
            }
            for name in &changes.delete {
                act::delete_user(&link, name).await?;
            }
            act::list_users(&link).await
        };
        let after = carry_out.await.map_err(setback)?;
        if next != staged {
            round.lock_and_commit(|staged| staged.acl = Some(next))?;
        }
        if let Some(what) = describe(&listed, &after) {
            round.applied(KIND, what);
        }
        self.settled = Some((info.run_id().to_owned(), after));
        Ok(())
    }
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
