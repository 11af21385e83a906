//! Reads the mounted passwords, token and ACL file.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::plan::users;
pub use super::tls_files::{TlsFiles, read_authorities};
use crate::model::secrets::{User, acl};
use crate::model::text::{is_utf16, without_bom};
use crate::model::{Cause, Password, Problem, SecretSource, Settings, Topology};
use crate::store::files;

/// The size limit for each certificate, key, CA and ACL file.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_PASSWORD_BYTES: usize = 4096;

/// `what` names the file's job, as in "the TLS key".
pub fn read_file(what: &str, path: &Path) -> Result<Zeroizing<Vec<u8>>, Problem> {
    files::read(path, MAX_FILE_BYTES).map(Zeroizing::new).map_err(|error| {
        let (cause, cure) = match error.kind() {
            ErrorKind::NotFound => {
                (Cause::FileMissing, "mount it in both containers, or correct the path")
            }
            ErrorKind::PermissionDenied => (
                Cause::FileUnreadable,
                "let this user read it, with the volume's defaultMode or fsGroup",
            ),
            _ => (Cause::FileUnreadable, "point the setting at the right file"),
        };
        Problem::new(cause, format!("cannot read {what} {error}"), cure)
    })
}

/// Drops a byte order mark and one final LF or CRLF. Every other byte counts, spaces too.
pub fn password(what: &str, source: &SecretSource) -> Result<Password, Problem> {
    let (bytes, place) = match source {
        SecretSource::File(path) => (read_file(what, path)?, path.display().to_string()),
        SecretSource::Variable(name) => {
            let value = std::env::var_os(name);
            // The user may have put the password in place of a variable's name, so do not show it.
            let is_name = value.is_some() || !name.contains(char::is_lowercase);
            let shown = if is_name { name.as_str() } else { "that the settings name" };
            (Zeroizing::new(value.unwrap_or_default().into_vec()), format!("the variable {shown}"))
        }
    };
    let bytes = without_bom(&bytes);
    let bytes = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).unwrap_or(bytes);
    if bytes.trim_ascii().is_empty() {
        let cure = "put the value there; to do without one, remove the setting";
        Err(Problem::new(Cause::SecretEmpty, format!("{what} in {place} is empty"), cure))
    } else if bytes.len() > MAX_PASSWORD_BYTES {
        let detail = format!("{what} in {place} is longer than {MAX_PASSWORD_BYTES} bytes");
        Err(Problem::new(Cause::SecretTooLong, detail, "point the setting at the right file"))
    } else if is_utf16(bytes) && encoding_rs::UTF_8.decode(bytes).0.is_ascii() {
        // A byte order mark alone proves nothing, as a binary password can start with those bytes.
        let detail = format!("{what} in {place} is UTF-16 text");
        Err(Problem::new(Cause::FileUnreadable, detail, "save it as UTF-8"))
    } else {
        Ok(Password::new(bytes))
    }
}

/// Reads the data servers' password or the Sentinels'.
pub(super) fn server_password(
    of_sentinels: bool,
    source: &SecretSource,
) -> Result<Password, Problem> {
    password(if of_sentinels { "the Sentinels' password" } else { "the password" }, source)
}

/// Warns of white space around a password. It counts, but an editor probably added it by accident.
pub(super) fn stray_space(password: &Password) -> Option<Problem> {
    (password.expose().trim_ascii() != password.expose()).then(|| {
        let detail = "a password starts or ends with white space, which clients must send too";
        Problem::new(Cause::PasswordSpace, detail, "remove it, unless it is meant")
    })
}

/// Trims the token and refuses control characters, as an HTTP header can carry neither.
pub fn token(source: &SecretSource) -> Result<Password, Problem> {
    let token = Password::new(password("the token", source)?.expose().trim_ascii());
    if token.expose().iter().any(|byte| byte.is_ascii_control() && *byte != b'\t') {
        let detail = "the token holds a line break or another control character";
        return Err(Problem::new(
            Cause::FileUnreadable,
            detail,
            "put it on one line in `token_file`",
        ));
    }
    Ok(token)
}

