//! The server that drives an atomic migration logs in at the other as its own shard's replication
//! user, which other shards lack on purpose. So that user is added there until the migration ends.

use crate::client::Link;
use crate::conf::credentials::{managed_users, replicates};
use crate::model::Fault;
use crate::model::secrets::User;
use crate::pod::PodContext;
use crate::secrets::rotation::act::{delete_user, list_users, set_user};

/// The right that only a migration needs, as `ACL LIST` shows it.
const EXPORT_RIGHT: &str = "+cluster|syncslots";

/// The users of this pod's server that a migration has added, or given more rights.
pub async fn existing(pod: &PodContext, link: &Link) -> Result<Vec<String>, Fault> {
    // Ask the server, as the settings may name another shard or group by now.
    let own = link.config_get("masteruser").await?.unwrap_or_default();
    let is_lent = |(name, line): &(String, Vec<u8>)| match *name == own {
        _ if !replicates(&pod.settings, name) => false,
        true => {
            permanent(pod, name).is_some() && String::from_utf8_lossy(line).contains(EXPORT_RIGHT)
        }
        false => permanent(pod, name).is_none(),
    };
    Ok(list_users(link).await?.into_iter().filter(is_lent).map(|(name, _)| name).collect())
}

/// Deletes the user, or gives a user of all shards its usual rights again.
pub async fn take_back(pod: &PodContext, link: &Link, name: &str) -> Result<(), Fault> {
    let is_shared = pod.settings.auth.replication_user.as_deref() == Some(name);
    match permanent(pod, name).filter(|_| is_shared) {
        Some(user) => set_user(link, &user).await,
        None => delete_user(link, name).await,
    }
}

fn permanent(pod: &PodContext, name: &str) -> Option<User> {
    managed_users(&pod.settings, pod.dialer.access()).into_iter().find(|user| user.name == name)
}
