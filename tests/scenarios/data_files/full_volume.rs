//! A volume that fills up under a running server.

use std::io::{self, Read};

use super::*;

fn wait_rewritten(pod: &Pod, count: &str) {
    wait_for("the rewrite", || {
        let info = pod.info()?;
        info.expect("aof_rewrites", count)?.expect("aof_rewrite_in_progress", "0").map(drop)
    });
}

/// The first hook runs before the volume is full, and the second before there is room again.
fn pod_with_a_gap(lab: &Lab, before: fn(&Pod), while_full: fn(&Pod)) -> Pod {
    let pod = lab.pod("a");
    let mut mount = Command::new("mount");
    mount.args(["-t", "tmpfs", "-o", "size=8m", "volume"]).arg(pod.data_dir());
    lab.spawn(&mount).finish().assert_ok();
    let mut redis = pod.start().wait_ready().redis();
    // The server leaves the gap only in a file that it has opened for a rewrite.
    redis.run(&["BGREWRITEAOF"]);
    wait_rewritten(&pod, "1");
    fill(lab, &pod, "before");
    before(&pod);

    let ballast = pod.data_dir().join("ballast");
    let mut file = fs::File::create(&ballast).unwrap();
    io::copy(&mut io::repeat(0).take(16 << 20), &mut file).unwrap_err();
    drop(file);
    redis.run(&["SET", "large", &"x".repeat(70_000)]);
    wait_for("the write to fail", || pod.info()?.expect("aof_last_write_status", "err").map(drop));
    redis.query::<()>(&["DEL", "large"]).unwrap_err();
    while_full(&pod);
    fs::remove_file(ballast).unwrap();
    wait_for("writes to work again", || redis.query::<()>(&["DEL", "large"]));
    fill(lab, &pod, "after");
    pod
}

#[test]
fn isolated_drain_mends_the_aof_that_a_dead_sidecar_saw_fail() {
    let lab = Lab::isolated(&Server::newest());
    let pod = pod_with_a_gap(
        &lab,
        |_| {},
        |pod| {
            let record = || fs::read_to_string(pod.run_dir().join("aof-watch.json"));
            wait_until("the sidecar to see it", || record().is_ok_and(|it| it.contains("Failing")));
            pod.kill(Part::Serve);
        },
    );
    // Now the server shows no trace of the failure.
    pod.redis().run(&["CONFIG", "RESETSTAT"]);
    pod.cli(&["drain"]).assert_ok();
    pod.crash().start().wait_ready();
    assert_holds(&pod, &["before", "after"]);
}

#[test]
fn isolated_a_gap_that_nobody_saw_arise_is_found_by_its_size_and_mended_once() {
    for server in Server::all().into_iter().filter(|server| server.at_least(7, 0)) {
        let lab = Lab::isolated(&server);
        let pod = pod_with_a_gap(&lab, |pod| _ = pod.kill(Part::Serve), |_| {});
        pod.redis().run(&["CONFIG", "RESETSTAT"]);
        for batch in ["mended", "again"] {
            pod.cli(&["drain"]).assert_ok();
            assert_eq!(&pod.info().unwrap()["aof_rewrites"], "1", "{server}");
            fill(&lab, &pod, batch);
        }
        pod.crash().start().wait_ready();
        assert_holds(&pod, &["before", "after", "mended", "again"]);
    }
}

#[test]
fn isolated_the_aof_loads_after_its_volume_was_full() {
    let lab = Lab::isolated(&Server::newest());
    let pod = pod_with_a_gap(&lab, |_| {}, |pod| _ = pod.wait_not_ready(""));
    wait_rewritten(&pod, "2");
    pod.wait_for_log("gap in the AOF").crash().start().wait_ready();
    assert_holds(&pod, &["before", "after"]);
}
