//! The variables that the clouds' own tools go by, from the environment and from a mounted Secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::model::secrets::Certificate;
use crate::model::text::lines;
use crate::model::{Cause, Problem};
use crate::secrets::sources::{read_authorities, read_file};

const PREFIXES: [&str; 3] = ["aws_", "google_", "azure_"];
/// What the Azure CLI calls two of them.
const ALIASES: [(&str, &str); 2] = [
    ("azure_storage_account", "azure_storage_account_name"),
    ("azure_storage_key", "azure_storage_account_key"),
];

/// The names are in lower case.
#[derive(Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    ca_file: Option<PathBuf>,
}

impl Variables {
    /// A file in `dir` beats the environment, which beats AWS's shared credentials file.
    pub fn read(dir: Option<&Path>) -> Result<Self, Problem> {
        let mut variables = Self::default();
        for (name, value) in std::env::vars_os() {
            variables.set(&name.to_string_lossy(), value.as_encoded_bytes());
        }
        // The kubelet replaces all files of a Secret at once, by this link.
        let dir = dir.map(|dir| dir.join("..data").canonicalize().unwrap_or(dir.to_owned()));
        if let Some(dir) = dir {
            let entries = dir.read_dir().map_err(|error| {
                let detail =
                    format!("cannot read the store's credentials in {}: {error}", dir.display());
                Problem::new(
                    Cause::FileUnreadable,
                    detail,
                    "mount the Secret there, in both containers",
                )
            })?;
            for entry in entries.flatten() {
                match entry.file_name().to_string_lossy().to_ascii_lowercase() {
                    name if name == "ca.crt" => variables.ca_file = Some(entry.path()),
                    name if is_known(&name) => {
                        variables.set(&name, &read_file("a credential", &entry.path())?)
                    }
                    _ => {}
                }
            }
        }
        let shared = variables.values.get("aws_shared_credentials_file");
        if let Some(path) = shared.filter(|_| !variables.values.contains_key("aws_access_key_id")) {
            variables.take_profile(&read_file("AWS_SHARED_CREDENTIALS_FILE", path.as_ref())?);
        }
        Ok(variables)
    }

    fn take_profile(&mut self, file: &[u8]) {
        let profile = self.values.get("aws_profile").map_or("default", String::as_str);
        let (header, mut is_inside) = (format!("[{profile}]"), false);
        for line in lines(file).map(<[u8]>::trim_ascii).map(String::from_utf8_lossy) {
            match line.split_once('=') {
                _ if line.starts_with('[') => is_inside = line == header,
                Some((name, value)) if is_inside => self.set(name.trim(), value.as_bytes()),
                _ => {}
            }
        }
    }

    fn set(&mut self, name: &str, value: &[u8]) {
        let (name, value) = (name.to_ascii_lowercase(), String::from_utf8_lossy(value));
        let value = value.trim_start_matches('\u{feff}').trim();
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
        if is_known(&name) && !value.is_empty() {
            self.values
                .insert(alias.map_or(name, |(_, name)| (*name).to_owned()), value.to_owned());
        }
    }

    /// Those of one cloud that its client knows.
    pub fn of<Key: FromStr>(&self, prefix: &str) -> impl Iterator<Item = (Key, &String)> {
        let own = self.values.iter().filter(move |(name, _)| name.starts_with(prefix));
        own.filter_map(|(name, value)| Some((name.parse().ok()?, value)))
    }

    pub fn authorities(&self) -> Result<Vec<Certificate>, Problem> {
        let path = self.ca_file.as_deref().or(self.values.get("aws_ca_bundle").map(Path::new));
        path.map_or(Ok(Vec::new()), |path| read_authorities("the store's CA", path))
    }

    pub fn secrets(&self) -> Vec<String> {
        let is_secret =
            |name: &str| ["key", "secret", "token"].iter().any(|word| name.contains(word));
        self.values
            .iter()
            .filter(|(name, _)| is_secret(name))
            .map(|(_, value)| value.clone())
            .collect()
    }
}

fn is_known(name: &str) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
