//! Settings, rendering, launch, live config, and the operators' profiles.

mod commands;
mod launch;
mod live;
mod modules;
mod operators;
mod refusals;
mod rules;
mod sentinel;
mod table;
mod versions;

use std::path::Path;
use std::process::Command;

use redis_agent_tests::*;

/// Runs `launch`, which must fail, and returns what it said.
#[track_caller]
fn refused(pod: &Pod, code: i32) -> Output {
    pod.cli(&["launch"]).assert_code(code)
}

/// A `server` setting that runs `script` in a shell, with the real binary in `$real`.
fn wrap_server(pod: &Pod, script: &str) {
    use std::os::unix::fs::PermissionsExt;
    let path = pod.dir().join("wrapper");
    let real = pod.server().binary();
    // Written by another process: one of our forks could hold the file open as it is run.
    let text = format!("#!/bin/sh\nreal='{}'\n{script}\n", real.display());
    let mut write = Command::new("sh");
    assert!(
        write
            .args(["-c", "printf %s \"$1\" >\"$0\""])
            .arg(&path)
            .arg(text)
            .status()
            .unwrap()
            .success()
    );
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    pod.set("server", path);
}

#[track_caller]
fn wait_for_value(pod: &Pod, name: &str, expected: &str) {
    wait_for(&format!("{name} to be {expected:?}"), || {
        let value = pod.connect()?.config(name)?;
        anyhow::ensure!(value == expected, "it is {value:?}");
        Ok(())
    });
}

/// A module named `sample`, whose version is 40 plus the number of its arguments. Its command
/// `sample.write` does nothing but go into the AOF.
pub fn build_module(lab: &Lab, path: &Path) {
    const MODULE: &str = r#"
        static int (*replicate)(void *), (*reply)(void *, long long);
        static int run(void *context, void **argv, int argc) {
            replicate(context);
            return reply(context, 1);
        }
        int RedisModule_OnLoad(void **context, void **argv, int argc) {
            int (*find)(const char *, void *) = context[0];
            void (*name)(void *, const char *, int, int);
            int (*add)(void *, const char *, void *, const char *, int, int, int);
            find("RedisModule_SetModuleAttribs", &name);
            find("RedisModule_CreateCommand", &add);
            find("RedisModule_ReplicateVerbatim", &replicate);
            find("RedisModule_ReplyWithLongLong", &reply);
            name(context, "sample", 40 + argc, 1);
            return add(context, "sample.write", run, "write", 0, 0, 0);
        }"#;
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut compile =
        lab.spawn(Command::new("cc").args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(path));
    compile.feed(MODULE.as_bytes());
    compile.finish().assert_ok();
}
