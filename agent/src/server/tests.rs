use std::fs;
use std::path::Path;

use super::user::{self, User};
use super::{binary, memory, modules, user_config};
use crate::model::{RunAs, Settings, Topology};

fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

#[test]
fn the_memory_limit_is_the_lowest_on_the_way_up() {
    const V1: &str = "sys/fs/cgroup/memory/memory.limit_in_bytes";
    for (cgroup, files, expected) in [
        ("0::/\n", &[("sys/fs/cgroup/memory.max", "134217728\n")][..], Some(134217728)),
        ("0::/\n", &[("sys/fs/cgroup/memory.max", "max\n")], None),
        (
            "0::/pod/c\n",
            &[
                ("sys/fs/cgroup/pod/c/memory.max", "max\n"),
                ("sys/fs/cgroup/pod/memory.max", "7\n"),
                ("sys/fs/cgroup/other/memory.max", "1\n"),
            ],
            Some(7),
        ),
        ("5:cpu:/x\n4:memory:/kubepods/unseen\n0::/\n", &[(V1, "9\n")], Some(9)),
        ("4:memory:/\n", &[(V1, "9223372036854771712\n")], None),
    ] {
        let root = tree(&[files, &[("proc/self/cgroup", cgroup)]].concat());
        assert_eq!(memory::limit(root.path()), expected, "{cgroup}");
    }
}

fn read(root: &Path) -> String {
    let mut settings = Settings::defaults(Topology::Standalone);
    settings.server.redis_config = Some(root.join("redis.conf"));
    let lines = user_config::read(&settings, &[])
        .map(|lines| lines.into_iter().map(|line| line.origin).collect());
    lines.unwrap_or_else(|faults| faults.0).join(" ").replace(&format!("{}/", root.display()), "")
}

#[test]
fn includes_are_read_in_place_and_keep_their_own_line_numbers() {
    let root = tree(&[
        ("redis.conf", "hz 1\ninclude d/*.c?nf\ninclude none/*\nhz 4"),
        ("d/b.conf", "hz 3"),
        ("d/a.conf", "\nhz 2"),
        ("d/.hidden.conf", "hz 0"),
        ("d/a.conf.bak", "hz 0"),
    ]);
    assert_eq!(read(root.path()), "redis.conf:1 d/a.conf:2 d/b.conf:1 redis.conf:4");
}

#[test]
fn a_config_that_cannot_be_read_says_where_and_why() {
    let large = "#".repeat((1 << 20) + 1);
    for (text, expected) in [
        ("include redis.conf", "redis.conf:1: redis.conf includes itself"),
        ("\ninclude absent", "redis.conf:2: cannot read absent: No such file"),
        ("requirepass \"hunter2", "redis.conf:1: a quote is opened and never closed"),
        (&large, "redis_config: cannot read redis.conf: larger than the limit"),
    ] {
        let said = read(tree(&[("redis.conf", text)]).path());
        assert!(said.starts_with(expected), "{said}");
    }
}

#[test]
fn a_config_may_reach_each_limit_and_not_pass_it() {
    type Files = Vec<(String, String)>;
    fn with_main(main: String, others: impl Iterator<Item = (String, String)>) -> Files {
        others.chain([("redis.conf".into(), main)]).collect()
    }
    let nested = |depth: usize| {
        let text = |n| if n == depth { "hz 1".into() } else { format!("include {}", n + 1) };
        with_main(text(0), (1..=depth).map(|n| (n.to_string(), text(n))))
    };
    let many = |count: usize| {
        with_main("include d/*".into(), (1..count).map(|n| (format!("d/{n}"), "hz 1".into())))
    };
    let long = |count: usize| with_main("hz 1\n".repeat(count), std::iter::empty());
    let large = |bytes: usize| {
        with_main("include a".into(), [("a".into(), "#".repeat(bytes - 9))].into_iter())
    };
    for (make, most, limit) in [
        (nested as fn(usize) -> Files, 16, "16 nested includes"),
        (many, 256, "256 files"),
        (long, 10_000, "10000 directives"),
        (large, 1 << 20, "1 MiB in all"),
    ] {
        let said = |size| {
            let files = make(size);
            let files: Vec<_> = files.iter().map(|(name, text)| (&**name, &**text)).collect();
            read(tree(&files).path())
        };
        assert!(!said(most).contains("limit"), "{limit}");
        assert!(said(most + 1).ends_with(&format!("passes the limit of {limit}")), "{limit}");
    }
}

#[test]
fn modules_are_the_shared_objects_that_exist() {
    let root =
        tree(&[("m/b.so", ""), ("m/a.so", ""), ("m/notes", ""), ("x/c.so", ""), ("x/d.so", "")]);
    let found = modules::find(
        &["x/c.so", "x/absent.so", "m", "absent"].map(|entry| root.path().join(entry)),
    );
    let found: Vec<_> = found.into_iter().map(|module| module.path).collect();
    assert_eq!(found, ["x/c.so", "m/a.so", "m/b.so"].map(|entry| root.path().join(entry)));
}

#[test]
fn root_becomes_the_images_own_user() {
    let passwd = "root:x:0:0::/:/bin/sh\nvalkey:x:999:1000::/data:/bin/false\n";
    assert_eq!(user::choose(&RunAs::Auto, passwd), Ok(Some(User { id: 999, group: 1000 })));
    assert_eq!(user::choose(&RunAs::Auto, ""), Ok(None));
    assert_eq!(user::choose(&RunAs::Name("root".into()), passwd), Ok(None));
    assert!(user::choose(&RunAs::Name("redis".into()), passwd).is_err());
}

#[test]
fn only_too_old_a_server_is_refused() {
    for (version, supported) in
        [("redis-6.0.20", false), ("redis-6.2", true), ("redis-12", true), ("valkey-7.2", true)]
    {
        assert_eq!(
            binary::require_supported(version.parse().unwrap()).is_ok(),
            supported,
            "{version}"
        );
    }
}
