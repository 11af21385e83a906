//! Reads and writes object stores. Only short-lived processes run this, so the sidecar stays small.

mod credentials;
mod download;
mod http;
mod upload;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Handle;

use self::credentials::Variables;
use super::plan::layout::MANIFEST;
use super::plan::redact::redact;
use crate::model::backup::{BackupSettings, Cloud, FORMAT, Manifest, StoreUrl};
use crate::model::text::without_bom;
use crate::model::{Cause, Problem};

const RETRIES: usize = 3;
const RETRY_WITHIN: Duration = Duration::from_secs(90);
/// For one call to a `file://` volume, which may sync a whole snapshot. HTTP has its own timeouts.
const VOLUME_DEADLINE: Duration = Duration::from_secs(600);
/// Enough for ten thousand shards.
const MAX_MANIFEST_BYTES: u64 = 8 << 20;

/// One bucket. Its methods block, so they must run off the runtime's thread.
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    runtime: Handle,
    secrets: Vec<String>,
}

impl Store {
    /// Reads the credentials afresh, so that rotated ones apply to the next backup.
    pub fn open(
        url: &StoreUrl,
        credentials_dir: Option<&Path>,
        settings: &BackupSettings,
    ) -> Result<Self> {
        let variables = Variables::read(credentials_dir)?;
        let connector =
            http::Connector::new(variables.authorities()?, settings.instance_credentials);
        let retry =
            RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_WITHIN, ..Default::default() };
        macro_rules! build {
            ($builder:expr, $prefix:literal) => {{
                let builder = variables
                    .of($prefix)
                    .fold($builder, |it, (key, value)| it.with_config(key, value));
                builder
                    .with_http_connector(connector)
                    .with_retry(retry)
                    .build()
                    .map(|it| Arc::new(it) as _)
            }};
        }
        let objects = match url.cloud {
            // Some S3 stores lack the call that deletes several objects.
            Cloud::S3 => build!(
                AmazonS3Builder::new().with_bucket_name(&url.bucket).with_disable_bulk_delete(true),
                "aws_"
            ),
            Cloud::Google => {
                build!(GoogleCloudStorageBuilder::new().with_bucket_name(&url.bucket), "google_")
            }
            Cloud::Azure => {
                build!(MicrosoftAzureBuilder::new().with_container_name(&url.bucket), "azure_")
            }
            Cloud::File => {
                Ok(Arc::new(LocalFileSystem::new().with_fsync(true).with_automatic_cleanup(true))
                    as _)
            }
        };
        let secrets = variables.secrets();
        let objects = objects.map_err(|error| failure("use", url, &error, &secrets))?;
        Ok(Self { objects, runtime: Handle::current(), secrets })
    }

    /// `None` if there is no such object.
    pub fn size(&self, url: &StoreUrl) -> Result<Option<u64>, Problem> {
        self.run("read", url, async |key| match self.objects.head(&key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(|object| Some(object.size)),
        })
    }

    /// Every object under `url`, at any depth.
    pub fn list(&self, url: &StoreUrl) -> Result<Vec<StoreUrl>, Problem> {
        self.run("list", url, async |key| {
            self.objects
                .list(Some(&key))
                .map_ok(|it| url.at(it.location.as_ref()))
                .try_collect()
                .await
        })
    }

    pub fn delete(&self, url: &StoreUrl) -> Result<(), Problem> {
        self.run("delete", url, async |key| match self.objects.delete(&key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted,
        })
    }

    pub fn write_manifest(&self, backup: &StoreUrl, manifest: &Manifest) -> Result<()> {
        let json = serde_json::to_vec_pretty(manifest)?;
        self.run("write", &backup.join(MANIFEST), async |key| {
            self.objects.put(&key, json.into()).await
        })?;
        Ok(())
    }

    pub fn manifest(&self, backup: &StoreUrl) -> Result<Manifest, Problem> {
        let url = backup.join(MANIFEST);
        let bytes = self.run("read", &url, async |key| match self.objects.get(&key).await? {
            found if found.meta.size > MAX_MANIFEST_BYTES => Ok(Default::default()),
            found => found.bytes().await,
        })?;
        let json: serde_json::Value =
            serde_json::from_slice(without_bom(&bytes)).map_err(|error| damaged(&url, error))?;
        if let Some(format) = json["format"].as_u64().filter(|format| *format > FORMAT.into()) {
            let detail = format!("{url} has format {format}, and this agent reads up to {FORMAT}");
            return Err(Problem::new(
                Cause::BackupTooNew,
                detail,
                "run the newer redis-agent that wrote it",
            ));
        }
        let manifest: Manifest =
            serde_json::from_value(json).map_err(|error| damaged(&url, error))?;
        if manifest.snapshots.is_empty() || manifest.objects().any(|it| it.name.contains('/')) {
            return Err(damaged(&url, "it lists no snapshot, or one in another directory"));
        }
        Ok(manifest)
    }

    fn run<T>(
        &self,
        verb: &str,
        url: &StoreUrl,
        call: impl AsyncFnOnce(Key) -> object_store::Result<T>,
    ) -> Result<T, Problem> {
        let call = async { call(Key::parse(&url.path)?).await };
        let hangs = |_| object_store::Error::Generic {
            store: "file",
            source: format!("the volume has not answered for {VOLUME_DEADLINE:?}").into(),
        };
        let result = self.runtime.block_on(async {
            match url.cloud {
                Cloud::File => tokio::time::timeout(VOLUME_DEADLINE, call).await.map_err(hangs)?,
                _ => call.await,
            }
        });
        result.map_err(|error| failure(verb, url, &error, &self.secrets))
    }
}

fn failure(verb: &str, url: &StoreUrl, error: &object_store::Error, secrets: &[String]) -> Problem {
    let cure = match url.cloud {
        Cloud::File => "mount a volume there that this user can write to, with free space",
        _ => "check the bucket, the endpoint, the region, the CA and the credentials",
    };
    let detail = format!("cannot {verb} {url}: {}", redact(&error.to_string(), secrets));
    Problem::new(Cause::StoreFailed, detail, cure)
}

pub fn damaged(url: &StoreUrl, why: impl std::fmt::Display) -> Problem {
    let cure = "use another backup; `redis-agent backups` lists them";
    Problem::new(Cause::BackupDamaged, format!("{url} is damaged: {why}"), cure)
}
