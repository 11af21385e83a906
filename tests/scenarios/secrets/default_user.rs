//! The `default` line of `acl_file`, with and without `default_user_from_acl`.

use redis_agent_tests::*;

use super::*;

const APP: &str = "user app on >app-secret ~* &* +@all\n";

fn mount_users(pod: &Pod, default_rules: &str) {
    pod.secrets().write("users.acl", format!("{APP}user default {default_rules}\n"));
    pod.set("acl_file", pod.secrets().path("users.acl"));
}

/// The lab's clients log in as a user that works whatever the default user may do.
fn lab_of_app(server: &Server) -> Lab {
    let lab = Lab::new(server);
    lab.set_access(lab.access().with_user("app", "app-secret"));
    lab
}

fn as_default(pod: &Pod, password: &str) -> Access {
    pod.access().with_user("default", password)
}

fn denies(pod: &Pod, access: &Access, command: &[&str]) -> Result<()> {
    let reply = access.connect(&pod.address())?.query::<()>(command);
    ensure!(reply.as_ref().is_err_and(|error| error.to_string().contains("NOPERM")), "{reply:?}");
    Ok(())
}

/// Changes the agents' password, and waits until no user of any data server has the old one.
fn rotate_password(group: &Group<'_>) {
    let old = sha256_of(&group.pods[0], PASSWORD);
    group.all().for_each(|pod| pod.secrets().write("password", NEW_PASSWORD));
    for pod in &group.pods {
        wait_for("the old password to go", || {
            let users: Vec<String> = pod.connect()?.query(&["ACL", "LIST"])?;
            let mut agents = users.iter().filter(|user| user.starts_with("user redis-agent-"));
            ensure!(!agents.any(|user| user.contains(&old)), "{users:?}");
            Ok(())
        });
    }
    group.all().for_each(wait_at_rest);
    for pod in &group.pods {
        pod.redis().run(&["CLIENT", "KILL", "TYPE", "master"]);
    }
    group.wait_settled();
}

/// As the server computes it.
fn sha256_of(pod: &Pod, password: &str) -> String {
    let mut redis = pod.redis();
    redis.run(&["ACL", "SETUSER", "hashed", &format!(">{password}")]);
    let users: Vec<String> = redis.query(&["ACL", "LIST"]).unwrap();
    let line = users.iter().find(|user| user.starts_with("user hashed ")).unwrap();
    line.split(' ').find(|rule| rule.starts_with('#')).unwrap().to_owned()
}

#[test]
fn the_default_line_is_in_force_and_follows_the_file() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = lab_of_app(&server);
        let pod = lab.pod("a");
        mount_users(&pod, &format!("on >{PASSWORD} ~* &* +@all -flushall"));
        pod.set("default_user_from_acl", true).set("password_grace", "0").start().wait_ready();
        denies(&pod, &as_default(&pod, PASSWORD), &["FLUSHALL"]).unwrap();
        denies(&pod, &pod.access().with_user("redis-agent-admin", PASSWORD), &["FLUSHALL"])
            .unwrap();
        assert!(!pod.logs().contains("is ignored"), "{}", pod.logs());

        mount_users(&pod, "on >own-secret ~* +ping +get");
        wait_for("its own password", || ping(&pod, &as_default(&pod, "own-secret")));
        refuses(&pod, &as_default(&pod, PASSWORD), "WRONGPASS").unwrap();
        mount_users(&pod, "off");
        wait_for("it to be off", || refuses(&pod, &as_default(&pod, "own-secret"), "WRONGPASS"));
        pod.kill(Part::Serve).start_part(Part::Serve).wait_ready();
        pod.cli(&["set", "maxmemory-samples", "7"]).assert_ok();
        pod.cli(&["doctor"]).assert_ok();

        // With no line it has the agent's password, and follows that.
        pod.secrets().write("users.acl", APP);
        wait_for("the agent's password", || ping(&pod, &as_default(&pod, PASSWORD)));
        pod.secrets().write("password", NEW_PASSWORD);
        wait_for("the old one to go", || refuses(&pod, &as_default(&pod, PASSWORD), "WRONGPASS"));
        ping(&pod, &as_default(&pod, NEW_PASSWORD)).unwrap();
        refuses(&pod, &pod.access().anonymous(), "NOAUTH").unwrap();
        pod.wait_ready().delete().assert_ok();
    }
}

#[test]
fn a_restricted_default_user_loses_no_transaction_of_the_aof() {
    for server in ["redis-7.2", "redis-8.8", "valkey"].map(Server::preferring) {
        let lab = lab_of_app(&server);
        let pod = lab.pod("a");
        mount_users(&pod, "on >own-secret ~* +ping +get");
        let mut redis = pod.set("default_user_from_acl", true).start().wait_ready().redis();
        redis.run(&["EVAL", "redis.call('SET', 'a', 1) redis.call('SET', 'b', 1)", "0"]);
        pod.cli(&["pause"]).assert_ok();
        pod.delete().assert_ok();

        assert_eq!(pod.start().wait_ready().redis().query::<u32>(&["DBSIZE"]).unwrap(), 2);
        denies(&pod, &as_default(&pod, "own-secret"), &["SET", "a", "2"]).unwrap();
    }
}

