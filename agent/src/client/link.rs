//! A logged-in connection to a server.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, RedisResult, Value,
};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::stream::{Stream, within};
use crate::conf::credentials::Login;
use crate::model::{Fault, FaultKind, Info};

const REPLY_DEADLINE: Duration = Duration::from_secs(3);

/// Clones share the connection. After a timeout it is closed for all of them: the outcome of the
/// command is unknown, and later ones would queue behind it.
#[derive(Clone)]
pub struct Link {
    connection: MultiplexedConnection,
    shared: Arc<Shared>,
    deadline: Duration,
    user: Arc<str>,
}

struct Shared {
    target: String,
    driver: AbortHandle,
    closed: std::sync::atomic::AtomicBool,
    /// The deadline of the first command since the latest reply.
    reply_due: Mutex<Option<Instant>>,
}

impl Shared {
    fn reply_due(&self) -> MutexGuard<'_, Option<Instant>> {
        self.reply_due.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Link {
    /// `stream` is logged in already, as `user`.
    pub async fn over(stream: Stream, target: String, user: &str) -> Result<Self, FaultKind> {
        // Old servers and tight ACLs would count CLIENT SETINFO as an error.
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&info, stream, config).await?;
        let driver = tokio::spawn(driver).abort_handle();
        let shared =
            Arc::new(Shared { target, driver, closed: false.into(), reply_due: Mutex::default() });
        Ok(Self { connection, shared, deadline: REPLY_DEADLINE, user: user.into() })
    }

    /// Who it is logged in as.
    pub fn user(&self) -> &str {
        &self.user
    }

    pub(super) fn known_as(self, user: &str) -> Self {
        Self { user: user.into(), ..self }
    }

    /// Sends AUTH again. If that is refused, the connection stays logged in as it was.
    pub async fn accepts(&self, login: &Login) -> Result<bool, Fault> {
        match self.run(redis::cmd("AUTH").arg(&login.user).arg(login.password.expose())).await {
            Err(fault) if fault.says("WRONGPASS") => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// The same connection, with another deadline for each reply.
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// An overdue reply makes this false, even if its caller gave up before the timeout. After a
    /// network partition, TCP could take up to two minutes to recover the connection.
    pub fn is_open(&self) -> bool {
        !self.shared.closed.load(std::sync::atomic::Ordering::Relaxed)
            && !self.shared.driver.is_finished()
            && self.shared.reply_due().is_none_or(|due| Instant::now() < due)
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Fault> {
        self.convert(self.reply_to(command).await?)
    }

    /// Returns an error reply from the server as a `Value`, not as a `Fault`.
    pub(super) async fn reply_to(&self, command: &Cmd) -> Result<Value, Fault> {
        self.await_reply(self.connection.clone().send_packed_command(command)).await
    }

    /// Sends a command whose reply matters only if it is an error.
    pub async fn run(&self, command: &Cmd) -> Result<(), Fault> {
        self.call::<Value>(command).await.map(drop)
    }

    /// Sends all commands at once, with no MULTI, and gives the result of each.
    pub async fn pipeline<T: FromRedisValue>(
        &self,
        commands: &Pipeline,
    ) -> Result<Vec<Result<T, Fault>>, Fault> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let mut connection = self.connection.clone();
        let values =
            self.await_reply(connection.req_packed_commands(commands, 0, commands.len())).await?;
        Ok(values.into_iter().map(|value| self.convert(value)).collect())
    }

    /// `section` is one of INFO's, `default` or `all`.
    pub async fn info(&self, section: &str) -> Result<Info, Fault> {
        self.text(redis::cmd("INFO").arg(section)).await.map(Info::parse)
    }

    /// A reply that is text, but may hold any bytes, such as a file name.
    pub async fn text(&self, command: &Cmd) -> Result<String, Fault> {
        let bytes: Vec<u8> = self.call(command).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The server ends the pause by itself after `length`.
    pub async fn pause_writes(&self, length: Duration) -> Result<(), Fault> {
        let length = length.as_millis() as u64;
        self.run(redis::cmd("CLIENT").arg("PAUSE").arg(length).arg("WRITE")).await
    }

    /// Disconnects every other client, but no replica.
    pub async fn drop_clients(&self) -> Result<(), Fault> {
        for kind in ["normal", "pubsub"] {
            self.run(redis::cmd("CLIENT").arg("KILL").arg("TYPE").arg(kind)).await?;
        }
        Ok(())
    }

    pub async fn kill_clients(&self, ids: &[u64]) -> Result<(), Fault> {
        for ids in ids.chunks(1024) {
            let mut kills = redis::pipe();
            ids.iter().for_each(|id| _ = kills.cmd("CLIENT").arg("KILL").arg("ID").arg(id));
            self.pipeline::<u64>(&kills).await?.into_iter().try_for_each(|it| it.map(drop))?;
        }
        Ok(())
    }

    /// `None` if this server has no such parameter.
    pub async fn config_get(&self, name: &str) -> Result<Option<String>, Fault> {
        let pair: Vec<Vec<u8>> = self.call(redis::cmd("CONFIG").arg("GET").arg(name)).await?;
        Ok(pair.get(1).map(|value| String::from_utf8_lossy(value).into()))
    }

    pub async fn config_set(&self, name: &str, value: impl AsRef<[u8]>) -> Result<(), Fault> {
        self.run(redis::cmd("CONFIG").arg("SET").arg(name).arg(value.as_ref())).await
    }

    async fn await_reply<T>(
        &self,
        reply: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Fault> {
        self.shared.reply_due().get_or_insert_with(|| Instant::now() + self.deadline);
        let result = within(self.deadline, async { Ok(reply.await?) }).await;
        *self.shared.reply_due() = None;
        result.map_err(|kind| {
            if !matches!(kind, FaultKind::Reply { .. }) {
                self.shared.closed.store(true, std::sync::atomic::Ordering::Relaxed);
                self.shared.driver.abort();
            }
            self.fault(kind)
        })
    }

    fn convert<T: FromRedisValue>(&self, value: Value) -> Result<T, Fault> {
        let value = value.extract_error().map_err(|error| self.fault(error.into()))?;
        // The crate's message would print the value, which may hold a secret.
        let expected = || FaultKind::Malformed(format!("expected {}", std::any::type_name::<T>()));
        T::from_redis_value(value).map_err(|_| self.fault(expected()))
    }

    fn fault(&self, kind: FaultKind) -> Fault {
        Fault::new(&self.shared.target, kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_that_its_caller_gave_up_still_ends_a_silent_connection() {
        let (ours, _silent) = tokio::io::duplex(1024);
        let link = Link::over(Box::new(ours), "it".into(), "default").await.unwrap();
        let deadline = Duration::from_millis(20);
        let (hasty, ping) = (link.with_deadline(deadline), redis::cmd("PING"));
        assert!(
            link.is_open() && futures_util::FutureExt::now_or_never(hasty.run(&ping)).is_none()
        );
        tokio::time::sleep(deadline).await;
        assert!(!link.is_open());
    }
}
