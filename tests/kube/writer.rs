//! The client that runs in a pod while scripts/kube-test changes things around it.
//!
//!     kube-writer write KIND HOST:PORT    writes until it is killed
//!     kube-writer verify KIND HOST:PORT   looks up every acknowledged write
//!
//! KIND is `single`, `cluster`, or `reconnecting` for a new connection with each command.
//! It verifies certificates and names. /client holds ca.crt, tls.crt and tls.key for TLS, and
//! `passwords`, one a line, which are tried in turn as an application's would be in a rotation.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis::cluster::ClusterClient;
use redis::{
    Client, ClientTlsConfig, Cmd, ConnectionInfo, ConnectionLike, FromRedisValue,
    IntoConnectionInfo, RedisConnectionInfo, TlsCertificates, cmd,
};

/// One line for each acknowledged write: its number and the milliseconds since the one before.
const LEDGER: &str = "/ledger/acknowledged";
const WRITE_EVERY: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(180);

struct Target {
    cluster: bool,
    reconnects: bool,
    address: String,
    connection: Option<Box<dyn ConnectionLike>>,
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [verb, kind, address] = &arguments[..] else {
        bail!("usage: kube-writer write|verify single|reconnecting|cluster HOST:PORT");
    };
    let (cluster, reconnects) = (kind == "cluster", kind == "reconnecting");
    let target = Target { cluster, reconnects, address: address.clone(), connection: None };
    match verb.as_str() {
        "write" => write(target),
        "verify" => verify(target),
        _ => bail!("{verb:?} is neither write nor verify"),
    }
}

fn write(mut target: Target) -> Result<()> {
    let mut ledger = File::create_new(LEDGER)?;
    let mut last_acknowledged = None;
    // A failed write may or may not have happened, so its number is never used again.
    for number in 0_u64.. {
        match target.query::<()>(cmd("SET").arg(key(number)).arg(number)) {
            Ok(()) => {
                let gap = last_acknowledged.replace(Instant::now()).map(|at| at.elapsed());
                let line = format!("{number} {}\n", gap.unwrap_or_default().as_millis());
                ledger.write_all(line.as_bytes())?;
                sleep(WRITE_EVERY);
            }
            Err(error) => {
                println!("write {number}: {error:#}");
                sleep(WRITE_EVERY * 10);
            }
        }
    }
    Ok(())
}

fn verify(mut target: Target) -> Result<()> {
    // A writer that is stuck would lose nothing, so it must first be seen to move.
    let before = read_ledger()?.len();
    let ledger = patiently(|| {
        let ledger = read_ledger()?;
        ensure!(ledger.len() > before, "the writer has been stuck after {before} writes");
        Ok(ledger)
    })?;
    let mut lost: Vec<u64> = Vec::new();
    for batch in ledger.chunks(500) {
        let keys: Vec<String> = batch.iter().map(|(number, _)| key(*number)).collect();
        let values = patiently(|| target.read(&keys))?;
        let wrong = batch.iter().zip(values).filter(|((number, _), value)| *value != Some(*number));
        lost.extend(wrong.map(|((number, _), _)| number));
    }
    let pause = ledger.iter().map(|(_, gap)| gap).max().unwrap_or(&0);
    println!("{} acknowledged, {} lost, longest pause {pause} ms", ledger.len(), lost.len());
    ensure!(lost.is_empty(), "lost, among others, {:?}", &lost[..lost.len().min(20)]);
    Ok(())
}

fn key(number: u64) -> String {
    format!("write:{number}")
}

fn read_ledger() -> Result<Vec<(u64, u64)>> {
    let text = fs::read_to_string(LEDGER)?;
    let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    whole_lines
        .map(|line| {
            let (number, gap) = line.split_once(' ').context("a ledger line has two fields")?;
            Ok((number.parse()?, gap.parse()?))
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
    fn read(&mut self, keys: &[String]) -> Result<Vec<Option<u64>>> {
        if !self.cluster {
            return self.query(cmd("MGET").arg(keys));
        }
        keys.iter().map(|key| self.query(cmd("GET").arg(key))).collect()
    }

    /// Stays on one connection until it fails, as an application does.
    fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let reply = command.query(connection.as_mut())?;
        self.connection = Some(connection).filter(|_| !self.reconnects);
        Ok(reply)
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
                .connection_timeout(TIMEOUT)
                .response_timeout(TIMEOUT)
                .retries(3);
            if let Some(certificates) = certificates {
                builder = builder.certs(certificates);
            }
            return Ok(Box::new(builder.build()?.get_connection()?));
        }
        let client = match certificates {
            Some(certificates) => Client::build_with_tls(info, certificates)?,
            None => Client::open(info)?,
        };
        let connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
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
