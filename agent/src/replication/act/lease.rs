//! Changes the fence and the replication users of a group that has a Lease.

use anyhow::{Context, Result};
use redis::cmd;

use super::{reach, replica_of};
use crate::client::Link;
use crate::conf::credentials::follower_prefix;
use crate::model::overrides::{MAX_LAG, MIN_REPLICAS, PING_PERIOD};
use crate::model::{Endpoint, Role};
use crate::pod::PodContext;
use crate::replication::model::lease::{Fence, Login};
use crate::replication::model::nowhere;
use crate::replication::observe::lease::FollowerUsers;

pub async fn set_fence(link: &Link, fence: Fence) -> Result<()> {
    let Fence { min_replicas, max_lag, ping_period } = fence;
    for (name, value) in
        [(MAX_LAG, max_lag), (MIN_REPLICAS, min_replicas), (PING_PERIOD, ping_period)]
    {
        link.config_set(name, value.to_string()).await?;
    }
    Ok(())
}

/// Each user is a copy of the group's replication user, whose passwords the rotation keeps.
pub async fn admit(pod: &PodContext, members: &[Endpoint]) -> Result<()> {
    let (link, prefix) = (pod.local().await?, follower_prefix(&pod.settings));
    let users = FollowerUsers::read(&link, &prefix).await?;
    for (member, _) in users.members.iter().filter(|(member, _)| !members.contains(member)) {
        link.run(cmd("ACL").arg("DELUSER").arg(Login::Own.user(&prefix, member))).await?;
    }
    for member in members {
        let rules = users.shared.as_deref().context("the group's replication user is missing")?;
        let mut set = cmd("ACL");
        set.arg("SETUSER").arg(Login::Own.user(&prefix, member)).arg("reset");
        link.run(set.arg(Vec::from_iter(rules.split(' ')))).await?;
    }
    Ok(())
}

pub async fn set_login(pod: &PodContext, server: &Endpoint, login: Login) -> Result<()> {
    let link = reach(pod, server).await?;
    link.config_set("masteruser", login.user(&follower_prefix(&pod.settings), server)).await?;
    match login {
        // Only `REPLICAOF` also ends a handshake or a full sync that has already logged in.
        Login::Locked if link.info("replication").await?.role() == Some(Role::Replica) => {
            link.run(&replica_of(&nowhere(server))).await?
        }
        Login::Own => link.run(cmd("CLIENT").arg("KILL").arg("TYPE").arg("master")).await?,
        Login::Locked | Login::Shared => {}
    }
    Ok(())
}
