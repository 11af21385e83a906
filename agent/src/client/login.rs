//! Chooses the user that the agent logs in as.
//!
//! Members differ while `default_user_from_acl` or the password is changed pod by pod, so the
//! choice is made anew for each connection.

use redis::{Value, cmd};

use super::stream::Stream;
use super::{Link, raw_command};
use crate::conf::credentials::{ADMIN_USER, DEFAULT_USER, Login};
use crate::model::FaultKind;

/// Takes the first of `logins` that the server accepts. With none, it stays anonymous.
pub(super) async fn first_of(
    mut stream: Stream,
    name: String,
    logins: &[Login],
) -> Result<Link, FaultKind> {
    for Login { user, password } in logins {
        match raw_command::log_in(&mut stream, user, std::slice::from_ref(password)).await {
            Err(FaultKind::Auth) => {}
            Err(other) => return Err(other),
            Ok(()) => return Link::over(stream, name, user).await,
        }
    }
    if !logins.is_empty() {
        return Err(FaultKind::Auth);
    }
    // At `maxclients` or in protected mode, a server sends one error and closes the connection.
    match raw_command::raw_command(&mut stream, &[&cmd("PING")]).await {
        Err(fault) if fault.may_be_full() => Err(fault),
        Err(FaultKind::Reply { code, message }) if code == "DENIED" => {
            Err(FaultKind::Reply { code, message })
        }
        Ok(()) | Err(FaultKind::Reply { .. }) => Link::over(stream, name, DEFAULT_USER).await,
        Err(fault) => Err(fault),
    }
}

/// Switches to the first of `logins` that works if the peer has restricted its default user, or
/// requires a password that this member lacks. Such a peer has a separate user for agents. Checking
/// with `ACL GETUSER` first keeps failed logins out of the `ACL LOG` of other peers.
pub(super) async fn leave_default(link: Link, logins: &[Login]) -> Result<Link, FaultKind> {
    if link.user() != DEFAULT_USER {
        return Ok(link);
    }
    let default_may_do = match link.call(cmd("ACL").arg("GETUSER").arg(ADMIN_USER)).await {
        Ok(Value::Nil) => return Ok(link),
        Ok(_) => false,
        Err(fault) if fault.says("NOAUTH") => false,
        // A server that the agent did not start may hide the command, and have no other user.
        Err(fault) if ["NOPERM", "BUSY", "unknown command"].iter().any(|it| fault.says(it)) => true,
        Err(fault) => return Err(fault.kind),
    };
    for login in logins {
        if link.accepts(login).await.map_err(|fault| fault.kind)? {
            return Ok(link.known_as(&login.user));
        }
    }
    if default_may_do { Ok(link) } else { Err(FaultKind::Auth) }
}
