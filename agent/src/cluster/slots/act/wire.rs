//! A connection whose replies are read piece by piece. A key's name or value can take 512 MB, so
//! it is passed from one connection to another and never held whole.

use std::io;
use std::time::Duration;

use redis::{Arg, Cmd};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};

use crate::client::stream::{Stream, within};
use crate::model::{Fault, FaultKind};

/// For each read and each write. One big key can keep a server busy for long.
const DEADLINE: Duration = Duration::from_secs(240);
const LONGEST_LINE: u64 = 16 << 10;
const PIECE: u64 = 64 << 10;

/// After a fault other than an error reply, replies no longer match commands, so drop it.
pub struct Wire {
    stream: BufStream<Stream>,
    target: String,
    database: u32,
}

impl Wire {
    pub fn new(stream: Stream, target: String) -> Self {
        Self { stream: BufStream::new(stream), target, database: 0 }
    }

    /// Nothing is sure to be sent before `flush`, or the next read.
    pub async fn send(&mut self, command: &Cmd) -> Result<(), Fault> {
        self.begin(command, 0).await
    }

    /// Sends the start of a command that has `more` further words.
    pub async fn begin(&mut self, start: &Cmd, more: usize) -> Result<(), Fault> {
        self.write(format!("*{}\r\n", start.args_iter().len() + more).as_bytes()).await?;
        for arg in start.args_iter() {
            if let Arg::Simple(word) = arg {
                self.word(word).await?;
            }
        }
        Ok(())
    }

    pub async fn word(&mut self, word: &[u8]) -> Result<(), Fault> {
        self.write(&[format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat()).await
    }

    pub async fn flush(&mut self) -> Result<(), Fault> {
        bounded(&self.target, self.stream.flush()).await
    }

    /// No reply may be outstanding.
    pub async fn select(&mut self, database: u32) -> Result<(), Fault> {
        if std::mem::replace(&mut self.database, database) != database {
            self.send(redis::cmd("SELECT").arg(database)).await?;
            self.line().await?;
        }
        Ok(())
    }

    /// The first line of the next reply. An error reply is a fault.
    pub async fn line(&mut self) -> Result<String, Fault> {
        let mut line = Vec::new();
        let read = async {
            self.stream.flush().await?;
            (&mut self.stream).take(LONGEST_LINE).read_until(b'\n', &mut line).await
        };
        bounded(&self.target, read).await?;
        let line = String::from_utf8_lossy(&line);
        match line.strip_suffix("\r\n") {
            None => Err(Fault::new(&self.target, FaultKind::Dropped("connection closed".into()))),
            Some(line) => match line.strip_prefix('-') {
                Some(error) => Err(Fault::new(&self.target, FaultKind::reply(error))),
                None => Ok(line.to_owned()),
            },
        }
    }

    /// An integer, or the length of the string or array that follows. `None` if it is negative,
    /// as for a key that is gone.
    pub async fn number(&mut self) -> Result<Option<u64>, Fault> {
        let line = self.line().await?;
        let number = line.strip_prefix([':', '$', '*']).and_then(|it| it.parse::<i64>().ok());
        let malformed = || Fault::new(&self.target, FaultKind::Malformed("not a number".into()));
        number.map(|number| number.try_into().ok()).ok_or_else(malformed)
    }

    /// The string whose length has just been read.
    pub async fn hold(&mut self, length: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = self.read(length + 2).await?;
        bytes.truncate(length as usize);
        Ok(bytes)
    }

    /// Sends the string whose length has just been read to each of `others`, as their next word.
    pub async fn pass_on(&mut self, length: u64, others: &mut [&mut Self]) -> Result<(), Fault> {
        let (mut piece, mut left) = (format!("${length}\r\n").into_bytes(), length + 2);
        while !piece.is_empty() {
            for other in &mut *others {
                other.write(&piece).await?;
            }
            piece = self.read(left.min(PIECE)).await?;
            left -= piece.len() as u64;
        }
        Ok(())
    }

    /// Reads a reply that is a text of many lines, and gives what `pick` finds in them.
    pub async fn pick_lines<T>(
        &mut self,
        pick: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>, Fault> {
        let length = self.number().await?.unwrap_or(0);
        let mut lines = (&mut self.stream).take(length + 2).split(b'\n');
        let mut found = Vec::new();
        while let Some(line) = bounded(&self.target, lines.next_segment()).await? {
            found.extend(pick(&String::from_utf8_lossy(&line)));
        }
        Ok(found)
    }

    async fn read(&mut self, length: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; length as usize];
        bounded(&self.target, self.stream.read_exact(&mut bytes)).await?;
        Ok(bytes)
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        bounded(&self.target, self.stream.write_all(bytes)).await
    }
}

async fn bounded<T>(target: &str, work: impl Future<Output = io::Result<T>>) -> Result<T, Fault> {
    within(DEADLINE, async { Ok(work.await?) }).await.map_err(|kind| Fault::new(target, kind))
}
