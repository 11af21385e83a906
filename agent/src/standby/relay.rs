//! Stands between this pod's server and its upstream, for as long as the group is a standby.
//!
//! The server replicates from a local port, with its own certificate and password. For each request
//! the relay picks the upstream, logs in there, and checks that its data may replace the server's.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use redis::{Cmd, Value, cmd};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::plan::{self, Route, Sibling};
use super::{siblings, source};
use crate::client::stream::Stream;
use crate::model::{
    Cause, Endpoint, Fault, FaultKind, Host, Info, Member, Password, Problem, Role,
};
use crate::pod::PodContext;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(20);
const MAX_HANDSHAKE_BYTES: u64 = 64 << 10;
const MAX_CONNECTIONS: usize = 8;
/// How long a member waits for an earlier one to follow the source.
const WAIT_FOR_EARLIER: Duration = Duration::from_secs(10);
/// A member that is asked for an offset beyond its own would answer with a full sync.
const CATCH_UP: Duration = Duration::from_secs(3);
const BUFFER: usize = 64 << 10;

/// It stops, and closes its connections, when it is dropped.
pub struct Relay {
    pub address: Endpoint,
    pub shared: Rc<Shared>,
    _task: JoinSet<()>,
}

pub struct Shared {
    pub pod: RefCell<PodContext>,
    pub link: RefCell<LinkState>,
    /// Ends the link, so that the server asks again.
    pub cut: Notify,
}

#[derive(Clone, Default)]
pub struct LinkState {
    /// While there is a link: the member that it leads to, or `None` for the source.
    pub through: Option<Option<Member>>,
    pub problem: Option<Problem>,
    waiting_since: Option<Instant>,
}

/// What the server has asked for.
struct Asked {
    options: Vec<Vec<Vec<u8>>>,
    psync: Vec<Vec<u8>>,
}

impl Relay {
    /// Must run inside a `LocalSet`.
    pub async fn start(pod: &PodContext) -> Result<Self> {
        let ip = pod.settings.network.local_endpoint().host.ip().context("no local address")?;
        let listener = TcpListener::bind((ip, 0)).await.context("listen for the server")?;
        let address = Endpoint::new(Host::Ip(ip), listener.local_addr()?.port());
        let shared = Rc::new(Shared {
            pod: pod.clone().into(),
            link: RefCell::default(),
            cut: Notify::new(),
        });
        let mut _task = JoinSet::new();
        _task.spawn_local(accept(listener, shared.clone()));
        Ok(Self { address, shared, _task })
    }
}

