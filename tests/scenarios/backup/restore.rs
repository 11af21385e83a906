//! A restore happens once, into a group with no data, and never ends in an empty start.

use super::*;

#[test]
fn a_group_restores_keys_functions_and_users_once() {
    let lab = Lab::new(&Server::newest());
    let old = filled_pod(&lab, "old");
    old.redis().run(&["FUNCTION", "LOAD", LIBRARY]);
    old.redis().run(&["ACL", "SETUSER", "app", "on", ">app-secret", "~k:*", "+get"]);
    back_up(&old);
    old.crash();

    let group = lab.replication(2, 1);
    group.all().for_each(|pod| _ = pod.set("restore_url", directory(&lab)));
    group.pods[0].start().wait_not_ready("every member must show that it has no data");
    group.all().skip(1).for_each(|pod| _ = pod.start());
    group.wait_settled().router().assert_filled("k", KEYS);
    assert_eq!(group.primary().redis().query::<u8>(&["FCALL", "one", "0"]).unwrap(), 1);
    for pod in &group.pods {
        pod.access()
            .with_user("app", "app-secret")
            .connect(&pod.address())
            .unwrap()
            .run(&["GET", "k:1"]);
    }

    let primary = group.primary();
    let mut redis = primary.redis();
    redis.run(&["FLUSHALL"]);
    redis.run(&["SET", "later", "later"]);
    redis.run(&["WAIT", "1", "0"]);
    let holds_only_later = || {
        for pod in &group.wait_settled().pods {
            assert_eq!(pod.redis().query::<Vec<String>>(&["KEYS", "*"]).unwrap(), ["later"]);
            assert!(!pod.status().unwrap()["troubles"].to_string().contains("setting_ignored"));
        }
    };
    // The first member is the one that restores. It loses its volume while the other is away.
    group.pods.iter().for_each(|pod| _ = pod.crash());
    group.pods[0].wipe().start().wait_not_ready("member_silent");
    group.pods[1].start();
    holds_only_later();
}

#[test]
fn a_backup_that_cannot_be_restored_holds_the_gate_until_the_url_is_corrected() {
    let lab = Lab::new(&Server::newest());
    let old = filled_pod(&lab, "old");
    let [good, flipped, gone, newer, future, garbled] = [(); 6].map(|()| back_up(&old));
    let mut bytes = fs::read(snapshot_file(&flipped)).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(snapshot_file(&flipped), bytes).unwrap();
    fs::remove_file(snapshot_file(&gone)).unwrap();
    let edit = |backup: &str, change: &dyn Fn(&mut Value)| {
        let path = path_of(backup).join("manifest.json");
        let mut manifest = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        change(&mut manifest);
        fs::write(path, manifest.to_string()).unwrap();
    };
    edit(&newer, &|it| {
        (it["snapshots"][0]["rdb_format"], it["snapshots"][0]["server"]) =
            (70.into(), "redis-70.0.0".into())
    });
    edit(&future, &|it| it["format"] = 2.into());
    edit(&garbled, &|it| it["snapshots"] = "none".into());
    add_noise(&old, 6);
    let large = back_up(&old);
    old.cli(&["backups", "--verify", &flipped]).assert_code(1).assert_says("is damaged");
    old.cli(&["backups", "--verify", good.rsplit('/').next().unwrap()]).assert_ok();
    old.cli(&["backups", "20200101T000000Z"]).assert_code(1).assert_says("has no backup named");
    old.cli(&["backups", "--fence"]).assert_ok().assert_says("backup_damaged");

    let pod = lab.pod("new");
    pod.add_redis_config("maxmemory 5mb")
        .set("restore_url", format!("{}/typo", directory(&lab)))
        .start();
    assert_eq!(pod.wait_not_ready("typo")["cause"], "backup_missing");
    for (url, cause) in [
        (&flipped, "backup_damaged"),
        (&newer, "backup_too_new"),
        (&gone, "backup_damaged"),
        (&future, "backup_too_new"),
        (&garbled, "backup_damaged"),
        (&large, "backup_too_large"),
    ] {
        pod.set("restore_url", url).wait_not_ready(cause);
        assert!(pod.server_pid().is_none() && pod.get("/livez").unwrap().status == 200);
    }
    pod.cli(&["promote"]).assert_code(3);
    pod.set("restore_url", good).wait_ready();
    router(&lab, &pod).assert_filled("k", KEYS);
    assert!(!pod.data_dir().join("temp-redis-agent-restore").exists());

    pod.redis().run(&["FLUSHALL"]);
    pod.crash().start().wait_ready();
    assert_eq!(pod.redis().query::<u64>(&["DBSIZE"]).unwrap(), 0);
}

#[test]
fn a_server_that_has_run_is_not_restored_and_says_so() {
    let lab = Lab::new(&Server::oldest());
    let pod = filled_pod(&lab, "a");
    let backup = back_up(&pod);
    pod.redis().run(&["FLUSHALL"]);
    pod.crash().set("restore_url", backup).start().wait_ready();
    pod.wait_status("say so", |it| it["troubles"][0]["cause"] == "setting_ignored");
    assert_eq!(pod.redis().query::<u64>(&["DBSIZE"]).unwrap(), 0);
}
