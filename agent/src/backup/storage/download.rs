//! Downloads, decrypts and decompresses an object as a stream.

use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use hyper::body::Bytes;
use object_store::ObjectStoreExt;
use ring::digest::{Context, SHA256};

use super::{Store, damaged};
use crate::backup::plan::layout::{COMPRESSED, ENCRYPTED};
use crate::backup::plan::shares::StoredFile;
use crate::model::backup::{StoreUrl, keys};
use crate::model::password::hex;
use crate::model::{Cause, Problem};
use crate::secrets::sources::read_file;

struct Download<'a> {
    store: &'a Store,
    url: &'a StoreUrl,
    chunks: BoxStream<'static, object_store::Result<Bytes>>,
    chunk: Bytes,
    digest: Context,
    /// Tells a store that fails from an object that is damaged.
    failure: Option<Problem>,
}

impl Store {
    /// Gives the content to `consume`. A `Problem` of that is passed on, and any other error means
    /// that the object is damaged. With a digest, `consume` must read to the end.
    pub fn download<T>(
        &self,
        file: &StoredFile,
        identity_file: Option<&Path>,
        consume: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T, Problem> {
        let url = &file.url;
        let identities = url.name().ends_with(ENCRYPTED).then(|| identities(url, identity_file));
        let identities = identities.transpose()?;
        self.read(file, |stored| consume(&mut decode(url, stored, identities.as_deref())?))
    }

    /// Checks the digest alone, which needs no key.
    pub fn check_digest(&self, file: &StoredFile) -> Result<(), Problem> {
        self.read(file, |stored| Ok(io::copy(stored, &mut io::sink()).map(drop)?))
    }

    fn read<T>(
        &self,
        file: &StoredFile,
        consume: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T, Problem> {
        let url = &file.url;
        let chunks = self.run("read", url, async |key| match self.objects.get(&key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(|object| Some(object.into_stream())),
        })?;
        let chunks = chunks
            .ok_or_else(|| damaged(&url.parent(), format_args!("it lacks {}", url.name())))?;
        let digest = Context::new(&SHA256);
        let mut download =
            Download { store: self, url, chunks, chunk: Bytes::new(), digest, failure: None };
        let consumed = consume(&mut download).map_err(|error| {
            let problem = download.failure.take().or_else(|| error.downcast_ref().cloned());
            problem.unwrap_or_else(|| damaged(url, error))
        })?;
        match &file.sha256 {
            Some(wanted)
                if !wanted.eq_ignore_ascii_case(&hex(download.digest.finish().as_ref())) =>
            {
                Err(damaged(url, "its SHA-256 is not the one in the manifest"))
            }
            _ => Ok(consumed),
        }
    }
}

fn decode<'a>(
    url: &StoreUrl,
    stored: &'a mut dyn Read,
    identities: Option<&[Box<dyn age::Identity>]>,
) -> Result<Box<dyn Read + 'a>> {
    let mut reader: Box<dyn Read> = Box::new(stored);
    if let Some(identities) = identities {
        let decrypt = age::Decryptor::new(reader)
            .and_then(|it| it.decrypt(identities.iter().map(AsRef::as_ref)));
        reader = Box::new(decrypt.map_err(|error| match error {
            age::DecryptError::NoMatchingKeys => {
                encrypted(url, "no key in `backup_identity_file` fits")
            }
            _ => damaged(url, "its age header is invalid"),
        })?);
    }
    if url.name().trim_end_matches(ENCRYPTED).ends_with(COMPRESSED) {
        reader = Box::new(zstd::Decoder::new(reader)?);
    }
    Ok(reader)
}

fn identities(url: &StoreUrl, path: Option<&Path>) -> Result<Vec<Box<dyn age::Identity>>, Problem> {
    let path = path.ok_or_else(|| encrypted(url, "`backup_identity_file` is not set"))?;
    Ok(keys::identities(&read_file("`backup_identity_file`", path)?))
}

fn encrypted(url: &StoreUrl, why: &str) -> Problem {
    let cure = "point it at a file with the AGE-SECRET-KEY line of one of the backup's recipients";
    Problem::new(Cause::BackupEncrypted, format!("{url} is encrypted, and {why}"), cure)
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let next = self.store.run("read", self.url, async |_| self.chunks.try_next().await);
            match next.map_err(|problem| io::Error::other(self.failure.insert(problem).clone()))? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(0),
            }
            self.digest.update(&self.chunk);
        }
        let taken = self.chunk.split_to(self.chunk.len().min(buffer.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}
