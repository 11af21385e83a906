//! Turning the AOF on and off.

use super::*;

#[test]
fn the_aof_is_turned_on_over_a_snapshot_and_off_again() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let backup = backup_by(&lab, &pod, "restored");
        fs::write(pod.data_dir().join("temp-77.rdb"), "half a save").unwrap();

        // No sidecar: the data must be safe by `launch` alone.
        pod.set_redis_config("appendonly yes\nappendfsync always\nsave \"\"\n");
        pod.start_part(Part::Launch);
        fill(&lab, &pod, "appended");
        assert_holds(&pod, &["restored", "appended"]);
        assert_eq!(fs::read(pod.data_dir().join("dump.rdb")).unwrap(), backup);
        assert!(!pod.data_dir().join("temp-77.rdb").exists());

        pod.crash().set_redis_config("appendonly no\nsave \"\"\n").start().wait_ready();
        assert_holds(&pod, &["restored", "appended"]);
        wait_until("the AOF to be set aside", || !set_aside(&pod).is_empty());
        assert_eq!(pod.redis().config("appendonly").unwrap(), "no");
        pod.crash().start().wait_ready();
        assert_holds(&pod, &["restored", "appended"]);
    }
}

#[test]
fn a_stale_aof_does_not_hide_a_later_snapshot() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.start_bare_tls_server(&["--appendonly", "yes"]);
        fill(&lab, &pod, "early");
        let mut connection = pod.redis();
        connection.run(&["CONFIG", "SET", "appendonly", "no"]);
        let mut second = || connection.query::<(u64, u64)>(&["TIME"]).unwrap().0;
        let turned_off = second();
        fill(&lab, &pod, "late");
        wait_until("the next second", || second() > turned_off);
        pod.redis().run(&["SAVE"]);
        let stale = fs::read(open_aof(pod.crash())).unwrap();
        pod.set_redis_config("appendonly yes\n").start().wait_ready();
        assert_holds(&pod, &["early", "late"]);
        assert!(set_aside(&pod).contains(&stale));
    }
}

#[test]
fn an_aof_under_the_other_letter_case_is_loaded() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.start_bare_tls_server(&["--appendonly", "yes", "--appendfilename", "Appendonly.aof"]);
        fill(&lab, &pod, "k");
        pod.crash().start().wait_ready();
        assert_holds(&pod, &["k"]);
    }
}

#[test]
fn deleted_keys_do_not_return_from_an_old_snapshot() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    backup_by(&lab, &pod, "k");
    pod.set_redis_config("appendonly yes\nsave \"\"\n").start().wait_ready();
    let mut connection = pod.redis();
    let mut second = || connection.query::<(u64, u64)>(&["TIME"]).unwrap().0;
    let saved = second();
    wait_until("the next second", || second() > saved);
    connection.run(&["FLUSHALL"]);
    connection.run(&["BGREWRITEAOF"]);
    wait_aof_whole(&pod);
    pod.crash().start().wait_ready();
    assert_holds(&pod, &[]);
}

#[test]
fn a_clean_restart_moves_nothing_and_reports_the_position() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    group.start().wait_settled();
    let (primary, replica) = (&group.pods[0], &group.pods[1]);
    fill(&lab, primary, "k");
    primary.redis().run(&["WAIT", "1", "0"]);
    let written = primary.info().unwrap();
    replica.wait_status("record its AOF", |status| status["state"]["data"]["aof_current"] == true);
    wait_aof_whole(replica);
    replica.delete();
    let before = set_aside(replica);
    let data = replica.start().wait_ready().status().unwrap()["launch"]["data"].clone();
    assert_eq!((&data["source"], &data["has_keys"]), (&"aof".into(), &true.into()));
    assert_eq!(data["position"]["replication_id"], written["master_replid"]);
    assert!(data["position"]["offset"].as_u64() >= written.number("master_repl_offset").ok());
    assert_eq!(set_aside(replica), before);
}

#[test]
fn the_aof_goes_off_and_on_under_a_running_server() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        fill(&lab, pod.set_redis_config("save \"\"\n").start().wait_ready(), "before");
        pod.set_redis_config("save \"\"\nappendonly no\n");
        wait_until("the AOF to be set aside", || !set_aside(&pod).is_empty());
        fill(&lab, &pod, "between");
        pod.set_redis_config("save \"\"\nappendonly yes\n");
        wait_aof_whole(&pod);
        fill(&lab, &pod, "after");
        assert_holds(pod.crash().start().wait_ready(), &["before", "between", "after"]);
    }
}
