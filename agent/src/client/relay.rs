//! Proxies commands over the sidecar's open connections when a server is at `maxclients`.
//!
//! Such a server refuses every new connection, also on its unix socket. Another agent process
//! connects to the sidecar's relay socket and names the server. The sidecar answers with the user
//! that it is logged in as, and then forwards commands and replies.

use std::io;
use std::path::Path;
use std::time::Duration;

use redis::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::dialer::Target;
use super::{Dialer, Link, stream};

/// In `run_dir`.
pub const SOCKET: &str = "links.sock";
const MAX_LINE: u64 = 4096;
/// The timeout for a command and the idle time before it. Relay clients use shorter timeouts.
const DEADLINE: Duration = Duration::from_secs(120);

/// `None` if there is no sidecar, or it has no connection to `target`. The caller supplies the
/// deadline.
pub(super) async fn borrow(socket: &Path, target: &Target, name: String) -> Option<Link> {
    let mut stream = BufReader::new(stream::unix(socket).await.ok()?);
    let request = serde_json::to_string(target).ok()? + "\n";
    stream.write_all(request.as_bytes()).await.ok()?;
    let user = read_line(&mut stream).await?;
    Link::over(Box::new(stream), name, &user).await.ok()
}

/// Serves one relay client. Any failure closes its connection, as a server's failure would.
pub async fn lend(stream: UnixStream, dialer: Dialer) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let request = tokio::time::timeout(DEADLINE, read_line(&mut stream)).await.ok()??;
    let link = dialer.spare(&serde_json::from_str(&request).ok()?)?.with_deadline(DEADLINE);
    stream.write_all(format!("{}\n", link.user()).as_bytes()).await.ok()?;
    let mut decoder = Default::default();
    loop {
        let exchange = async {
            let words = redis::parse_redis_value_async(&mut decoder, &mut stream).await.ok()?;
            let words: Vec<Vec<u8>> = redis::from_redis_value(words).ok()?;
            let mut reply = Vec::new();
            encode(&link.reply_to(redis::Cmd::new().arg(words)).await.ok()?, &mut reply).ok()?;
            stream.write_all(&reply).await.ok()
        };
        tokio::time::timeout(DEADLINE, exchange).await.ok()??;
    }
}

async fn read_line(stream: &mut (impl AsyncBufReadExt + Unpin)) -> Option<String> {
    let mut line = String::new();
    stream.take(MAX_LINE).read_line(&mut line).await.ok()?;
    line.strip_suffix('\n').map(str::to_owned)
}

/// In RESP2, which is all that the agent speaks.
fn encode(value: &Value, out: &mut Vec<u8>) -> io::Result<()> {
    match value {
        Value::Nil => out.extend(b"$-1\r\n"),
        Value::Okay => out.extend(b"+OK\r\n"),
        Value::SimpleString(text) => out.extend(format!("+{text}\r\n").bytes()),
        Value::Int(number) => out.extend(format!(":{number}\r\n").bytes()),
        Value::ServerError(error) => {
            let details = error.details().unwrap_or_default();
            out.extend(format!("-{} {details}\r\n", error.code()).bytes());
        }
        Value::BulkString(bytes) => {
            out.extend([format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
        }
        Value::Array(items) => {
            out.extend(format!("*{}\r\n", items.len()).bytes());
            items.iter().try_for_each(|item| encode(item, out))?;
        }
        _ => return Err(io::ErrorKind::InvalidData.into()),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_passed_on_byte_for_byte() {
        let reply =
            b"*7\r\n$-1\r\n+OK\r\n+PONG\r\n:-3\r\n-BUSY a script\r\n$3\r\n\xff\r\n\r\n*0\r\n";
        let mut passed_on = Vec::new();
        encode(&redis::parse_redis_value(reply).unwrap(), &mut passed_on).unwrap();
        assert_eq!(passed_on, reply);
    }
}
