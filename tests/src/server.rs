//! Where the binaries under test are.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

/// One installed server: a directory such as `redis-7.2.4` with a `bin` in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Server {
    pub is_valkey: bool,
    pub version: (u32, u32, u32),
    pub name: String,
    bin: PathBuf,
}

/// These behave like a neighbour in most scenarios, so only the tests that ask for them run them.
const IN_BETWEEN: [&str; 2] = ["redis-8.6.", "valkey-9.0."];

impl Server {
    /// The servers for a scenario that should hold on every one: Redis by age, then Valkey.
    pub fn all() -> Vec<Self> {
        let mut servers = Self::installed();
        let is_main = |server: &Self| !IN_BETWEEN.iter().any(|it| server.name.starts_with(it));
        if servers.iter().any(is_main) {
            servers.retain(is_main);
        }
        servers
    }

    /// Every server under `TEST_SERVERS`, else `target/servers`, for tests of tables by version.
    pub fn installed() -> Vec<Self> {
        let dir = servers_dir();
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        let mut servers: Vec<_> = entries.filter_map(|entry| Self::at(&entry.path())).collect();
        assert!(!servers.is_empty(), "no server in {}; run scripts/get-servers", dir.display());
        servers.sort();
        servers
    }

    /// The oldest Redis, the newest Redis and Valkey, for slow scenarios.
    pub fn spread() -> Vec<Self> {
        let mut servers = vec![Self::oldest(), Self::newest()];
        servers.extend(Self::all().pop());
        servers.dedup();
        servers
    }

    pub fn oldest() -> Self {
        Self::all().remove(0)
    }

    /// The newest Redis, or Valkey where there is nothing else.
    pub fn newest() -> Self {
        Self::all().into_iter().rfind(|server| !server.is_valkey).unwrap_or_else(Self::oldest)
    }

    /// The server whose name starts with `prefix`, such as `redis-7.2` or `valkey`.
    ///
    /// A test that calls this has `versions_` in its name: `scripts/test` leaves those out, and
    /// says so, on a machine with a single server.
    pub fn named(prefix: &str) -> Self {
        Self::find(prefix)
            .unwrap_or_else(|| panic!("this test needs {prefix}; run scripts/get-servers"))
    }

    /// As [`Self::named`], for a test that also means something on any other server.
    pub fn preferring(prefix: &str) -> Self {
        Self::find(prefix).unwrap_or_else(Self::newest)
    }

    pub fn at_least(&self, major: u32, minor: u32) -> bool {
        self.version >= (major, minor, 0)
    }

    pub fn binary(&self) -> PathBuf {
        self.tool("server")
    }

    /// `cli`, `benchmark`, `check-rdb` and so on.
    pub fn tool(&self, name: &str) -> PathBuf {
        let flavour = if self.is_valkey { "valkey" } else { "redis" };
        self.bin.join(format!("{flavour}-{name}"))
    }

    fn find(prefix: &str) -> Option<Self> {
        Self::installed().into_iter().rfind(|server| server.name.starts_with(prefix))
    }

    fn at(dir: &Path) -> Option<Self> {
        let name = dir.file_name()?.to_str()?;
        let (flavour, version) = name.split_once('-')?;
        let mut numbers = version.split('.').map(|number| number.parse().ok());
        let server = Self {
            is_valkey: flavour == "valkey",
            version: (numbers.next()??, numbers.next()??, numbers.next()??),
            name: name.to_owned(),
            bin: dir.canonicalize().ok()?.join("bin"),
        };
        server.binary().is_file().then_some(server)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

/// `TEST_AGENT`, else the binary that was built with the running test's profile.
pub fn agent_binary() -> PathBuf {
    let path =
        env::var_os("TEST_AGENT").map_or_else(|| profile_dir().join("redis-agent"), PathBuf::from);
    path.canonicalize()
        .unwrap_or_else(|error| panic!("{}: {error}; run scripts/test", path.display()))
}

/// Tests run from `deps` and examples from `examples`, both just below it.
pub(crate) fn servers_dir() -> PathBuf {
    env::var_os("TEST_SERVERS")
        .map_or_else(|| profile_dir().with_file_name("servers"), PathBuf::from)
}

fn profile_dir() -> PathBuf {
    let exe = env::current_exe().expect("find the running test");
    exe.ancestors().nth(2).expect("run from a target directory").to_owned()
}
