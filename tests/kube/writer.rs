//! The client that runs in a pod while scripts/kube-test changes things around it.
//!
//!     kube-writer write KIND HOST:PORT                    writes until it is killed
//!     kube-writer verify KIND HOST:PORT [SINCE [CRASH]]   looks up the acknowledged writes
//!
//! KIND is `single` or `cluster`, or `reconnecting` or `cluster-reconnecting` for a new connection
//! with each command. The times are Unix milliseconds. The writes just before a crash may be lost.
//! TIMEOUT is the seconds that it waits for a server.
//! It verifies certificates and names. /client holds ca.crt, tls.crt and tls.key for TLS, and
//! `passwords`, one a line, which are tried in turn as an application's would be in a rotation.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis::cluster::ClusterClient;
use redis::{
    Client, ClientTlsConfig, Cmd, ConnectionInfo, ConnectionLike, FromRedisValue,
    IntoConnectionInfo, RedisConnectionInfo, TlsCertificates, cmd,
};

const WRITE_EVERY: Duration = Duration::from_millis(20);
const CONNECT_EVERY: Duration = Duration::from_millis(100);
const SLOTS_USED: u64 = 4096;
/// A cluster client knows every node, so it goes back to the Service only after this many failures.
const CLUSTER_FAILURES: u32 = 5;
/// How far from the moment of a crash a write may be lost.
const CRASH_MILLIS: u128 = 2000;
const PATIENCE: Duration = Duration::from_secs(180);

struct Target {
    cluster: bool,
    reconnects: bool,
    address: String,
    /// Keeps its keys and its ledger apart from those of other writers.
    name: String,
    timeout: Duration,
    connection: Option<Box<dyn ConnectionLike>>,
    failures: u32,
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [verb, kind, address, times @ ..] = &arguments[..] else {
        bail!("usage: kube-writer write|verify KIND HOST:PORT [SINCE [CRASH]]");
    };
    let target = Target {
        cluster: kind.starts_with("cluster"),
        reconnects: kind.ends_with("reconnecting"),
        address: address.clone(),
        name: format!("{kind}-{address}"),
        timeout: Duration::from_secs(std::env::var("TIMEOUT").map_or(Ok(5), |it| it.parse())?),
        connection: None,
        failures: 0,
    };
    let time = |at: usize| times.get(at).map(|text| text.parse()).transpose();
    match verb.as_str() {
        "write" => write(target),
        "verify" => verify(target, time(0)?.unwrap_or(0), time(1)?),
        _ => bail!("{verb:?} is neither write nor verify"),
    }
}

fn write(mut target: Target) -> Result<()> {
    let mut ledger = File::create_new(target.ledger())?;
    let mut number = 0;
    // A failed write may or may not have happened, so its number is never used again. The next one
    // goes to the same slot, so that a pause lasts until that shard takes writes again.
    loop {
        match target.query::<()>(cmd("SET").arg(target.key(number)).arg(number)) {
            Ok(()) => {
                let line = format!("{number} {}\n", UNIX_EPOCH.elapsed()?.as_millis());
                ledger.write_all(line.as_bytes())?;
                number += 1;
                sleep(if target.reconnects { CONNECT_EVERY } else { WRITE_EVERY });
            }
            Err(error) => {
                println!("write {number} at {}: {error:#}", UNIX_EPOCH.elapsed()?.as_millis());
                number += SLOTS_USED;
                sleep(WRITE_EVERY * 10);
            }
        }
    }
}

