//! A new password, and the users that members log in as.

use std::os::unix::fs::PermissionsExt;

use redis_agent_tests::*;

use super::*;

#[test]
fn both_passwords_work_until_the_grace_period_ends() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let (old, new) = (lab.access(), lab.access().with_password(NEW_PASSWORD));
        pod.start().wait_ready().secrets().write("password", format!("{NEW_PASSWORD}\r\n"));
        wait_rotation(&pod, "password_rotation", "using_new");
        // The rotation outlives the pod.
        pod.crash().set("password_grace", "1h").start().wait_ready();
        ping(&pod, &new).unwrap();
        let mut held = pod.redis();

        pod.kill(Part::Serve).set("password_grace", "200ms").start_part(Part::Serve);
        wait_for("the old password to go", || refuses(&pod, &old, "WRONGPASS"));
        wait_at_rest(pod.wait_ready());
        assert_eq!(held.config("masterauth").unwrap(), NEW_PASSWORD);
        assert!(!pod.data_dir().join("redis-agent-rotation.json").exists());
        assert_hidden(&pod, &[PASSWORD, "52d1 "]);
    }
}

#[test]
fn status_shows_the_clients_that_still_have_the_old_password() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let (old, new) = (lab.access(), lab.access().with_password(NEW_PASSWORD));
        let mut early = pod.start().wait_ready().redis();
        wait_for("a connection that is clearly older than the change", || {
            let client: String = early.query(&["CLIENT", "INFO"])?;
            ensure!(!(0..4).any(|age| client.contains(&format!(" age={age} "))), "{client}");
            Ok(())
        });
        assert!(!pod.cli(&["status"]).says("Logins"));

        pod.secrets().write("password", NEW_PASSWORD);
        wait_rotation(&pod, "password_rotation", "using_new");
        let _late = new.connect(&pod.address()).unwrap();
        pod.cli(&["status"]).assert_says("logged in with the old password: 1, from 127.");
        drop(early);
        wait_until("the old connection to go", || pod.cli(&["status"]).says("No connection"));

        pod.kill(Part::Serve).set("password_grace", "200ms").start_part(Part::Serve);
        wait_for("the old password to go", || refuses(&pod, &old, "WRONGPASS"));
        wait_at_rest(&pod);
        pod.cli(&["status"]).assert_says("failed to log in");
    }
}

#[test]
fn nothing_opens_the_server() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    let closed = || refuses(&pod, &lab.access().anonymous(), "NOAUTH");
    pod.start().wait_ready().secrets().write("password", "\n");
    wait_failing(&pod, "password", "secret_empty");
    closed().unwrap();
    pod.secrets().remove("password");
    wait_failing(&pod, "password", "file_missing");
    assert!(!pod.log(Part::Serve).contains("Sentinel"), "there are none to speak of");
    pod.kill(Part::Launch).kill(Part::Serve).start().wait_ready();
    closed().unwrap();

    pod.redis().run(&["ACL", "SETUSER", "default", "nopass"]);
    wait_for("the agent to close the server again", closed);
    for file in pod.run_dir().read_dir().unwrap().flatten().filter(|it| it.path().is_file()) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }

    let refusal = pod.crash().start_part(Part::Launch).wait_for_exit(Part::Launch);
    assert_ne!(refusal.assert_says("secrets/password: No such file").code, 0);
}

#[test]
fn a_new_token_replaces_the_old_at_once() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    let reload =
        |token| pod.request("POST", "/v1/actions/reload").over(pod.access()).bearer(token).send();
    pod.start().wait_ready().secrets().write("token", " next-token \n");
    wait_for("the new token to work", || reload("next-token")?.expect(200));
    reload(TOKEN).unwrap().expect(401).unwrap();
}

#[test]
fn a_password_from_a_variable_changes_by_replacing_one_pod_at_a_time() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = lab.replication(2, 0);
    for pod in group.all() {
        pod.unset("password_file")
            .set_all([("password_variable", "PASS"), ("password_grace", "1s")]);
        pod.set_env("PASS", PASSWORD).start();
    }
    let (old, new) = (lab.access(), lab.access().with_password(NEW_PASSWORD));
    let [primary, replica] = &group.pods[..] else { unreachable!() };
    replica.wait_ready().crash().set_env("PASS", NEW_PASSWORD).start().wait_ready();
    wait_rotation(replica, "password_rotation", "using_old");
    old.connect(&primary.address()).unwrap().run(&["SET", "key", "kept"]);

    primary.wait_ready().delete().assert_ok();
    primary.set_env("PASS", NEW_PASSWORD).start();
    for pod in group.all() {
        wait_for("the old password to go", || refuses(pod, &old, "WRONGPASS"));
        let mut redis = new.connect(&pod.wait_ready().address()).unwrap();
        assert_eq!(redis.query::<String>(&["GET", "key"]).unwrap(), "kept");
    }
}

#[test]
fn a_rolling_restart_moves_from_the_default_user_to_narrow_ones() {
    let lab = Lab::new(&Server::oldest());
    let group = lab.replication(2, 1);
    for pod in group.all() {
        pod.set_all([("replication_user", "default"), ("sentinel_user", "default")]);
    }
    let primary = group.start().wait_settled().primary();
    let clients = || primary.redis().query::<String>(&["CLIENT", "LIST"]).unwrap();
    assert!(!clients().contains("user=redis-agent-"));

    for pod in group.others(&primary).iter().chain(&group.sentinels) {
        pod.crash().unset("replication_user").unset("sentinel_user").start();
        group.wait_settled();
    }
    for user in ["redis-agent-replica:lab", "redis-agent-sentinel:lab"] {
        assert!(clients().contains(&format!("user={user}")), "{}", clients());
        let mut narrow =
            lab.access().with_user(user, PASSWORD).connect(&primary.address()).unwrap();
        for command in [&["GET", "key"][..], &["FLUSHALL"], &["CONFIG", "GET", "masterauth"]] {
            assert!(narrow.query::<()>(command).unwrap_err().to_string().contains("NOPERM"));
        }
    }
}
