//! Loads the secrets when a process starts.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::plan::{authority, guests, password, users};
use super::sources::{self, TlsFiles};
use super::stage::{self, Loaded, PersistedRotation};
use crate::conf::credentials::{self, DEFAULT_USER};
use crate::model::data_files::Source;
use crate::model::password::sha256_hex;
use crate::model::secrets::{Credentials, Secret, Staged, StagedAcl, StartupSecrets, User};
use crate::model::{Capability, Cause, Password, Problem, Settings, Timestamp, Topology};
use crate::store::run_dir::{Mark, RunDir};
use crate::store::{clock, files};

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STORE_BYTES: u64 = 16 << 20;

/// Stages the mounted secrets for a server that is about to start. Bad input is only a warning if
/// there is a last good copy to use instead. It is safe to repeat.
pub fn stage_for_start(
    settings: &Settings,
    run_dir: &RunDir,
) -> Result<StartupSecrets, Vec<Problem>> {
    let one = |problem| vec![problem];
    // Files are written atomically, so it is safe to go on if a stuck sidecar holds the lock.
    let _lock = stage::lock(run_dir, LOCK_TIMEOUT).map_err(one)?;
    let now = clock::now();
    let before = stage::read(settings, run_dir);
    let Reading { mut staged, missing, mut warnings } =
        Reading::over(before.clone(), settings, now);
    if !missing.is_empty() {
        return Err(missing);
    }
    if staged.guest_key.is_none() && guests::needs_key(settings) {
        staged.guest_key = new_guest_key();
    }
    let access = staged.access();
    if let Some(material) = &access.tls {
        stage::write_tls_files(run_dir, material).map_err(one)?;
        Loaded::of(material, now).write(run_dir).map_err(one)?;
    }
    (staged.logins_pending, staged.login_needs_restart) = (false, false);
    if staged != before {
        stage::write(run_dir, &staged).map_err(one)?;
    }
    warnings.extend(PersistedRotation::keep(settings, &staged).err());
    let mounted = [&staged.password, &staged.sentinel_password].into_iter().flatten();
    warnings.extend(mounted.filter_map(|it| sources::stray_space(&it.mounted.0)).take(1));
    let mut users = staged.acl.unwrap_or_default().users;
    suspend_default(run_dir, &mut users).map_err(one)?;
    if let Some(store) = &settings.auth.acl_store {
        let managed = credentials::managed_users(settings, &access);
        warnings.extend(write_store(settings, store, &managed).map_err(one)?);
    }
    Ok(StartupSecrets { access, users, warnings })
}

/// Switches the default user off for a start that would otherwise skip parts of the AOF.
fn suspend_default(run_dir: &RunDir, users: &mut [User]) -> Result<(), Problem> {
    let record = run_dir.launch_record().unwrap_or_default();
    let at_risk = record.data.is_some_and(|data| data.source == Source::Aof)
        && !record.version.is_some_and(|version| version.has(Capability::AofIgnoresAcl));
    let mark = Mark::DefaultUserSuspended;
    let suspended = at_risk && credentials::suspend_default(users);
    if suspended { run_dir.set(mark) } else { run_dir.clear(mark) }.map_err(stage::unwritable)
}

/// `None` if the system has no random numbers. No peer then admits this member as a guest.
pub fn new_guest_key() -> Option<Secret> {
    let random: [u8; 32] = ring::rand::generate(&ring::rand::SystemRandom::new()).ok()?.expose();
    Some(Secret(Password::new(sha256_hex(&random))))
}

/// The secrets that a first start would use. It writes nothing. An unreadable password is reported
/// and replaced by a placeholder, so that the config has the same lines.
pub fn preview(settings: &Settings) -> (StartupSecrets, Vec<Problem>) {
    let Reading { staged, missing, warnings } =
        Reading::over(Staged::default(), settings, clock::now());
    let mut access = staged.access();
    for (source, passwords) in [
        (&settings.auth.password, &mut access.passwords),
        (&settings.auth.sentinel_password, &mut access.sentinel_passwords),
    ] {
        if source.is_some() && passwords.is_empty() {
            passwords.push(Password::new("unreadable"));
        }
    }
    (StartupSecrets { access, users: staged.acl.unwrap_or_default().users, warnings }, missing)
}

