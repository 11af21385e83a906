//! One connection to a server. It works with the `redis` crate's commands and pipelines too.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Index;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use redis::{Cmd, ConnectionLike, FromRedisValue, Parser, RedisResult, Value};

use crate::access::{Access, Stream};

pub struct Connection {
    stream: Box<dyn Stream>,
    parser: Parser,
    is_open: bool,
}

/// The `name:value` lines of `INFO` or `CLUSTER INFO`. Indexing by an absent name gives "".
#[derive(Clone, Debug, Default)]
pub struct Fields(pub BTreeMap<String, String>);

impl Connection {
    pub fn unix(path: &Path, access: &Access) -> Result<Self> {
        let socket = UnixStream::connect(path).with_context(|| format!("connect to {path:?}"))?;
        socket.set_read_timeout(Some(access.timeout))?;
        Self::log_in(Box::new(socket), access)
    }

    pub(crate) fn log_in(stream: Box<dyn Stream>, access: &Access) -> Result<Self> {
        let mut connection = Self { stream, parser: Parser::new(), is_open: true };
        if let Some(password) = &access.password {
            redis::cmd("AUTH").arg(&access.user).arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// An error reply is an error that starts with its code, such as `NOAUTH`.
    pub fn query<T: FromRedisValue>(&mut self, words: &[&str]) -> Result<T> {
        match self.req_command(Cmd::new().arg(words))? {
            Value::ServerError(error) => {
                anyhow::bail!("{} {}", error.code(), error.details().unwrap_or_default())
            }
            value => Ok(T::from_redis_value(value)?),
        }
    }

    /// For a command that must succeed.
    #[track_caller]
    pub fn run(&mut self, words: &[&str]) -> Value {
        match self.query(words) {
            Ok(value) => value,
            Err(error) => panic!("{words:?}: {error:#}"),
        }
    }

    /// Sends without reading the reply, for a command that blocks.
    pub fn send(&mut self, words: &[&str]) {
        self.stream.write_all(&Cmd::new().arg(words).get_packed_command()).unwrap();
    }

    /// All that the server still sends before it closes the connection.
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        // TLS reports a connection that is simply closed as an error.
        let _closed = self.stream.read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn info(&mut self) -> Result<Fields> {
        self.fields(&["INFO"])
    }

    pub fn fields(&mut self, words: &[&str]) -> Result<Fields> {
        let text: String = self.query(words)?;
        let pairs = text.lines().filter_map(|line| line.split_once(':'));
        Ok(Fields(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()))
    }

    /// How many slots this cluster node believes that it owns.
    pub fn slot_count(&mut self) -> Result<u32> {
        let nodes: String = self.query(&["CLUSTER", "NODES"])?;
        let myself = nodes.lines().find(|line| line.contains("myself")).context("no `myself`")?;
        let size = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(last.parse::<u32>().ok()? - first.parse::<u32>().ok()? + 1)
        };
        Ok(myself.split(' ').skip(8).filter_map(size).sum())
    }

    pub fn config(&mut self, name: &str) -> Result<String> {
        let mut reply: Vec<String> = self.query(&["CONFIG", "GET", name])?;
        reply.pop().with_context(|| format!("the server has no `{name}`"))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command(&mut self, command: &[u8]) -> RedisResult<Value> {
        Ok(self.req_packed_commands(command, 0, 1)?.remove(0))
    }

    fn req_packed_commands(
        &mut self,
        commands: &[u8],
        offset: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        if !self.is_open {
            // A late reply would be taken for the answer to this command.
            return Err(io::Error::from(io::ErrorKind::NotConnected).into());
        }
        self.is_open = false;
        self.stream.write_all(commands)?;
        let replies =
            (0..offset + count).map(|_| self.parser.parse_value(Patient(&mut self.stream)));
        let mut replies = replies.collect::<RedisResult<Vec<_>>>()?;
        self.is_open = true;
        Ok(replies.split_off(offset))
    }

    fn get_db(&self) -> i64 {
        0
    }

    fn check_connection(&mut self) -> bool {
        self.query::<()>(&["PING"]).is_ok()
    }

    fn is_open(&self) -> bool {
        self.is_open
    }
}

/// The exit of another test's child can interrupt a read, and the parser does not try again.
struct Patient<R>(R);

impl<R: Read> Read for Patient<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_interrupted = |error: &io::Error| error.kind() == io::ErrorKind::Interrupted;
        let tries = std::iter::repeat_with(|| self.0.read(buffer));
        let result = tries.take(1000).find(|result| !result.as_ref().is_err_and(is_interrupted));
        result.unwrap_or_else(|| Err(io::ErrorKind::Interrupted.into()))
    }
}

impl Fields {
    pub fn number(&self, name: &str) -> Result<u64> {
        self[name].parse().with_context(|| format!("{name} is {:?}", &self[name]))
    }

    /// For polling: an error that shows the value, unless it is `wanted`.
    pub fn expect(&self, name: &str, wanted: &str) -> Result<&Self> {
        anyhow::ensure!(&self[name] == wanted, "{name} is {:?}, not {wanted:?}", &self[name]);
        Ok(self)
    }
}

impl Index<&str> for Fields {
    type Output = str;

    fn index(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}
