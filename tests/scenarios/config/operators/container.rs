//! A root directory for a pod, so that its volumes are at the operator's own paths.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use redis_agent_tests::*;

pub const MEMORY_LIMIT: u64 = 100 << 20;
const PATH: &str = "/image:/opt/server/bin:/usr/bin:/bin";

pub type Variables = BTreeMap<String, String>;

pub fn variables<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// A path of the pod's containers, as the test sees it. It must not be under a mount.
pub fn inside(pod: &Pod, path: &str) -> PathBuf {
    pod.dir().join("root").join(path.trim_start_matches('/'))
}

/// Lays out an image with the pod's server, the agent, a `redis` user and a memory limit.
pub fn prepare(pod: &Pod, volumes: &[(PathBuf, String)]) {
    let write = |path: &str, text: &str| {
        fs::create_dir_all(inside(pod, path).parent().unwrap()).unwrap();
        fs::write(inside(pod, path), text).unwrap();
    };
    write("/etc/passwd", "root:x:0:0::/:/bin/sh\nredis:x:999:999::/data:/bin/sh\n");
    write("/sys/fs/cgroup/memory.max", &MEMORY_LIMIT.to_string());
    write("/sys/fs/cgroup/memory/memory.limit_in_bytes", &MEMORY_LIMIT.to_string());
    write("/dev/termination-log", "");
    set_hostname(pod, pod.name());
    let mut mounts = vec![
        (agent_binary(), "/image/redis-agent".to_owned()),
        (pod.server().binary().ancestors().nth(2).unwrap().to_owned(), "/opt/server".to_owned()),
    ];
    for path in [
        "/usr",
        "/bin",
        "/lib",
        "/lib64",
        "/proc",
        "/dev/null",
        "/dev/urandom",
        "/etc/hosts",
        "/etc/resolv.conf",
    ] {
        match fs::read_link(path) {
            Ok(target) if Path::new(path).is_dir() => symlink(target, inside(pod, path)).unwrap(),
            _ => mounts.extend(Path::new(path).exists().then(|| (path.into(), path.to_owned()))),
        }
    }
    let mut table = String::new();
    for (source, path) in mounts.iter().chain(volumes) {
        match source.is_dir() {
            true => fs::create_dir_all(inside(pod, path)).unwrap(),
            false => write(path, ""),
        }
        table += &format!("{} {} none rbind\n", source.display(), inside(pod, path).display());
    }
    fs::write(pod.dir().join("fstab"), table).unwrap();
}

/// Under hostNetwork a pod has its node's name.
pub fn set_hostname(pod: &Pod, name: &str) {
    fs::write(pod.dir().join("hostname"), name).unwrap();
}

pub fn command(pod: &Pod, variables: &Variables, argv: &[impl AsRef<str>]) -> Command {
    limited_command(pod, None, variables, argv)
}

/// The mounts exist only for this command, so no clean-up can reach through them.
pub fn limited_command(
    pod: &Pod,
    limit: Option<CpuLimit>,
    variables: &Variables,
    argv: &[impl AsRef<str>],
) -> Command {
    let mut command = pod.command("unshare");
    let enter = "mount --all --fstab fstab; hostname -F hostname; echo $$ >\"$0\"
                 exec chroot root /usr/bin/env -i \"$@\"";
    command.args(["--mount", "--uts", "sh", "-ec", enter]);
    command
        .arg(limit.map_or("/dev/null".into(), |limit| limit.entrance()))
        .arg(format!("PATH={PATH}"));
    command.args(variables.iter().map(|(name, value)| format!("{name}={value}")));
    command.args(argv.iter().map(AsRef::as_ref));
    command
}

/// Starts the server as an operator's own start script does: with no agent, from this config.
pub fn start_stock(pod: &Pod, config: &str, text: &str, more: &[&str]) {
    let program = pod.server().binary();
    let script = "mkdir -p \"${1%/*}\" && { [ -s \"$1\" ] && [ \"$2\" ] || printf %s \"$TEXT\" >\"$1\"; } && exec \"$0\" \"$@\"";
    let argv =
        [&["sh", "-c", script, program.file_name().unwrap().to_str().unwrap(), config], more]
            .concat();
    pod.start_as(Part::Run, &command(pod, &variables([("TEXT", text)]), &argv));
    // It listens before it has loaded its data.
    wait_until("the stock server to load", || pod.info().is_ok_and(|it| &it["loading"] != "1"));
}

/// The end of a pod whose server has no agent.
pub fn stop(pod: &Pod) {
    wait_until("the server to stop", || {
        // A server refuses to stop while it writes its first AOF.
        !pod.is_running(Part::Run) || !pod.signal(Part::Run, Signal::TERM).is_running(Part::Run)
    });
    pod.crash();
}

/// Expects a refusal of the pod's settings, and returns what `kubectl describe` would show.
pub fn termination_message(pod: &Pod) -> String {
    pod.wait_for_exit(Part::Run).assert_code(2);
    fs::read_to_string(inside(pod, "/dev/termination-log")).unwrap()
}

/// Forms a cluster of `pods` by `redis-cli`, as both operators do.
pub fn create_cluster(pods: &[Pod], replicas: usize) {
    pods.iter().for_each(|pod| drop(pod.redis()));
    let (addresses, replicas): (Vec<_>, _) =
        (pods.iter().map(Pod::address).collect(), replicas.to_string());
    let mut args = vec!["--cluster", "create"];
    args.extend(addresses.iter().map(String::as_str));
    args.extend(["--cluster-replicas", &replicas, "--cluster-yes"]);
    pods[0].redis_cli(&args).assert_ok();
}
