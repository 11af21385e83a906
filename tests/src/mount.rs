//! A Secret or ConfigMap volume, updated the way the kubelet does it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// Each file is a link into `..data`, itself a link that is swapped in one rename.
#[derive(Clone, Debug)]
pub struct Mount {
    dir: PathBuf,
}

impl Mount {
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        fs::create_dir_all(&dir).unwrap();
        Self { dir }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Changes one file and keeps the others.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        self.update(&[(name, content)]);
    }

    /// Changes these files in one swap and keeps the others.
    pub fn update(&self, changes: &[(&str, impl AsRef<[u8]>)]) {
        let mut files = self.files();
        files.extend(changes.iter().map(|(name, data)| (name.to_string(), data.as_ref().into())));
        self.swap(&files);
    }

    pub fn remove(&self, name: &str) {
        let mut files = self.files();
        files.remove(name);
        self.swap(&files);
        fs::remove_file(self.path(name)).unwrap();
    }

    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.path("..data")).into_iter().flatten().flatten();
        let file = |entry: fs::DirEntry| {
            (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
        };
        entries.map(file).collect()
    }

    fn swap(&self, files: &BTreeMap<String, Vec<u8>>) {
        let old = fs::read_link(self.path("..data")).ok();
        let number = old.as_ref().and_then(|old| old.to_str()?.strip_prefix("..")?.parse().ok());
        let new = format!("..{}", number.unwrap_or(0_u64) + 1);
        fs::create_dir(self.path(&new)).unwrap();
        for (name, content) in files {
            fs::write(self.path(&new).join(name), content).unwrap();
        }
        symlink(&new, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
        for name in files.keys().filter(|name| self.path(name).symlink_metadata().is_err()) {
            symlink(Path::new("..data").join(name), self.path(name)).unwrap();
        }
        if let Some(old) = old {
            fs::remove_dir_all(self.dir.join(old)).unwrap();
        }
    }
}
