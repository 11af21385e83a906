//! `backups` and `backup --stdout`. Neither needs the sidecar.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;

use super::progress::Display;
use super::{exit, print, target};
use crate::backup::meter::{self, Meter};
use crate::backup::plan::layout;
use crate::backup::storage::Store;
use crate::backup::{catalog, snapshot};
use crate::model::backup::{BackupSettings, Manifest, StoreUrl};
use crate::model::text::mebibytes;
use crate::model::{Cause, Problem};
use crate::settings::{self, Flags};

#[derive(clap::Args)]
pub struct Args {
    /// A prefix, or one backup by its URL or its name [default: `backup_url`]
    #[arg(value_name = "BACKUP")]
    backup: Option<String>,
    /// Read that backup, or the newest, back from the store and check it
    #[arg(long)]
    verify: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "verify")]
    json: bool,
}

#[derive(Serialize)]
struct Listed {
    url: StoreUrl,
    #[serde(flatten)]
    manifest: Option<Manifest>,
    /// Why the manifest cannot be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Problem>,
}

pub async fn run(flags: &Flags, Args { backup, verify, json }: Args) -> ExitCode {
    let settings = match settings::load_read_only(flags) {
        Ok(loaded) => loaded.settings.backup,
        Err(mistakes) => return exit::bad_usage(mistakes),
    };
    let name = backup.clone().filter(|it| layout::time_of(it).is_some());
    let given = backup.filter(|_| name.is_none()).map(|text| text.parse::<StoreUrl>());
    let url = match given.or(settings.url.iter().chain(&settings.restore).next().cloned().map(Ok)) {
        Some(Ok(url)) => url,
        Some(Err(why)) => return exit::bad_usage(format_args!("<BACKUP> {why}")),
        None => return exit::bad_usage("`backup_url` is not set; set it, or give a URL"),
    };
    let work = move |meter: &Meter| {
        let is_restore_url = settings.restore.contains(&url) && settings.url.as_ref() != Some(&url);
        let dir = if is_restore_url {
            &settings.restore_credentials_dir
        } else {
            &settings.credentials_dir
        };
        let store = Store::open(&url, dir.as_deref(), &settings)?;
        let mut objects = store.list(&url)?;
        objects.retain(|object| name.as_ref().is_none_or(|name| object.parent().name() == name));
        if let Some(name) = name.filter(|_| layout::backups(&objects).is_empty()) {
            let detail = format!("{url} has no backup named {name}");
            bail!(Problem::new(Cause::BackupMissing, detail, "`redis-agent backups` lists them"));
        }
        match verify {
            true => check(&store, layout::newest(&url, &objects)?, &settings, meter),
            false => list(&store, &objects, json),
        }
    };
    let mut display = Display::default();
    let shown = meter::run(work, async |amount| {
        display.show("", Some(amount));
        Ok(())
    });
    let shown = shown.await;
    drop(display);
    shown.map(print::out).map_or_else(exit::failed, |()| ExitCode::SUCCESS)
}

fn check(
    store: &Store,
    backup: StoreUrl,
    settings: &BackupSettings,
    meter: &Meter,
) -> Result<String> {
    let contents = catalog::contents(store, backup.clone())?;
    Ok(match catalog::verify(store, &contents, settings.identity_file.as_deref(), meter)? {
        true => format!(
            "{backup} is whole: every object matches its SHA-256, and every RDB its checksum"
        ),
        false => format!(
            "{backup} matches its SHA-256 sums; set `backup_identity_file` to check that it decrypts"
        ),
    })
}

fn list(store: &Store, objects: &[StoreUrl], json: bool) -> Result<String> {
    let read = |url: StoreUrl| {
        let manifest = store.manifest(&url);
        Listed { url, problem: manifest.clone().err(), manifest: manifest.ok() }
    };
    let listed: Vec<_> = layout::backups(objects).into_iter().map(read).collect();
    let row = |Listed { url, manifest, problem }: &Listed| match manifest {
        Some(it) => {
            let took = Duration::from_secs(it.finished_at.since(it.taken_at).as_secs().max(1));
            let took = humantime::format_duration(took).to_string();
            [
                it.taken_at.to_string(),
                it.keys().to_string(),
                mebibytes(it.bytes()),
                took,
                url.to_string(),
            ]
        }
        None => {
            let cause = problem.as_ref().map(|it| it.cause.to_string()).unwrap_or_default();
            [cause, "-".into(), "-".into(), "-".into(), url.to_string()]
        }
    };
    let header = ["TAKEN", "KEYS", "SIZE", "TOOK", "URL"].map(String::from);
    Ok(match listed.is_empty() {
        _ if json => serde_json::to_string_pretty(&listed)?,
        true => "there is no backup yet".into(),
        false => print::table(&Vec::from_iter([header].into_iter().chain(listed.iter().map(row)))),
    })
}

pub async fn to_stdout(flags: &Flags) -> ExitCode {
    if io::stdout().is_terminal() {
        return exit::bad_usage(
            "a snapshot is binary; send it to a file or a pipe, and leave out kubectl's -t",
        );
    }
    let pod = match target::pod(flags) {
        Ok(pod) => pod,
        Err(code) => return code,
    };
    let copy = |rdb: &mut snapshot::Rdb, _| {
        // The standard handle would look for line ends in every write.
        let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(io::copy(&mut BufReader::with_capacity(256 << 10, rdb), &mut out)?)
    };
    let written = async {
        let save = snapshot::start_own(&pod).await?;
        snapshot::read(&pod, save.as_ref(), copy, async |_| Ok(())).await
    };
    written.await.map_or_else(
        |error| exit::failed(format_args!("backup failed: {error:#}")),
        |_| ExitCode::SUCCESS,
    )
}
