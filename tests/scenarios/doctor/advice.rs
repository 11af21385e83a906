//! The advice ends somewhere.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;

/// `doctor` passes on the problems of every part of the agent, so none may name it.
#[test]
fn no_message_of_the_agent_says_to_run_doctor() {
    let mut dirs = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../agent/src")];
    let (mut files, mut found) = (0, Vec::new());
    while let Some(dir) = dirs.pop() {
        for path in dir.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.file_stem().unwrap() == "tests" {
                continue;
            } else if path.is_dir() {
                dirs.push(path);
                continue;
            }
            files += 1;
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.lines().filter(|line| !line.trim().starts_with("//"));
            let names_it = |line: &&str| {
                ["`doctor", "redis-agent doctor", "run doctor"].iter().any(|it| line.contains(it))
            };
            found.extend(code.filter(names_it).map(|line| format!("{}: {line}", path.display())));
        }
    }
    assert!(files > 100 && found.is_empty(), "{found:#?}");
}

#[test]
fn a_sync_that_overruns_the_buffer_again_and_again_names_the_limit() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let group = lab.replication(2, 0);
        for pod in &group.pods {
            pod.add_redis_config("repl-backlog-size 16kb\nrepl-diskless-sync-delay 0");
        }
        let primary = group.start().wait_settled().primary();
        let mut redis = primary.redis();
        redis.run(&["CONFIG", "SET", "rdb-key-save-delay", "500000"]);
        redis.run(&["CONFIG", "SET", "client-output-buffer-limit", "replica 100kb 0 0"]);
        let found = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let value = "x".repeat(150_000);
                for _ in (0..1200).take_while(|_| !found.load(Ordering::Relaxed)) {
                    redis.run(&["SET", "a", &value]);
                    std::thread::sleep(Duration::from_millis(50));
                }
            });
            for pod in &group.pods {
                finds(pod, "sync_restarts", "`client-output-buffer-limit replica` is 0.1 MiB");
            }
            found.store(true, Ordering::Relaxed);
        });
    }
}
