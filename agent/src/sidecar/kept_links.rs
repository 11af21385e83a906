//! Keeps connections open to the servers that a handover needs, and shares them with the agent's
//! other processes, so that those still get in when clients have filled `maxclients`.

use std::io;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::net::UnixListener;
use tokio::sync::watch;

use crate::client::relay;
use crate::model::Topology;
use crate::pod::PodContext;
use crate::store::files;
use crate::store::run_dir::RunDir;

/// Shorter than the dialer's idle timeout and than any usual `timeout` setting of the server.
const PERIOD: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// `shapes` signals a restart or role change of the server, both of which close connections.
pub async fn run(pods: watch::Receiver<PodContext>, shapes: watch::Receiver<String>) {
    join(keep(pods.clone(), shapes), lend(pods)).await;
}

async fn keep(pods: watch::Receiver<PodContext>, mut shapes: watch::Receiver<String>) {
    let ping = redis::cmd("PING");
    loop {
        let pod = pods.borrow().clone();
        let (topology, group) = (pod.settings.topology, &pod.settings.group);
        if pod.run_dir.managed() {
            let shard = group.me.as_ref().and_then(|me| me.shard.as_ref());
            let hands_over = matches!(topology, Topology::Replication | Topology::Cluster);
            let siblings =
                group.other_peers().filter(|it| hands_over && it.shard.as_ref() == shard);
            let theirs =
                siblings.map(async |it| pod.dialer.peer(&it.endpoint).await?.run(&ping).await);
            // Other tasks report the servers that do not answer.
            let _ = join(async { pod.local().await?.run(&ping).await }, join_all(theirs)).await;
        }
        tokio::select! {
            () = tokio::time::sleep(PERIOD) => {}
            Ok(()) = shapes.changed() => {}
        }
    }
}

async fn lend(pods: watch::Receiver<PodContext>) {
    let run_dir = pods.borrow().run_dir.clone();
    loop {
        // Errors are not logged here, as the API's listener reports them for the same directory.
        if let Ok(listener) = listen(&run_dir) {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::task::spawn_local(relay::lend(stream, pods.borrow().dialer.clone()));
            }
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

fn listen(run_dir: &RunDir) -> io::Result<UnixListener> {
    run_dir.create()?;
    files::bind_private(&run_dir.join(relay::SOCKET))
}