async fn accept(listener: TcpListener, shared: Rc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((tcp, _)) if connections.len() < MAX_CONNECTIONS => {
                let shared = shared.clone();
                connections.spawn_local(async move {
                    if let Err(error) = Box::pin(serve(tcp, &shared)).await {
                        tracing::debug!("the relay's connection ended: {error:#}");
                    }
                });
            }
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(tcp: TcpStream, shared: &Shared) -> Result<()> {
    let pod = shared.pod.borrow().clone();
    let (mut server, asked) = timeout(HANDSHAKE_DEADLINE, answer_handshake(&pod, tcp)).await??;
    shared.cut.notify_waiters();
    // A newer connection may come while this one still opens, and must keep the link's state.
    let mut cut = std::pin::pin!(shared.cut.notified());
    let opened = tokio::select! {
        biased;
        () = &mut cut => return Ok(()),
        opened = timeout(HANDSHAKE_DEADLINE, open_upstream(&pod, shared, &asked)) => opened,
    };
    let (mut upstream, through) = match opened.context("the upstream does not answer").flatten() {
        Ok(Some(opened)) => opened,
        other => {
            let problem = other.err().map(|error| {
                Problem::from_error(&error, Cause::SourceUnusable, "the agent keeps trying")
            });
            shared.link.borrow_mut().problem = problem;
            // The one error after which the server asks again without falling back on SYNC.
            server.write_all(b"-NOMASTERLINK see redis-agent status\r\n").await?;
            return Ok(server.flush().await?);
        }
    };
    let name = through.as_ref().map_or("the source".into(), |member| member.endpoint.to_string());
    tracing::debug!("the standby follows {name}");
    *shared.link.borrow_mut() = LinkState { through: Some(through), ..LinkState::default() };
    // Both servers end a silent link by their own `repl-timeout`.
    let (mut from_server, mut to_server) = tokio::io::split(&mut server);
    let (mut from_upstream, mut to_upstream) = tokio::io::split(&mut upstream);
    let mut from_upstream = tokio::io::BufReader::with_capacity(BUFFER, &mut from_upstream);
    tokio::select! {
        _ = tokio::io::copy_buf(&mut from_upstream, &mut to_server) => {}
        _ = tokio::io::copy(&mut from_server, &mut to_upstream) => {}
        () = cut => {}
    }
    shared.link.borrow_mut().through = None;
    Ok(())
}

/// Answers the server's handshake up to its `PSYNC`.
async fn answer_handshake(pod: &PodContext, tcp: TcpStream) -> Result<(Stream, Asked)> {
    tcp.set_nodelay(true)?;
    let access = pod.dialer.access();
    // Without a CA, the server replicates in plaintext.
    let has_ca = access.tls.as_ref().is_some_and(|tls| !tls.authorities.is_empty());
    let mut stream: Stream = match pod.dialer.tls().filter(|_| has_ca) {
        Some(tls) => Box::new(tls.accept(tcp).await?),
        None => Box::new(tcp),
    };
    let (mut decoder, mut options) = (Default::default(), Vec::new());
    let (mut limited, mut is_trusted) =
        ((&mut stream).take(MAX_HANDSHAKE_BYTES), access.passwords.is_empty());
    loop {
        let words: Vec<Vec<u8>> = redis::from_redis_value(
            redis::parse_redis_value_async(&mut decoder, &mut limited).await?,
        )?;
        match words.first().map(|name| name.to_ascii_uppercase()).as_deref() {
            Some(b"AUTH") => {
                is_trusted |= words
                    .last()
                    .is_some_and(|it| access.passwords.contains(&Password::new(it.clone())))
            }
            Some(b"REPLCONF") => options.push(words),
            Some(b"PSYNC") if is_trusted => return Ok((stream, Asked { options, psync: words })),
            Some(b"PING") => {}
            _ => bail!("the client is not this pod's server"),
        }
        limited.get_mut().write_all(b"+OK\r\n").await?;
        limited.get_mut().flush().await?;
    }
}

/// `None` while another member is about to have the data.
async fn open_upstream(
    pod: &PodContext,
    shared: &Shared,
    asked: &Asked,
) -> Result<Option<(Stream, Option<Member>)>> {
    let (siblings, own) = (siblings(pod).await, pod.local().await?.info("default").await?);
    let state = pod.state.peek()?.standby.clone().unwrap_or_default();
    ensure!(
        !state.ended && !siblings.iter().any(Sibling::has_cut_over),
        "the group has been cut over"
    );
    let waited = shared.link.borrow_mut().waiting_since.get_or_insert_with(Instant::now).elapsed();
    let member = match plan::route(&siblings, waited < WAIT_FOR_EARLIER) {
        Route::Wait => return Ok(None),
        Route::Through(member) => siblings.iter().find(|it| it.member == *member),
        Route::Source => None,
    };
    if let Some(sibling) = member {
        let through = async {
            let (mut stream, began) =
                (pod.dialer.logged_in_stream(&sibling.member.endpoint).await?, Instant::now());
            let mut theirs = info(&mut stream).await?;
            while theirs.offset() < own.offset() && began.elapsed() < CATCH_UP {
                tokio::time::sleep(Duration::from_millis(50)).await;
                theirs = info(&mut stream).await?;
            }
            plan::check_member(&own, &state, sibling, &theirs)?;
            anyhow::Ok(ask(stream, asked, true).await?)
        };
        match through.await {
            Ok(stream) => return Ok(Some((stream, Some(sibling.member.clone())))),
            Err(error) => tracing::debug!("cannot follow {}: {error:#}", sibling.member.endpoint),
        }
    }
    let settings = source::settings(&pod.settings)?;
    let unusable = |kind| source::unusable(Fault::new(&settings.endpoint, kind));
    let mut stream = source::stream(settings, &settings.endpoint).await?;
    let theirs = info(&mut stream).await.map_err(unusable)?;
    plan::check_source(&own, &state, &siblings, &theirs)?;
    if theirs.role() == Some(Role::Primary) {
        let run_id = theirs.run_id().to_owned();
        pod.state
            .change(move |it| {
                it.standby.iter_mut().for_each(|it| it.source_run.clone_from(&run_id))
            })
            .await?;
    }
    Ok(Some((ask(stream, asked, false).await.map_err(unusable)?, None)))
}

/// Sends the server's request on. The source is told no port, so its Sentinels can never reach this
/// server to promote it. Nobody is offered a second channel, which the relay does not carry.
async fn ask(mut stream: Stream, asked: &Asked, is_member: bool) -> Result<Stream, FaultKind> {
    call(&mut stream, cmd("REPLCONF").arg(&["capa", "eof", "capa", "psync2"]))
        .await?
        .extract_error()?;
    let passed: &[&[u8]] =
        if is_member { &[b"version", b"listening-port", b"ip-address"] } else { &[b"version"] };
    for option in
        asked.options.iter().filter(|it| it.get(1).is_some_and(|name| passed.contains(&&name[..])))
    {
        // A server may refuse an option that it does not know.
        call(&mut stream, Cmd::new().arg(option)).await?;
    }
    stream.write_all(&Cmd::new().arg(&asked.psync).get_packed_command()).await?;
    stream.flush().await?;
    // A refusal comes at once, and only the server's log would show it.
    let mut reply = tokio::io::BufReader::new(stream);
    let first =
        timeout(Duration::from_millis(500), tokio::io::AsyncBufReadExt::fill_buf(&mut reply)).await;
    match first {
        Ok(Ok([b'-', refusal @ ..])) => {
            Err(FaultKind::reply(String::from_utf8_lossy(refusal).trim()))
        }
        _ => Ok(Box::new(reply)),
    }
}

async fn info(stream: &mut Stream) -> Result<Info, FaultKind> {
    match call(stream, &cmd("INFO")).await?.extract_error()? {
        Value::BulkString(text) => Ok(Info::parse(String::from_utf8_lossy(&text))),
        _ => Err(FaultKind::Malformed("not a reply to INFO".into())),
    }
}

async fn call(stream: &mut Stream, command: &Cmd) -> Result<Value, FaultKind> {
    stream.write_all(&command.get_packed_command()).await?;
    stream.flush().await?;
    Ok(redis::parse_redis_value_async(&mut Default::default(), &mut stream.take(1 << 20)).await?)
}
