//! Commands with one-line replies on a bare stream, for checks that must see exactly what a
//! client would: the first byte of a wrong protocol, or an error sent before any request.

use redis::Cmd;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::FaultKind;
use super::stream::Stream;
use crate::model::password::Password;

const MAX_LINE_BYTES: usize = 1024;

/// Succeeds on a `+` reply. The caller supplies the deadline.
pub async fn knock(stream: &mut Stream, command: &Cmd) -> Result<(), FaultKind> {
    // A full server writes its error and closes, so a failed write may still have a reply.
    let sent = stream.write_all(&command.get_packed_command()).await.and(stream.flush().await);
    let mut line = [0; MAX_LINE_BYTES];
    let mut length = 0;
    while length < line.len() && !line[..length].ends_with(b"\n") {
        match stream.read(&mut line[length..]).await? {
            0 => return Err(sent.map_or_else(Into::into, |()| FaultKind::Dropped("connection closed".into()))),
            read => length += read,
        }
        if !matches!(line[0], b'+' | b'-') {
            return Err(FaultKind::Malformed("not a Redis reply".into()));
        }
    }
    match line[0] {
        b'+' => Ok(()),
        _ => Err(FaultKind::reply(String::from_utf8_lossy(&line[1..length]).trim_end())),
    }
}

/// Tries each password in turn; with none it sends nothing.
pub async fn log_in(stream: &mut Stream, user: &str, passwords: &[Password]) -> Result<(), FaultKind> {
    for password in passwords {
        match knock(stream, redis::cmd("AUTH").arg(user).arg(password.expose())).await {
            Err(FaultKind::Reply { code, .. }) if code == "WRONGPASS" => {}
            result => return result,
        }
    }
    if passwords.is_empty() { Ok(()) } else { Err(FaultKind::Auth) }
}

/// Succeeds if the server's event loop runs. It needs no login, and a server under
/// `CLIENT PAUSE ALL` answers it too, because arguments are counted before the pause applies.
pub async fn any_reply(stream: &mut Stream) -> Result<(), FaultKind> {
    match knock(stream, &redis::cmd("ECHO")).await {
        Err(FaultKind::Reply { .. }) => Ok(()),
        result => result,
    }
}
