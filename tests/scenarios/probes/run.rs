//! `run`: the server and its agent in one process tree.

use anyhow::Context;
use redis_agent_tests::*;

fn running_pod(lab: &Lab) -> Pod {
    let pod = lab.pod("a");
    pod.start_part(Part::Run).wait_ready();
    pod
}

/// The child of `run` that is its `serve`.
fn sidecar_of(pod: &Pod) -> Option<u32> {
    let is_serve = |pid: &u32| {
        let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        words.split(|byte| *byte == 0).any(|word| word == b"serve")
    };
    pod.members(Part::Run).into_iter().find(is_serve)
}

#[test]
fn a_signal_stops_the_server_cleanly_and_keeps_the_data() {
    for (server, signal) in Server::spread().iter().zip([Signal::TERM, Signal::INT, Signal::TERM]) {
        let lab = Lab::new(server);
        let pod = running_pod(&lab);
        pod.redis().run(&["SET", "a", "kept"]);
        pod.signal(Part::Run, signal);
        wait_until("the whole tree to end", || pod.members(Part::Run).is_empty());
        pod.wait_for_exit(Part::Run).assert_ok().assert_says("bye bye");

        pod.start_part(Part::Run).wait_ready();
        assert_eq!(pod.redis().query::<String>(&["GET", "a"]).unwrap(), "kept");
    }
}

#[test]
fn the_death_of_the_server_ends_run_with_a_failure() {
    let lab = Lab::new(&Server::newest());
    let pod = running_pod(&lab);
    pod.signal_server(Signal::KILL);
    wait_until("the whole tree to end", || pod.members(Part::Run).is_empty());
    assert_ne!(pod.wait_for_exit(Part::Run).code, 0);
}

#[test]
fn a_crash_of_the_agents_half_is_restarted_and_leaves_the_server_alone() {
    let lab = Lab::new(&Server::oldest());
    let pod = running_pod(&lab);
    let mut redis = pod.redis();
    for _ in 0..2 {
        let crashed = sidecar_of(&pod).unwrap();
        send_signal(crashed, Signal::KILL);
        wait_for("a new sidecar", || {
            sidecar_of(&pod).filter(|pid| *pid != crashed).context("none")
        });
        pod.wait_ready();
    }
    redis.run(&["PING"]);
}

#[test]
fn run_passes_arguments_on_to_the_server() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start_as(Part::Run, &pod.agent(&["run", "--port", "7001", "--", "--hz", "13"]));
    wait_for("readiness", || pod.get("/readyz")?.expect(200));
    let mut redis = pod.access().connect(&format!("{}:7001", pod.ip())).unwrap();
    assert_eq!(redis.config("hz").unwrap(), "13");
}

#[test]
fn run_fails_with_the_cause_when_the_server_cannot_start() {
    let lab = Lab::new(&Server::newest());
    let (typo, keyless) = (lab.pod("typo"), lab.pod("keyless"));
    typo.set("topolgy", "cluster").start_part(Part::Run);
    typo.wait_for_exit(Part::Run).assert_code(2).assert_says("topology");

    keyless.tls().remove("tls.key");
    keyless.start_part(Part::Run);
    wait_until("the whole tree to end", || !keyless.is_running(Part::Run));
    assert_eq!(keyless.members(Part::Run), [0; 0]);
    assert_ne!(keyless.wait_for_exit(Part::Run).assert_says("tls.key").code, 0);
}
