//! The memory limit of this process's container, from cgroup v1 or v2.

use std::path::Path;

use crate::store::files;

/// Version 1 writes "no limit" as a number near the largest.
const UNLIMITED_FROM: u64 = 1 << 60;

/// The lowest limit on this process's cgroup and its ancestors. `root` is `/`, but for tests.
pub fn limit(root: &Path) -> Option<u64> {
    let read = |path: &Path| String::from_utf8(files::read(path, 1 << 16).ok()?).ok();
    let memberships = read(&root.join("proc/self/cgroup"))?;
    let mut limits = Vec::new();
    for membership in memberships.lines() {
        let mut fields = membership.splitn(3, ':').skip(1);
        let (Some(controllers), Some(group)) = (fields.next(), fields.next()) else { continue };
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => continue,
        };
        // A container may see its own cgroup at the mount's root, so try every ancestor of the
        // path.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = read(&root.join(mount).join(group).join(file));
            limits.extend(text.and_then(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().filter(|bytes| (1..UNLIMITED_FROM).contains(bytes)).min()
}
