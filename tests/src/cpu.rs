//! A container's CPU limit: a cgroup with the quota that the kubelet would set. It needs root.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Lab;

const PERIOD_MICROSECONDS: u32 = 100_000;

/// The lab's janitor removes it.
pub struct CpuLimit {
    dir: PathBuf,
}

impl Lab {
    /// The same name gives the same cgroup.
    pub fn cpu_limit(&self, container: &str, millicores: u32) -> CpuLimit {
        let quota = PERIOD_MICROSECONDS / 1000 * millicores;
        let (root, file, value) = match Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists() {
            true => ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", quota.to_string()),
            false => ("/sys/fs/cgroup", "cpu.max", format!("{quota} {PERIOD_MICROSECONDS}")),
        };
        let lab = self.dir().file_name().unwrap().display();
        let dir = Path::new(root).join(format!("{lab}-{container}"));
        // Writing the quota again would refill it.
        if !dir.exists() {
            let made = fs::create_dir(&dir).and_then(|()| fs::write(dir.join(file), value));
            made.unwrap_or_else(|error| {
                panic!("this test needs the cpu controller in {root}: {error}")
            });
        }
        CpuLimit { dir }
    }
}

impl CpuLimit {
    /// A process comes under the limit by writing its pid to this file.
    pub fn entrance(&self) -> PathBuf {
        self.dir.join("cgroup.procs")
    }

    /// In how many periods its processes used up the quota.
    pub fn times_throttled(&self) -> u64 {
        let stat = fs::read_to_string(self.dir.join("cpu.stat")).unwrap();
        stat.lines().find_map(|line| line.strip_prefix("nr_throttled ")?.parse().ok()).unwrap()
    }
}