#[test]
fn a_line_about_users_that_is_not_in_force_is_named() {
    let lab = Lab::new(&Server::oldest());
    let pod = lab.pod("a");
    let refusal = || {
        let output = pod.crash().start_part(Part::Launch).wait_for_exit(Part::Launch);
        assert_ne!(output.code, 0);
        output
    };
    pod.set("default_user_from_acl", true);
    refusal().assert_says("needs `acl_file`");
    mount_users(&pod, "off");
    pod.unset("password_file");
    refusal().assert_says("needs `password_file`");
    pod.unset("default_user_from_acl");
    refusal().assert_says("users.acl:2: acl_file restricts the default user");
    pod.set("password_file", pod.secrets().path("password"));
    if !lab.server.at_least(7, 0) {
        pod.secrets().write("users.acl", "user picky on >picky-secret +get (~log:* +set)\n");
        refusal().assert_says("users.acl, user \"picky\"");
    }

    mount_users(&pod, "off");
    pod.set_redis_config("user default off\nuser extra on\nmasteruser me\n").start().wait_ready();
    for words in [
        "users.acl:2: the line for \"default\" in acl_file is ignored; set `default_user_from_acl`",
        "redis.conf:1: `user` is ignored: it is set by the `password_file` setting, or by `acl_file` with `default_user_from_acl`",
        "redis.conf:2: `user` is ignored: it is set by the `acl_file` setting",
        "redis.conf:3: `masteruser` is ignored: it is set by the `replication_user` setting",
    ] {
        pod.wait_for_log(words);
    }
    pod.wait_status("have read the users", |it| it["secrets"]["acl_digest"].is_string());
    pod.secrets().write("users.acl", "\n\nuser redis-agent-admin on nopass +@all\n");
    pod.wait_for_log("users.acl:3: the line for \"redis-agent-admin\" in acl_file is ignored");
    refuses(&pod, &lab.access().with_user("redis-agent-admin", "any"), "WRONGPASS").unwrap();
    assert_hidden(&pod, &["picky-secret", "app-secret"]);
}

#[test]
fn a_group_with_sentinels_takes_the_setting_pod_by_pod() {
    let lab = lab_of_app(&Server::preferring("redis-7.4"));
    let group = lab.replication(2, 3);
    for pod in group.all() {
        // The agents' password gets in as this user, and may then do nothing that they need.
        mount_users(pod, &format!("on >{PASSWORD} ~* +@read"));
        pod.set("password_grace", "1s");
    }
    let writer = group.start().wait_settled().writer();
    let old = group.primary();
    let other = &group.others(&old)[0];
    for (pod, primary) in [(other, &old), (&old, other)] {
        pod.delete().assert_ok();
        assert_eq!(group.primary(), *primary);
        pod.set("default_user_from_acl", true).start();
        group.wait_settled();
        denies(pod, &as_default(pod, PASSWORD), &["INFO"]).unwrap();
    }
    // The Sentinels' agents still lack the setting.
    wait_at_rest(group.sentinels[0].crash().wipe().start().wait_ready());
    group.pods.iter().for_each(|pod| mount_users(pod, "off"));
    rotate_password(&group);
    writer.finish();
    other.crash();
    old.wait_role("primary");
}

#[test]
fn a_cluster_whose_default_user_is_off_moves_slots_and_changes_its_password() {
    let lab = lab_of_app(&Server::preferring("redis-7.2"));
    let mut group = lab.cluster(3, 1);
    let prepare = |pod: &Pod| {
        mount_users(pod, "off");
        pod.set("default_user_from_acl", true).set("password_grace", "1s");
    };
    group.all().for_each(prepare);
    group.start().wait_settled().router().fill("key", 200);
    let added = [group.add_to_shard("s3"), group.add_to_shard("s3")];
    group.publish();
    for pod in &added {
        prepare(pod);
        pod.start();
    }
    let old = group.wait_settled().primary_of("s3");
    wait_until("the new shard to have its share", || old.slot_count().is_ok_and(|n| n == 4096));
    // What an agent leaves that dies in an atomic migration.
    let leftover = ["ACL", "SETUSER", "redis-agent-replica:lab:s9", "on", &format!(">{PASSWORD}")];
    old.redis().run(&leftover);
    rotate_password(&group);
    // And what one leaves that has yet to get the new password.
    old.redis().run(&leftover);
    let stale = old.access().with_user(leftover[2], PASSWORD);
    wait_for("the old password to go again", || refuses(&old, &stale, "WRONGPASS"));
    old.delete().assert_ok();
    assert_ne!(group.primary_of("s3"), old);
    group.router().assert_filled("key", 200);
}
