//! `scripts/upgrade-test`: a released agent and this one run side by side, on the same volumes.

use std::path::{Path, PathBuf};

use redis_agent_tests::*;

const KEYS: usize = 500;

fn main() {
    let released = std::env::args_os().nth(1).map(PathBuf::from).expect("give the released binary");
    standalone(&Lab::new(&Server::newest()), &released);
    up_and_back("replication", &Lab::new(&Server::oldest()).replication(3, 0), &released);
    up_and_back("sentinel", &Lab::new(&Server::newest()).replication(2, 3), &released);
    up_and_back("cluster", &Lab::new(&Server::newest()).cluster(3, 2), &released);
}

fn standalone(lab: &Lab, released: &Path) {
    let pod = lab.pod("redis");
    for (starts, agent) in [Some(released), None, Some(released)].into_iter().enumerate() {
        pod.set_agent(agent).start().wait_ready();
        assert_eq!(pod.redis().query::<usize>(&["INCR", "starts"]).unwrap(), starts + 1);
        pod.delete().assert_ok();
    }
    println!("standalone: each agent served what the other had stored");
}

fn up_and_back(topology: &str, group: &Group, released: &Path) {
    group.all().for_each(|pod| _ = pod.set_agent(Some(released)));
    group.start().wait_settled().router().fill("base", KEYS);
    let writer = group.writer();
    for agent in [None, Some(released)] {
        // As a StatefulSet does: the last pod first, each after the one before is ready.
        for pod in group.pods.iter().rev().chain(group.sentinels.iter().rev()) {
            pod.delete().assert_ok();
            pod.set_agent(agent).start().wait_ready();
            writer.wait_for_more(20);
        }
        group.wait_settled();
    }
    let written = writer.finish();
    group.router().assert_filled("base", KEYS);
    for pod in &group.pods {
        assert!(!pod.data_dir().join("set-aside").exists(), "{pod:?} set files aside");
    }
    println!("{topology}: none of {} acknowledged writes was lost", written.acks.len());
}
