//! Sends new certificates, passwords and users to this pod's server.

use std::time::Duration;

use redis::cmd;

use crate::client::stream::within;
use crate::client::{Dialer, Link, raw_command};
use crate::conf::credentials::{self, GUEST_USER, TRIAL_USER};
use crate::model::fault::ignore_reply;
use crate::model::secrets::{Credentials, TlsMaterial, User};
use crate::model::{Fault, FaultKind, Password, Settings};
use crate::pod::PodContext;
use crate::secrets::plan::users::{self, Listing};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(4);

/// Setting one path to its own value makes every version read all the TLS files again.
pub async fn reload_tls(pod: &PodContext) -> Result<(), Fault> {
    let link = pod.local().await?;
    let path = link.config_get("tls-cert-file").await?.unwrap_or_default();
    link.config_set("tls-cert-file", path).await
}

/// Connects as a client with `material`, and gives the leaf that is served.
pub async fn served_leaf(
    settings: &Settings,
    material: &TlsMaterial,
) -> Result<Vec<u8>, FaultKind> {
    let access = Credentials { tls: Some(material.clone().into()), ..Credentials::default() };
    let dialer = Dialer::new(settings, access);
    let served = within(HANDSHAKE_DEADLINE, async {
        let (mut stream, leaf) = dialer.own_stream(&settings.network.local_endpoint()).await?;
        // Only a reply proves that our client certificate was accepted.
        raw_command::any_reply(&mut stream).await.map(|()| leaf.unwrap_or_default())
    });
    served.await
}

/// Replaces the user's rules atomically. Its open connections are not closed.
pub async fn set_user(link: &Link, user: &User) -> Result<(), Fault> {
    link.run(cmd("ACL").arg("SETUSER").arg(&user.name).arg("reset").arg(&user.rules)).await
}

/// Gives every agent-managed user the passwords of `access`, and no others.
pub async fn set_managed_users(
    link: &Link,
    settings: &Settings,
    access: &Credentials,
) -> Result<(), Fault> {
    let managed = credentials::managed_users(settings, access);
    for user in &managed {
        set_user(link, user).await?;
    }
    if managed.iter().all(|user| user.name != GUEST_USER) {
        delete_user(link, GUEST_USER).await?;
    }
    drop_stray_passwords(link, settings, access).await?;
    save_users(link, settings).await
}

/// Leaves the rights of each user as they are, since a slot migration may be using it.
pub async fn drop_stray_passwords(
    link: &Link,
    settings: &Settings,
    access: &Credentials,
) -> Result<(), Fault> {
    for User { name, rules } in users::stray_passwords(settings, access, &list_users(link).await?) {
        link.run(cmd("ACL").arg("SETUSER").arg(name).arg("resetpass").arg(rules)).await?;
    }
    Ok(())
}

pub async fn delete_user(link: &Link, name: &str) -> Result<(), Fault> {
    link.run(cmd("ACL").arg("DELUSER").arg(name)).await
}

pub async fn list_users(link: &Link) -> Result<Listing, Fault> {
    link.call::<Vec<Vec<u8>>>(cmd("ACL").arg("LIST")).await.map(users::listing)
}

/// Writes `acl_store`, if there is one.
async fn save_users(link: &Link, settings: &Settings) -> Result<(), Fault> {
    if settings.auth.acl_store.is_none() {
        return Ok(());
    }
    link.run(cmd("ACL").arg("SAVE")).await
}

/// Tests the rules on a temporary, disabled user. `Some` names what the server refuses.
pub async fn objection_to(link: &Link, user: &User) -> Result<Option<String>, Fault> {
    let refused = async |rules: &[String]| {
        let trial = User { name: TRIAL_USER.into(), rules: [rules, &["off".into()]].concat() };
        match set_user(link, &trial).await {
            Ok(()) => delete_user(link, TRIAL_USER).await.map(|()| false),
            Err(Fault { kind: FaultKind::Reply { code, .. }, .. }) if code == "ERR" => Ok(true),
            Err(fault) => Err(fault),
        }
    };
    if !refused(&user.rules).await? {
        return Ok(None);
    }
    // The server's own message is not passed on, as it may quote a password.
    for rule in user.rules.iter().filter(|rule| rule.starts_with(['+', '-', '%'])) {
        if !rule.ends_with(')') && refused(std::slice::from_ref(rule)).await? {
            return Ok(Some(format!("the rule {rule:?} of the user {:?}", user.name)));
        }
    }
    Ok(Some(format!("the rules of the user {:?}", user.name)))
}

/// Sets the password with which this Sentinel logs in to the other Sentinels.
pub async fn set_sentinel_login(link: &Link, password: &Password) -> Result<(), Fault> {
    link.run(cmd("SENTINEL").arg("CONFIG").arg("SET").arg("sentinel-pass").arg(password.expose()))
        .await
}

/// Sets the password with which this Sentinel logs in to the data servers. If it does not monitor
/// the group yet, it gets the password when it starts to.
pub async fn set_monitor_login(link: &Link, group: &str, password: &Password) -> Result<(), Fault> {
    let mut command = cmd("SENTINEL");
    command.arg("SET").arg(group).arg("auth-pass").arg(password.expose());
    ignore_reply("No such", link.run(&command).await)
}
