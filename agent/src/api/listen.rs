//! Accepts connections, tells TLS from plaintext, and gives each client its deadlines.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::Channel;
use super::connections::{Connections, InUse};
use crate::client::stream::Duplex;
use crate::pod::PodContext;
use crate::store::files;
use crate::store::run_dir::RunDir;

/// For the first byte, the handshake, the headers, and the pause between two requests.
const CLIENT_DEADLINE: Duration = Duration::from_secs(10);
/// Replaces `CLIENT_DEADLINE` after a TLS handshake, so a peer's connection lasts between polls.
const TLS_CLIENT_DEADLINE: Duration = Duration::from_secs(45);
/// Ends a client that stalls in a body or never reads. It is far above any one request's wait.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(3600);
const MAX_HEADER_BYTES: usize = 16 << 10;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const RETRY_AFTER: Duration = Duration::from_millis(200);

pub async fn serve_tcp(router: Router, pod: watch::Receiver<PodContext>) {
    let (bind, port) = {
        let network = &pod.borrow().settings.network;
        (network.bind, network.http_port)
    };
    let what = format!("HTTP port {port}");
    let listener = until_bound(&what, "free the port, or change `http_port` or `bind`", || {
        bind_tcp(bind, port)
    })
    .await;
    let mut open = Connections::default();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.add(|in_use| {
                    serve_tls_or_plaintext(stream, router.clone(), pod.clone(), in_use)
                })
                .await
            }
            Err(_out_of_descriptors) => open.make_room().await,
        }
    }
}

pub async fn serve_socket(router: Router, run_dir: RunDir) {
    let path = run_dir.agent_socket();
    let cure = "make `run_dir` a directory with a short path that this user can write";
    let bind = || async { run_dir.create().and_then(|()| files::bind_private(&path)) };
    let listener = until_bound(&path.display().to_string(), cure, bind).await;
    let mut open = Connections::default();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.add(|in_use| serve_http(stream, router.clone(), Channel::Socket, in_use)).await
            }
            Err(_out_of_descriptors) => open.make_room().await,
        }
    }
}

/// Retries until the bind succeeds, because a sidecar that exits can block the server's start.
async fn until_bound<T, F: Future<Output = io::Result<T>>>(
    what: &str,
    cure: &str,
    bind: impl Fn() -> F,
) -> T {
    let mut reported = false;
    loop {
        match bind().await {
            Ok(listener) => return listener,
            Err(error) if !reported => tracing::error!("cannot listen on {what}: {error}; {cure}"),
            Err(_) => {}
        }
        reported = true;
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

async fn bind_tcp(bind: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let on = |ip: IpAddr| TcpListener::bind(SocketAddr::new(ip, port));
    match bind {
        Some(ip) => on(ip).await,
        None => match on(Ipv6Addr::UNSPECIFIED.into()).await {
            Err(no_ipv6) if no_ipv6.kind() != io::ErrorKind::AddrInUse => {
                on(Ipv4Addr::UNSPECIFIED.into()).await
            }
            both_families => both_families,
        },
    }
}

async fn serve_tls_or_plaintext(
    stream: TcpStream,
    router: Router,
    pod: watch::Receiver<PodContext>,
    in_use: InUse,
) {
    let mut first = [0];
    let _ = stream.set_nodelay(true);
    let Ok(Ok(1)) = tokio::time::timeout(CLIENT_DEADLINE, stream.peek(&mut first)).await else {
        return;
    };
    if first[0] != TLS_HANDSHAKE_RECORD {
        return serve_http(stream, router, Channel::Plaintext, in_use).await;
    }
    let Some(tls) = pod.borrow().dialer.tls().cloned() else { return };
    if let Ok(Ok(stream)) =
        tokio::time::timeout(CLIENT_DEADLINE, Box::pin(tls.accept(stream))).await
    {
        serve_http(stream, router, Channel::Tls, in_use).await;
    }
}

async fn serve_http(
    stream: impl Duplex + 'static,
    router: Router,
    channel: Channel,
    in_use: InUse,
) {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(channel);
        // A report does not count as use, so that a flood of them cannot close probe connections.
        let is_report = matches!(request.uri().path(), "/metrics" | "/v1/status");
        let held = (!is_report).then(|| in_use.clone());
        let response = routes.call(request);
        async move {
            let _until_answered = held;
            response.await
        }
    });
    // One stream type keeps a single copy of the HTTP server in the binary.
    let stream: Box<dyn Duplex> = Box::new(stream);
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(if channel == Channel::Tls {
            TLS_CLIENT_DEADLINE
        } else {
            CLIENT_DEADLINE
        })
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // A client that goes away is no fault of this pod.
    let _ = tokio::time::timeout(MAX_CONNECTION_AGE, connection).await;
}

#[cfg(test)]
mod tests {
    use axum::routing::post;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// The answer to a client that stalls in its body for so long. No other deadline covers that.
    async fn answer_after(seconds: u64) -> io::Result<String> {
        let (mut client, server) = tokio::io::duplex(1024);
        let router = Router::new().route("/", post(async |body: String| body));
        tokio::spawn(serve_http(server, router, Channel::Socket, InUse::default()));
        client.write_all(b"POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\nsl").await?;
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        client.write_all(b"ow").await?;
        let mut answer = String::new();
        client.read_to_string(&mut answer).await?;
        Ok(answer)
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_closed_at_the_age_of_an_hour() {
        let answer = answer_after(3599).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("slow"), "{answer}");
        assert_eq!(answer_after(3601).await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
