//! `install`: the binary copies itself to a shared volume.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use redis_agent_tests::*;

#[test]
fn install_replaces_a_running_copy_without_disturbing_it() {
    let lab = Lab::new(&Server::newest());
    let (pod, volume) = (lab.pod("a"), lab.dir().join("a volume"));
    let install = || lab.cli(&["install", volume.to_str().unwrap()]).assert_ok();
    let copy = volume.join("redis-agent");
    fs::create_dir(&volume).unwrap();
    install();
    let first = copy.metadata().unwrap();
    assert_eq!(first.permissions().mode() & 0o777, 0o755, "any user must be able to run it");
    assert!(fs::read(&copy).unwrap() == fs::read(agent_binary()).unwrap());

    let mut run = pod.command(&copy);
    run.arg("run").arg("--config").arg(pod.config().path("agent.toml"));
    pod.start_as(Part::Run, &run).wait_ready();
    let mut redis = pod.redis();
    install();
    assert_ne!(copy.metadata().unwrap().ino(), first.ino());
    assert_eq!(fs::read_dir(&volume).unwrap().count(), 1, "no temporary file stays");
    redis.run(&["PING"]);
    pod.wait_ready();
}

#[test]
fn install_names_a_destination_that_it_cannot_write() {
    let lab = Lab::new(&Server::newest());
    let file = lab.dir().join("in-the-way");
    fs::write(&file, "precious").unwrap();
    lab.cli(&["install", file.to_str().unwrap()]).assert_code(1).assert_says("in-the-way");
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
    lab.cli(&["install"]).assert_code(2);
}
