use redis_agent_tests::*;

use super::ready_pod;

#[test]
fn the_mark_of_a_drain_ends_at_resume_or_the_next_start() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.cli(&["drain"]).assert_code(0);
    pod.wait_not_ready("draining");
    pod.cli(&["resume"]).assert_code(0);
    pod.wait_ready();
    pod.cli(&["drain", "--stop"]).assert_code(0);
    pod.wait_for_exit(Part::Launch).assert_code(0);
    pod.cli(&["drain", "--stop"]).assert_code(0).assert_says("no server is running");
    pod.start_part(Part::Launch).wait_ready();
}

#[test]
fn a_drain_needs_neither_the_sidecar_nor_good_settings() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.redis().run(&["SET", "kept", "yes"]);
    pod.kill(Part::Serve).set("prot", 1);
    pod.cli(&["drain", "--stop"]).assert_code(0);
    pod.wait_for_exit(Part::Launch).assert_code(0);
    pod.unset("prot").start().wait_ready();
    assert_eq!(pod.redis().query::<String>(&["GET", "kept"]).unwrap(), "yes");
}

#[test]
fn a_server_that_refuses_to_stop_during_its_first_aof_is_asked_again() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.set_redis_config("appendonly no\nsave \"\"\nrdb-key-save-delay 20000")
            .start()
            .wait_ready();
        let mut router = lab.router(Route::Writable(vec![pod.clone()]));
        router.fill("k", 100);
        pod.redis().run(&["CONFIG", "SET", "appendonly", "yes"]);
        pod.cli(&["drain", "--stop"]).assert_code(0);
        pod.wait_for_exit(Part::Launch).assert_code(0);
        pod.set_redis_config("appendonly yes").start_part(Part::Launch).wait_ready();
        router.fresh().assert_filled("k", 100);
    }
}

#[test]
fn a_server_that_cannot_save_is_left_running_with_its_data() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set("drain_timeout", "2s")
        .set_redis_config("appendonly no\nsave 3600 1")
        .start()
        .wait_ready();
    pod.redis().run(&["SET", "only", "in memory"]);
    std::fs::create_dir(pod.data_dir().join("dump.rdb")).unwrap();
    pod.cli(&["drain", "--stop"]).assert_code(1).assert_says("did not stop");
    assert_eq!(pod.redis().query::<String>(&["GET", "only"]).unwrap(), "in memory");
}
