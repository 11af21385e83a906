//! Compresses, encrypts and uploads a stream of any length in a fixed amount of memory.

use std::io::{self, BufReader, Read, Write};
use std::mem;

use anyhow::{Result, anyhow};
use object_store::{MultipartUpload, ObjectStoreExt};
use ring::digest::{Context, SHA256};
use tokio::task::JoinHandle;

use super::Store;
use crate::model::Problem;
use crate::model::backup::{Object, StoreUrl, keys};
use crate::model::password::hex;

/// Level 3 saves a seventh more, and takes twice the CPU.
const LEVEL: i32 = 1;
/// S3 takes no smaller part, and no more than 10,000 of them.
const SMALLEST_PART: u64 = 5 << 20;
const MOST_PARTS: u64 = 9_500;
/// Up to this size, one part is filled while the one before it is sent.
const LARGEST_OVERLAPPED_PART: usize = 10 << 20;

struct Parts<'a> {
    store: &'a Store,
    url: &'a StoreUrl,
    size: usize,
    filling: Vec<u8>,
    /// Begun with the first full part. A shorter object takes one request.
    upload: Option<Box<dyn MultipartUpload>>,
    sending: Option<JoinHandle<object_store::Result<()>>>,
    digest: Context,
    bytes: u64,
    /// The compressor passes on only the text of an error.
    failure: Option<Problem>,
}

impl Store {
    /// The object appears only if `input` ends without an error. `bound` is at least its length.
    pub fn upload(
        &self,
        url: &StoreUrl,
        input: &mut dyn Read,
        bound: u64,
        recipients: &[String],
    ) -> Result<Object> {
        let mut parts = Parts {
            store: self,
            url,
            size: SMALLEST_PART.max(bound / MOST_PARTS) as usize,
            filling: Vec::new(),
            upload: None,
            sending: None,
            digest: Context::new(&SHA256),
            bytes: 0,
            failure: None,
        };
        let stored = encode(input, &mut parts, recipients).and_then(|()| Ok(parts.finish()?));
        if let (Err(_), Some(upload)) = (&stored, &mut parts.upload) {
            parts.sending.iter().for_each(JoinHandle::abort);
            // The first failure is the one to report, and a dead store fails here too.
            self.run("abort", url, async |_| upload.abort().await).ok();
        }
        stored.map_err(|error| parts.failure.map_or(error, Into::into))
    }
}

fn encode(input: &mut dyn Read, output: &mut Parts, recipients: &[String]) -> Result<()> {
    if recipients.is_empty() {
        return Ok(compress(input, output)?);
    }
    let keys = keys::recipients(recipients).map_err(|why| anyhow!("`backup_recipients`: {why}"))?;
    let encryptor = age::Encryptor::with_recipients(keys.iter().map(AsRef::as_ref));
    let mut encrypted =
        encryptor.map_err(|_| anyhow!("age refuses `backup_recipients`"))?.wrap_output(output)?;
    compress(input, &mut encrypted)?;
    Ok(encrypted.finish().map(drop)?)
}

fn compress(input: &mut dyn Read, output: &mut dyn Write) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(output, LEVEL)?;
    io::copy(&mut BufReader::with_capacity(128 << 10, input), &mut encoder)?;
    encoder.finish().map(drop)
}

impl Parts<'_> {
    fn send_part(&mut self) -> Result<(), Problem> {
        self.await_part()?;
        let Self { store, url, .. } = *self;
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(
                store.run("write", url, async |key| store.objects.put_multipart(&key).await)?,
            ),
        };
        self.sending =
            Some(store.runtime.spawn(upload.put_part(mem::take(&mut self.filling).into())));
        if self.size > LARGEST_OVERLAPPED_PART { self.await_part() } else { Ok(()) }
    }

    fn await_part(&mut self) -> Result<(), Problem> {
        let Some(sending) = self.sending.take() else { return Ok(()) };
        self.store.run("write", self.url, async |_| sending.await?)
    }

    fn finish(&mut self) -> Result<Object, Problem> {
        let Self { store, url, .. } = *self;
        if self.upload.is_some() && !self.filling.is_empty() {
            self.send_part()?;
        }
        self.await_part()?;
        store.run("write", url, async |key| match &mut self.upload {
            Some(upload) => upload.complete().await,
            None => store.objects.put(&key, mem::take(&mut self.filling).into()).await,
        })?;
        let sha256 = hex(self.digest.clone().finish().as_ref());
        Ok(Object { name: url.name().to_owned(), bytes: self.bytes, sha256 })
    }
}

impl Write for Parts<'_> {
    /// Every part but the last has the same size, as R2 demands.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(self.size - self.filling.len())];
        self.filling.reserve_exact(self.size - self.filling.len());
        self.filling.extend(taken);
        self.digest.update(taken);
        self.bytes += taken.len() as u64;
        if self.filling.len() == self.size {
            self.send_part()
                .map_err(|problem| io::Error::other(self.failure.insert(problem).clone()))?;
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