/// Reads the staged secrets, and the mounted ones for whatever is not staged. It writes nothing.
///
/// The problems name the parts that are missing or invalid. A certificate that is only expired or
/// untrusted is still returned, because the server may be running with it.
pub fn current(settings: &Settings, run_dir: &RunDir) -> (Credentials, Vec<Problem>) {
    let mut reading = Reading::from(stage::read(settings, run_dir));
    reading.take_access(settings, false, clock::now());
    let mut access = reading.staged.access();
    if let (None, Some(tls)) = (&access.tls, &settings.tls) {
        let parsed = TlsFiles::read_steady(tls).and_then(|files| files.parse(tls));
        access.tls = parsed.ok().map(Arc::new);
    }
    let mut problems = reading.missing;
    problems.append(&mut reading.warnings);
    (access, problems)
}

/// Whether this is a Sentinel that can take its staged TLS files or login only by restarting.
pub fn restart_needed(settings: &Settings, run_dir: &RunDir) -> bool {
    if settings.topology != Topology::Sentinel {
        return false;
    }
    let version = run_dir.launch_record().and_then(|record| record.version);
    let staged = stage::read(settings, run_dir);
    let files = Loaded::read(run_dir).zip(staged.tls);
    staged.login_needs_restart
        || version.is_some_and(|version| !version.has(Capability::ReloadsCertificates))
            && files.is_some_and(|(loaded, staged)| loaded.digest != staged.in_force().digest())
}

struct Reading {
    staged: Staged,
    /// Problems with secrets that have no last good copy to fall back on.
    missing: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl From<Staged> for Reading {
    fn from(staged: Staged) -> Self {
        Self { staged, missing: Vec::new(), warnings: Vec::new() }
    }
}

impl Reading {
    fn over(staged: Staged, settings: &Settings, now: Timestamp) -> Self {
        let mut reading = Self::from(staged);
        reading.take_access(settings, true, now);
        reading.take_users(settings);
        reading
    }

    /// Reads the sources of the parts that are not staged, and with `refresh` those of all.
    fn take_access(&mut self, settings: &Settings, refresh: bool, now: Timestamp) {
        // Read lazily, so that a probe with staged secrets never waits for the volume.
        let persisted = std::cell::LazyCell::new(|| PersistedRotation::read(settings));
        if let Some(tls) = settings.tls.as_ref().filter(|_| refresh || self.staged.tls.is_none()) {
            let before = self.staged.tls.take();
            let replaces = before.as_ref().map(|tls| &tls.mounted);
            let loaded = TlsFiles::read_steady(tls)
                .and_then(|files| files.load(tls, settings.topology, replaces, now));
            let taken = loaded.map(|mounted| match &before {
                Some(before) => authority::take(before, mounted, now),
                None => persisted.resume_tls(mounted),
            });
            // A standalone server has no peer to wait for.
            let lone = settings.topology == Topology::Standalone;
            let overlap = if lone { Duration::ZERO } else { tls.ca_overlap };
            self.staged.tls =
                self.or_last_good(taken, before).map(|it| authority::expire(it, overlap, now));
        }
        let auth = &settings.auth;
        for (of_sentinels, source) in [(false, &auth.password), (true, &auth.sentinel_password)] {
            let before = self.staged.password(of_sentinels).cloned();
            let Some(source) = source.as_ref().filter(|_| refresh || before.is_none()) else {
                continue;
            };
            let taken =
                sources::server_password(of_sentinels, source).map(|mounted| match &before {
                    Some(before) => password::take(before, mounted, now),
                    None => persisted.resume_password(mounted, of_sentinels, now),
                });
            let kept = match taken {
                // The same source has just been reported as the data servers' password.
                Err(_) if of_sentinels && auth.password == auth.sentinel_password => before,
                taken => self.or_last_good(taken, before),
            };
            *self.staged.password_mut(of_sentinels) =
                kept.map(|it| password::expire(it, auth.password_grace, now));
        }
        // The server starts without a token: only actions over TCP need one.
        if let Some(source) = auth.token.as_ref().filter(|_| refresh || self.staged.token.is_none())
        {
            match sources::token(source) {
                Ok(token) => self.staged.token = Some(Secret(token)),
                Err(problem) => self.warnings.push(problem),
            }
        }
    }

