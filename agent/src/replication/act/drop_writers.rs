//! Finds and disconnects the clients that write to this replica.

use std::time::Duration;

use anyhow::Result;
use redis::cmd;

use crate::client::Link;
use crate::replication::plan::readonly_clients::{last_ran, refused_batches};

const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
const MAX_LOOKS: usize = 25;
/// Bounds the work that `CLIENT LIST` makes for a server with many clients.
const MAX_CLIENTS_LISTED: usize = 2000;

/// The server shows only each client's latest command. One that also reads takes several looks.
pub async fn run(link: &Link) -> Result<()> {
    let writes: Vec<String> = link.call(cmd("ACL").arg("CAT").arg("write")).await?;
    let (mut listed, mut clients) = (0, String::new());
    for _ in 0..MAX_LOOKS {
        clients = link.text(cmd("CLIENT").arg("LIST").arg("TYPE").arg("normal")).await?;
        let writers = last_ran(&clients, &writes);
        if !writers.is_empty() {
            return Ok(link.kill_clients(&writers).await?);
        }
        listed += clients.lines().count();
        if listed > MAX_CLIENTS_LISTED {
            break;
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
    let batches = refused_batches(&link.info("commandstats").await?);
    Ok(link.kill_clients(&last_ran(&clients, &batches)).await?)
}