/// A Sentinel gets no ACL file, because it lacks the commands that the file's rules name.
pub fn acl_path(settings: &Settings) -> Option<&Path> {
    settings.auth.acl_file.as_deref().filter(|_| settings.topology != Topology::Sentinel)
}

pub fn acl_text(path: &Path) -> Result<Zeroizing<Vec<u8>>, Problem> {
    read_file("the ACL file", path)
}

/// The users of `acl_file`, and warnings. `before` are those in force.
pub fn acl_users(
    settings: &Settings,
    path: &Path,
    text: &[u8],
    before: &[User],
) -> Result<(Vec<User>, Vec<Problem>), Problem> {
    if without_bom(text).trim_ascii().is_empty() && !before.is_empty() {
        let cure = "restore it; to remove every user, leave a # comment in it";
        return Err(Problem::new(Cause::AclEmpty, format!("{} is empty", path.display()), cure));
    }
    let parsed = acl::parse(text).map_err(|error| {
        let cure = "write one `user NAME RULES` a line, with no spaces or quotes in a password";
        Problem::new(Cause::AclInvalid, format!("{}: {error}", path.display()), cure)
    })?;
    users::admit(settings, parsed, |name| users::place_of(name, path, text))
}

/// Every file that a secret comes from.
pub fn paths(settings: &Settings) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Some(tls) = &settings.tls {
        for pair in [&tls.identity].into_iter().chain(&tls.client_identity) {
            paths.extend([pair.cert_file.clone(), pair.key_file.clone()]);
        }
        paths.push(tls.ca_file.clone());
        paths.extend(tls.key_passphrase_file.clone());
    }
    let auth = &settings.auth;
    for source in [&auth.password, &auth.sentinel_password, &auth.token] {
        if let Some(SecretSource::File(path)) = source {
            paths.push(path.clone());
        }
    }
    paths.extend(acl_path(settings).map(Path::to_owned));
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8]) -> Result<Vec<u8>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let read = password("the password", &SecretSource::File(file.path().into()));
        read.map(|it| it.expose().to_vec()).map_err(|problem| problem.cause.to_string())
    }

    #[test]
    fn a_password_loses_only_a_mark_and_one_line_end() {
        for clean in [&b"pw"[..], b"pw\n", b"pw\r\n", b"\xef\xbb\xbfpw\r\n"] {
            assert_eq!(read(clean).unwrap(), b"pw");
        }
        assert_eq!(read(b" p\xff\"w \n\n").unwrap(), b" p\xff\"w \n");
        for empty in [&b""[..], b"\n", b"\xef\xbb\xbf\r\n", b" \n\n"] {
            assert_eq!(read(empty).unwrap_err(), "secret_empty");
        }
        assert_eq!(read(&[b'x'; 4097]).unwrap_err(), "secret_too_long");
        assert_eq!(read(&[b'x'; 4096]).unwrap().len(), 4096);
        assert_eq!(read(b"\xff\xfep\0w\0").unwrap_err(), "file_unreadable");
        assert_eq!(read(&vec![b'x'; (1 << 20) + 1]).unwrap_err(), "file_unreadable");
    }

    #[test]
    fn a_token_that_no_header_can_carry_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |content: &str| {
            std::fs::write(&file, content).unwrap();
            token(&SecretSource::File(file.path().into()))
        };
        assert_eq!(read(" one\r\r\n\n").unwrap().expose(), b"one");
        assert!(read("one\ntwo\n").unwrap_err().detail.contains("line break"));
    }

    #[test]
    fn a_password_given_in_place_of_a_variables_name_is_not_repeated() {
        let said = |name: &str| password("it", &SecretSource::Variable(name.into())).unwrap_err();
        assert_eq!(said("hunter2").detail, "it in the variable that the settings name is empty");
        assert_eq!(said("NOT_SET").detail, "it in the variable NOT_SET is empty");
    }
}
