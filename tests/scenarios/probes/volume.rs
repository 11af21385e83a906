//! A data volume that answers nothing.

use std::process::Command;

use redis_agent_tests::*;

use super::{assert_live, assert_ready_with_trouble, troubles};

#[test]
fn isolated_a_hung_volume_delays_no_probe_and_ends_the_primarys_role() {
    let lab = Lab::isolated(&Server::newest());
    let group = lab.replication(1, 0);
    let pod = group.start().wait_settled().primary();
    let volume = pod.data_dir();
    // Every access waits for a file system that nothing serves, until this process ends.
    let script = r#"exec 3<>/dev/fuse
        mount -c -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung "$0"
        echo mounted; exec sleep 600"#;
    let hang = lab.spawn(Command::new("sh").args(["-ec", script]).arg(&volume));
    hang.wait_for_text("mounted");

    assert_ready_with_trouble(&pod, "volume_stalled");
    let series = r#"redis_agent_trouble{cause="volume_stalled"}"#;
    assert_eq!(pod.metric(series).unwrap(), 1.0);
    assert_live(&pod);
    wait_for("`probe ready`", || pod.cli(&["probe", "ready"]).ok());
    pod.cli(&["status"]).assert_ok().assert_says("volume_stalled");
    pod.cli(&["doctor"]).assert_code(1).assert_says("volume_stalled");
    // Under this profile the server's config depends on the volume's files.
    let mut probe = pod.agent(&["probe", "live", "--profile", "opstree"]);
    probe.env("SETUP_MODE", "standalone").env("PERSISTENCE_ENABLED", "true");
    lab.spawn(&probe).finish().assert_ok();

    assert_ready_with_trouble(&pod, "reconcile_stalled");
    wait_until("the role to expire", || {
        pod.get("/role").unwrap().body.contains("role_unconfirmed")
    });
    pod.get("/primary").unwrap().expect(503).unwrap();

    lab.spawn(Command::new("umount").args(["-c", "-l"]).arg(&volume)).finish().assert_ok();
    drop(hang);
    pod.wait_role("primary");
    wait_until("no trouble", || troubles(&pod).is_empty());
}