fn verify(mut target: Target, since: u128, crash: Option<u128>) -> Result<()> {
    // A writer that is stuck would lose nothing, so it must first be seen to move.
    let before = read_ledger(&target)?.len();
    let mut ledger = patiently(|| {
        let ledger = read_ledger(&target)?;
        ensure!(ledger.len() > before, "the writer has been stuck after {before} writes");
        Ok(ledger)
    })?;
    ledger.drain(..ledger.partition_point(|(_, at)| *at < since).saturating_sub(1));
    target.reconnects = false;
    let mut lost = Vec::new();
    for batch in ledger.chunks(500) {
        let keys: Vec<String> = batch.iter().map(|(number, _)| target.key(*number)).collect();
        let values = patiently(|| target.read(&keys))?;
        let wrong = batch.iter().zip(values).filter(|((number, _), value)| *value != Some(*number));
        lost.extend(wrong.map(|(write, _)| *write));
    }
    let pause = ledger.windows(2).map(|it| it[1].1.saturating_sub(it[0].1)).max().unwrap_or(0);
    println!("{} acknowledged, {} lost, longest pause {pause} ms", ledger.len(), lost.len());
    lost.retain(|(_, at)| crash.is_none_or(|crash| crash.abs_diff(*at) > CRASH_MILLIS));
    ensure!(lost.is_empty(), "lost, among others, {:?}", &lost[..lost.len().min(20)]);
    Ok(())
}

fn read_ledger(target: &Target) -> Result<Vec<(u64, u128)>> {
    let text = fs::read_to_string(target.ledger())?;
    let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    whole_lines
        .map(|line| {
            let (number, at) = line.split_once(' ').context("a ledger line has two fields")?;
            Ok((number.parse()?, at.parse()?))
        })
        .collect()
}

fn patiently<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(200)),
            outcome => return outcome,
        }
    }
}

impl Target {
    /// One line for each acknowledged write: its number and its time.
    fn ledger(&self) -> String {
        format!("/ledger/{}", self.name)
    }

    fn key(&self, number: u64) -> String {
        format!("{}:{{{}}}:{number}", self.name, number % SLOTS_USED)
    }

    fn read(&mut self, keys: &[String]) -> Result<Vec<Option<u64>>> {
        if !self.cluster {
            return self.query(cmd("MGET").arg(keys));
        }
        keys.iter().map(|key| self.query(cmd("GET").arg(key))).collect()
    }

    /// Stays on one connection until it fails, as an application does.
    fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let reply = command.query(connection.as_mut());
        self.failures = if reply.is_ok() { 0 } else { self.failures + 1 };
        let is_kept = reply.is_ok() || (self.cluster && self.failures < CLUSTER_FAILURES);
        self.connection = Some(connection).filter(|_| is_kept && !self.reconnects);
        Ok(reply?)
    }

    fn connect(&self) -> Result<Box<dyn ConnectionLike>> {
        let mut outcome = Err(anyhow!("/client/passwords is empty"));
        for password in fs::read_to_string("/client/passwords")?.lines() {
            outcome = outcome.or_else(|_| self.connect_with(password));
        }
        outcome
    }

    fn connect_with(&self, password: &str) -> Result<Box<dyn ConnectionLike>> {
        let certificates = certificates()?;
        let scheme = if certificates.is_some() { "rediss" } else { "redis" };
        let info: ConnectionInfo = format!("{scheme}://{}", self.address)
            .into_connection_info()?
            .set_redis_settings(RedisConnectionInfo::default().set_password(password));
        if self.cluster {
            let mut builder = ClusterClient::builder([info])
                .connection_timeout(self.timeout)
                .response_timeout(self.timeout)
                .retries(1);
            if let Some(certificates) = certificates {
                builder = builder.certs(certificates);
            }
            return Ok(Box::new(builder.build()?.get_connection()?));
        }
        let client = match certificates {
            Some(certificates) => Client::build_with_tls(info, certificates)?,
            None => Client::open(info)?,
        };
        let connection = client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        Ok(Box::new(connection))
    }
}

fn certificates() -> Result<Option<TlsCertificates>> {
    if !fs::exists("/client/ca.crt")? {
        return Ok(None);
    }
    let client_tls = ClientTlsConfig {
        client_cert: fs::read("/client/tls.crt")?,
        client_key: fs::read("/client/tls.key")?,
    };
    let root_cert = fs::read("/client/ca.crt")?;
    Ok(Some(TlsCertificates { client_tls: Some(client_tls), root_cert: Some(root_cert) }))
}
