use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use redis_agent_tests::*;

use super::openapi::assert_status_is_described;

const NEW_PASSWORD: &str = "marker-of-the-next-password";

fn everything_shown_by(pod: &Pod) -> String {
    let commands: [&[&str]; 14] = [
        &["status"],
        &["status", "--json"],
        &["render"],
        &["doctor"],
        &["probe", "ready"],
        &["probe", "live"],
        &["role"],
        &["reload"],
        &["switchover", "--to", "nobody"],
        &["leave", "--member", "nobody"],
        &["rebalance"],
        &["set", "requirepass", NEW_PASSWORD],
        &["set", "no-such-directive", "1"],
        &["cancel"],
    ];
    let mut shown: Vec<String> = commands
        .iter()
        .map(|args| pod.cli(args))
        .map(|output| output.stdout + &output.stderr)
        .collect();
    shown.extend(
        ["/readyz", "/metrics", "/v1/status", "/role"].map(|path| pod.get(path).unwrap().body),
    );
    let processes = [Part::Launch, Part::Serve]
        .into_iter()
        .filter(|part| pod.is_running(*part))
        .flat_map(|part| pod.members(part));
    shown.extend(
        processes.filter_map(|pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()),
    );
    shown.extend([
        pod.logs(),
        readable_by_others(&pod.run_dir()),
        readable_by_others(&pod.data_dir()),
    ]);
    shown.join("\n")
}

fn readable_by_others(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| readable_by_others(&entry.path())).collect(),
        Err(_) if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o044 != 0) => {
            String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
        }
        Err(_) => String::new(),
    }
}

#[test]
fn no_secret_shows_on_any_path_of_failure() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    group.start().wait_settled();
    let pod = group.primary();
    let check = |state: &str| {
        let shown = everything_shown_by(&pod);
        assert_status_is_described(&pod);
        assert!(shown.contains("requirepass"), "the commands printed nothing");
        for secret in [PASSWORD, NEW_PASSWORD, TOKEN, "PRIVATE KEY-----"] {
            let line = shown.lines().find(|line| line.contains(secret));
            assert_eq!(line, None, "{state}");
        }
    };
    check("healthy");

    // The server echoes a bad line, and the arguments of a command that it refuses.
    pod.redis().run(&["ACL", "SETUSER", "default", "-acl", "-config"]);
    pod.secrets().write("password", NEW_PASSWORD);
    pod.add_redis_config(&format!(
        "masterauth {NEW_PASSWORD} extra\nuser someone on >{NEW_PASSWORD} +nonsense"
    ));
    pod.tls().write("tls.crt", pod.tls().read("tls.key"));
    check("with bad input and refused commands");

    pod.crash().start();
    pod.wait_for_exit(Part::Launch);
    wait_for("the sidecar to listen", || pod.status());
    check("after a failed launch");
}

#[test]
fn a_password_in_the_wrong_place_is_not_repeated() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let check = |what: &str, commands: &[&str], output: Output| {
            let shown: String = commands.iter().map(|it| pod.cli(&[it]).to_string()).collect();
            let shown = format!("{shown}{}{}", output.stdout, output.stderr);
            assert!(output.code != 0 && !shown.contains(NEW_PASSWORD), "{what}: {shown}");
        };
        for line in [
            "PASSWORD",
            "requirepas PASSWORD",
            "requirepass\"PASSWORD\"",
            "requirepass 'PASSWORD",
            "user app on PASSWORD",
            "user app on >two PASSWORD",
            "user app on #PASSWORD",
            "user app on <PASSWORD",
            "user app (>PASSWORD",
            "rename-command NOSUCH PASSWORD",
        ] {
            pod.set_redis_config(line.replace("PASSWORD", NEW_PASSWORD));
            check(line, &["render"], pod.cli(&["launch"]));
        }
        let file = pod.secrets().path("next");
        pod.secrets().write("next", NEW_PASSWORD);
        let (file, url) = (file.to_str().unwrap(), format!("user:{NEW_PASSWORD}@a.test"));
        for flags in [
            &["--acl-file", file][..],
            &["--tls-key-file", file],
            &["--tls-ca-file", file],
            &["--sentinel-password-variable", NEW_PASSWORD],
            &["--topology", "replication", "--peers", &url],
        ] {
            // A pod that has launched before would fall back on its last good input.
            let pod = lab.pod(flags[0].trim_start_matches('-'));
            check(flags[0], &[], pod.cli(&[&["launch"], flags].concat()));
        }
    }
}

#[test]
fn outside_text_adds_no_line_to_the_config_the_users_or_the_log() {
    const HOSTILE: &str = "a\"b'\\\r\nuser forged on nopass\n\x1b[2J\u{7f} # ";
    let lab = Lab::new(&Server::oldest());
    lab.set_access(lab.access().with_password(HOSTILE));
    let pod = lab.pod("a");
    pod.secrets().write("password", HOSTILE);
    pod.set("acl_store", "users.acl");
    pod.set_redis_config(r#"proc-title-template "{title}\nuser forged on nopass\n""#);
    pod.start().wait_ready();
    assert!(pod.log(Part::Launch).contains("starts or ends with white space"));
    let mut redis = pod.redis();
    assert_eq!(redis.config("masterauth").unwrap(), HOSTILE);
    assert_eq!(redis.query::<Vec<String>>(&["ACL", "USERS"]).unwrap(), ["default"]);

    // The complaint about a missing file repeats its name.
    pod.set_redis_config(r#"include "x\nforged\x1b[2J""#);
    pod.wait_for_log("forged");
    let shown = pod.log(Part::Serve) + &pod.get("/metrics").unwrap().body;
    assert!(!shown.contains("\nforged") && !shown.contains('\x1b'), "{shown}");
}
