//! Users from a mounted file, and users kept on the volume.

use redis_agent_tests::*;

use super::*;

const USERS: &str =
    "user app on >app-secret ~app:* +get +set +ping\nuser gone on >gone-secret +ping\n";

fn with_users(lab: &Lab, name: &str, text: &str) -> Pod {
    let pod = lab.pod(name);
    pod.secrets().write("users.acl", text);
    pod.set("acl_file", pod.secrets().path("users.acl")).start();
    pod
}

#[track_caller]
fn digest(pod: &Pod) -> Value {
    let status = pod.wait_status("have a digest", |it| it["secrets"]["acl_digest"].is_string());
    status["secrets"]["acl_digest"].clone()
}

#[test]
fn a_changed_file_applies_live_and_a_bad_one_changes_nothing() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = with_users(&lab, "a", &format!("{USERS}user default on nopass ~* +@all\n"));
        let user = |name: &str| lab.access().with_user(name, format!("{name}-secret"));
        let first = digest(pod.wait_ready());
        refuses(&pod, &lab.access().anonymous(), "NOAUTH").unwrap();
        let mut app = user("app").connect(&pod.address()).unwrap();
        assert!(app.query::<()>(&["DEL", "app:1"]).is_err());

        let next =
            "# team\nuser app on >app-secret ~app:* +del +ping\nuser new on >new-secret +ping\n";
        pod.secrets().write("users.acl", next);
        wait_for("the user to go", || refuses(&pod, &user("gone"), "WRONGPASS"));
        ping(&pod, &user("new")).unwrap();
        app.run(&["DEL", "app:1"]);
        pod.wait_status("have another digest", |it| it["secrets"]["acl_digest"] != first);

        let listing = || pod.redis().query::<Vec<String>>(&["ACL", "LIST"]).unwrap();
        let good = listing();
        for (text, cause, words) in [
            ("user app on >two halves-secret", "acl_invalid", "line 1"),
            ("", "acl_empty", "users.acl"),
            (
                "user app off\nuser zed on >zed-secret +no-such-command",
                "acl_invalid",
                "+no-such-command",
            ),
        ] {
            pod.secrets().write("users.acl", text);
            assert!(wait_failing(&pod, "acl", cause).contains(words));
            assert_eq!(listing(), good);
        }
        app.run(&["PING"]);
        // The last file would stop a server from starting.
        pod.kill(Part::Launch).start_part(Part::Launch).redis();
        ping(pod.wait_ready(), &user("new")).unwrap();
        assert_hidden(&pod, &["-secret"]);
    }
}

#[test]
fn members_with_the_same_users_have_the_same_digest_and_drift_is_undone() {
    let lab = Lab::new(&Server::preferring("redis-7.0"));
    let pod = with_users(&lab, "a", USERS);
    let saved_elsewhere =
        format!("\u{feff}{}", USERS.replace('\n', " \r\n").replace("+get", "+GET"));
    let twin = with_users(&lab, "b", &saved_elsewhere);
    assert_eq!(digest(&pod), digest(&twin));

    let mut redis = pod.redis();
    let before: Vec<String> = redis.query(&["ACL", "LIST"]).unwrap();
    redis.run(&["ACL", "SETUSER", "stranger", "on", "nopass", "+@all"]);
    redis.run(&["ACL", "SETUSER", "app", "+@all"]);
    redis.run(&["ACL", "DELUSER", "gone"]);
    pod.wait_for_log("removed \"stranger\"");
    wait_until("the users to be the file's", || {
        redis.query::<Vec<String>>(&["ACL", "LIST"]).unwrap() == before
    });
}

#[test]
fn users_in_the_store_survive_restarts_and_a_new_password() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let restored = "user default on nopass ~* +@all\nuser old on >old-secret +ping\n";
        std::fs::write(pod.data_dir().join("users.acl"), restored).unwrap();
        pod.set_all([("acl_store", "users.acl"), ("password_grace", "0")]).start().wait_ready();
        refuses(&pod, &lab.access().anonymous(), "NOAUTH").unwrap();
        pod.redis().run(&["ACL", "SETUSER", "made", "on", ">made-secret", "+ping"]);

        pod.secrets().write("password", NEW_PASSWORD);
        wait_for("the old password to go", || refuses(&pod, &lab.access(), "WRONGPASS"));
        wait_at_rest(&pod);
        pod.crash().start().wait_ready();
        for name in ["old", "made"] {
            ping(&pod, &lab.access().with_user(name, format!("{name}-secret"))).unwrap();
        }
        refuses(&pod, &lab.access(), "WRONGPASS").unwrap();
    }
}
