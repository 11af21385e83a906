//! Commands with one-line replies on a bare stream, for checks that must see exactly what a
//! client would: the first byte of a wrong protocol, or an error sent before any request.

use redis::Cmd;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::stream::Stream;
use crate::model::{FaultKind, Password};

const MAX_REPLY_BYTES: usize = 2048;

/// Sends the commands in one write, and succeeds if every reply is a `+` line. The caller
/// supplies the deadline.
pub async fn raw_command(stream: &mut Stream, commands: &[&Cmd]) -> Result<(), FaultKind> {
    let request: Vec<u8> =
        commands.iter().flat_map(|command| command.get_packed_command()).collect();
    // A server at `maxclients` sends an error and closes, so even a failed write may have a reply.
    let _ = stream.write_all(&request).await.and(stream.flush().await);
    let mut buffer = [0; MAX_REPLY_BYTES];
    let mut length = 0;
    let mut ended = None;
    while buffer[..length].iter().filter(|&&byte| byte == b'\n').count() < commands.len() {
        match stream.read(&mut buffer[length..]).await {
            Ok(0) => ended = Some(FaultKind::Dropped("connection closed".into())),
            Ok(_) if !matches!(buffer[0], b'+' | b'-') => {
                return Err(FaultKind::Malformed("not a Redis reply".into()));
            }
            Ok(read) => length += read,
            Err(error) => ended = Some(error.into()),
        }
        if ended.is_some() {
            break;
        }
    }
    let replies = String::from_utf8_lossy(&buffer[..length]);
    let refusal = replies.lines().find_map(|line| line.strip_prefix('-')).map(FaultKind::reply);
    refusal.or(ended).map_or(Ok(()), Err)
}

/// Tries each password in turn; with none it sends nothing.
pub async fn log_in(
    stream: &mut Stream,
    user: &str,
    passwords: &[Password],
) -> Result<(), FaultKind> {
    for password in passwords {
        match raw_command(stream, &[redis::cmd("AUTH").arg(user).arg(password.expose())]).await {
            Err(FaultKind::Reply { code, .. }) if code == "WRONGPASS" => {}
            result => return result,
        }
    }
    if passwords.is_empty() { Ok(()) } else { Err(FaultKind::Auth) }
}

/// Succeeds if the server's event loop runs. It needs no login, and a server under
/// `CLIENT PAUSE ALL` answers it too, because arguments are counted before the pause applies.
pub async fn any_reply(stream: &mut Stream) -> Result<(), FaultKind> {
    match raw_command(stream, &[&redis::cmd("ECHO")]).await {
        Err(FaultKind::Reply { .. }) => Ok(()),
        result => result,
    }
}
