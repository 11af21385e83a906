//! Dropping root, as the stock images' entrypoint does.

use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use crate::model::{Cause, Problem, RunAs};
use crate::store::files;

const MAX_PASSWD_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub id: u32,
    pub group: u32,
}

impl User {
    /// Who the server should run as; `None` to stay as this process is.
    pub fn for_server(run_as: &RunAs) -> Result<Option<Self>, Problem> {
        if !rustix::process::geteuid().is_root() {
            return Ok(None);
        }
        let passwd = files::read(Path::new("/etc/passwd"), MAX_PASSWD_BYTES).unwrap_or_default();
        choose(run_as, &String::from_utf8_lossy(&passwd))
    }

    /// Gives `dir` and all in it to this user. It follows no link and enters no other mount.
    pub fn chown_recursive(self, dir: &Path) -> io::Result<()> {
        let dir = dir.canonicalize().map_err(files::naming(dir))?;
        if dir.parent().is_none() {
            return Err(io::Error::other("refusing to change the owner of /"));
        }
        let device = dir.metadata()?.dev();
        let mut pending = vec![dir];
        while let Some(path) = pending.pop() {
            let mut visit = || {
                let file = path.symlink_metadata()?;
                if file.dev() == device && file.uid() != self.id {
                    lchown(&path, Some(self.id), Some(self.group))?;
                }
                if file.dev() == device && file.is_dir() {
                    for entry in path.read_dir()? {
                        pending.push(entry?.path());
                    }
                }
                Ok::<_, io::Error>(())
            };
            match visit() {
                // The sidecar's temporary files come and go.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result.map_err(files::naming(&path))?,
            }
        }
        Ok(())
    }
}

pub(super) fn choose(run_as: &RunAs, passwd: &str) -> Result<Option<User>, Problem> {
    let named = |name: &str| {
        passwd.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [found, _, id, group, ..] if found == name => {
                Some(User { id: id.parse().ok()?, group: group.parse().ok()? })
            }
            _ => None,
        })
    };
    let user = match run_as {
        RunAs::Auto => named("redis").or_else(|| named("valkey")),
        RunAs::Ids { user, group } => Some(User { id: *user, group: *group }),
        RunAs::Name(name) => Some(named(name).ok_or_else(|| {
            let detail = format!("`run_as` names {name}, who is not in /etc/passwd");
            Problem::new(Cause::BadSettings, detail, "name a user of this image, or give uid:gid")
        })?),
    };
    Ok(user.filter(|user| user.id != 0))
}
