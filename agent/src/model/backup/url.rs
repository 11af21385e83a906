//! The address of an object or a prefix in a store.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::address::stored_as_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    S3,
    Google,
    Azure,
    /// A directory.
    File,
}

const SCHEMES: [(&str, Cloud); 4] =
    [("s3", Cloud::S3), ("gs", Cloud::Google), ("az", Cloud::Azure), ("file", Cloud::File)];

/// It holds no credential, so it can be shown and stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct StoreUrl {
    pub cloud: Cloud,
    /// Empty for a directory.
    pub bucket: String,
    /// With no slash at either end. As in the clouds' own tools, it is not percent-encoded.
    pub path: String,
}

impl StoreUrl {
    pub fn join(&self, name: &str) -> Self {
        self.at(format!("{}/{name}", self.path).trim_start_matches('/'))
    }

    /// Another path in the same bucket.
    pub fn at(&self, path: &str) -> Self {
        Self { path: path.to_owned(), ..self.clone() }
    }

    pub fn parent(&self) -> Self {
        self.at(self.path.rsplit_once('/').map_or("", |(parent, _)| parent))
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

impl FromStr for StoreUrl {
    type Err = &'static str;

    /// An error never quotes the text, which may hold a key or a token.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "is not a URL such as s3://bucket/prefix, gs://bucket/prefix, \
                             az://container/prefix or file:///directory";
        let (scheme, rest) = text.trim().split_once("://").ok_or(FORMS)?;
        let (_, cloud) =
            *SCHEMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme)).ok_or(FORMS)?;
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let segments: Vec<_> = path.split('/').filter(|it| !it.is_empty()).collect();
        if rest.contains('?') || bucket.contains([':', '@']) {
            return Err("must hold no login, port or query; put the endpoint and the keys in \
                        `backup_credentials_dir`");
        } else if (cloud == Cloud::File) != bucket.is_empty() || !bucket.chars().all(is_name) {
            return Err(FORMS);
        } else if segments.iter().any(|it| [".", ".."].contains(it)) {
            return Err("has `.` or `..` in its path; write the path in full");
        }
        Ok(Self { cloud, bucket: bucket.to_owned(), path: segments.join("/") })
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = SCHEMES.iter().find(|(_, cloud)| *cloud == self.cloud).map_or("", |it| it.0);
        write!(f, "{scheme}://{}/{}", self.bucket, self.path)
    }
}

stored_as_text!(StoreUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_one_spelling_and_never_a_credential() {
        for (text, read) in [
            (" S3://bucket//a b/c/ ", Some("s3://bucket/a b/c")),
            ("gs://bucket", Some("gs://bucket/")),
            ("file:///backups/", Some("file:///backups")),
            ("file://backups", None),
            ("s3:///prefix", None),
            ("s3://key:secret@bucket/a", None),
            ("s3://key:sec/ret@bucket/a", None),
            ("az://container/a?sig=secret", None),
            ("https://bucket/a", None),
            ("s3://bucket/a/../b", None),
        ] {
            assert_eq!(text.parse::<StoreUrl>().ok().map(String::from).as_deref(), read, "{text}");
        }
    }
}