    fn take_users(&mut self, settings: &Settings) {
        let Some(path) = sources::acl_path(settings) else { return };
        let proven = self.staged.acl.take().filter(|acl| acl.proven);
        let before = proven.as_ref().map_or(&[][..], |acl| &acl.users);
        let read = sources::acl_text(path)
            .and_then(|text| sources::acl_users(settings, path, &text, before));
        // A rule that the server refuses would stop it from starting. So it starts with the users
        // that it has accepted before, and the sidecar applies the new ones later.
        let taken = read.map(|(users, warnings)| {
            self.warnings.extend(warnings);
            // If only the new file defines the default user, use it, or that user gets more rights.
            let has_default = |users: &[User]| users.iter().any(|it| it.name == DEFAULT_USER);
            let proven =
                proven.clone().filter(|acl| has_default(&acl.users) || !has_default(&users));
            proven.unwrap_or(StagedAcl { users, proven: false })
        });
        self.staged.acl = self.or_last_good(taken, proven);
    }

    fn or_last_good<T>(&mut self, new: Result<T, Problem>, last_good: Option<T>) -> Option<T> {
        match new {
            Ok(new) => return Some(new),
            Err(mut problem) if last_good.is_some() => {
                problem.detail.push_str(", so the last good copy is used");
                self.warnings.push(problem);
            }
            Err(problem) => self.missing.push(problem),
        }
        last_good
    }
}

/// Updates `acl_store`. It returns a warning if that drops a restriction on the default user.
fn write_store(
    settings: &Settings,
    path: &Path,
    users: &[User],
) -> Result<Option<Problem>, Problem> {
    let write = || {
        let stored = files::read_if_present(path, MAX_STORE_BYTES)?.unwrap_or_default();
        let merged = users::merge_store(settings, &stored, users);
        if merged == stored {
            return Ok(None);
        }
        path.parent().map_or(Ok(()), files::create_private_dir)?;
        let merged = files::within(MAX_STORE_BYTES, merged).map_err(files::naming(path))?;
        files::write_durable(path, &merged).map(|()| users::overruled_in_store(path, &stored))
    };
    write().map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::FileTooLarge => "remove users from it",
            _ => "put acl_store on a writable volume; a mounted Secret goes in acl_file",
        };
        Problem::new(Cause::AclStoreUnwritable, format!("cannot update acl_store {error}"), cure)
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_store_never_passes_16_mib_and_one_that_would_is_left_as_it_is() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let settings = Settings::defaults(Topology::Standalone);
        let update = |stored: &str, rule: &str| {
            fs::write(&file, stored).unwrap();
            let default = User { name: "default".into(), rules: vec![rule.into()] };
            let outcome = write_store(&settings, file.path(), &[default]);
            assert!(fs::read(&file).unwrap() == stored.as_bytes());
            outcome.map_err(|problem| problem.to_string())
        };
        let head = "user default on\nuser app ~";
        let full = format!("{head}{}\n", "k".repeat((16 << 20) - head.len() - 1));
        assert_eq!(update(&full, "on"), Ok(None));
        let refusal = format!(
            "cannot update acl_store {}: larger than the limit of 16777216 bytes; remove users from it",
            file.path().display()
        );
        assert_eq!(update(&format!("{full}\n"), "on").unwrap_err(), refusal);
        // The agent's own line grows by one byte.
        assert_eq!(update(&full, "off").unwrap_err(), refusal);
    }
}
