//! The memory limit of this process's container and its OOM kills, from cgroup v1 or v2.

use std::path::Path;

use crate::store::files;

/// Version 1 writes "no limit" as a number near the largest.
const UNLIMITED_FROM: u64 = 1 << 60;

/// The lowest limit on this process's cgroup and its ancestors. `root` is `/`, but for tests.
pub fn limit(root: &Path) -> Option<u64> {
    let texts = read_upwards(root, "memory.limit_in_bytes", "memory.max");
    let limits = texts.iter().filter_map(|text| text.trim().parse().ok());
    limits.filter(|bytes| (1..UNLIMITED_FROM).contains(bytes)).min()
}

/// How many processes of this cgroup the kernel has killed for lack of memory.
pub fn oom_kills(root: &Path) -> Option<u64> {
    let texts = read_upwards(root, "memory.oom_control", "memory.events");
    texts.first()?.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// A file of this process's cgroup and then of each ancestor, by its name in each version.
fn read_upwards(root: &Path, v1: &str, v2: &str) -> Vec<String> {
    let read = |path: &Path| String::from_utf8(files::read(path, 1 << 16).ok()?).ok();
    let mut texts = Vec::new();
    for membership in read(&root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let mut fields = membership.splitn(3, ':').skip(1);
        let (Some(controllers), Some(group)) = (fields.next(), fields.next()) else { continue };
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", v2),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", v1)
            }
            _ => continue,
        };
        // A container may see its own cgroup at the mount's root, so try every ancestor of the
        // path.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        texts.extend(groups.filter_map(|group| read(&root.join(mount).join(group).join(file))));
    }
    texts
}
