//! Input that is empty, or could mean two things, is refused and changes nothing.

use redis_agent_tests::*;
use serde_json::json;

use super::{post, ready_pod};

#[test]
fn an_empty_name_never_turns_an_action_on_this_pod() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let primary = group.start().wait_settled().primary();
    for (action, flag, field) in [
        ("leave", "--member", "member"),
        ("leave", "--shard", "shard"),
        ("leave", "--peers", "peers"),
        ("join", "--member", "member"),
        ("switchover", "--to", "to"),
        ("switchover", "--expect-primary", "expect_primary"),
    ] {
        for blank in ["", " \t"] {
            primary
                .cli(&[action, flag, blank])
                .assert_code(2)
                .assert_says(&format!("{flag} is empty"));
            let answer = post(&primary, action).json(json!({ field: blank })).send().unwrap();
            assert!(
                answer.status == 400 && answer.body.contains(&format!("`{field}` is empty")),
                "{answer}"
            );
        }
    }
    for (request, text) in [
        (post(&primary, "leave?member=other"), "unknown field"),
        (post(&primary, "leave").json(json!({"membre": "other"})), "unknown field"),
        (post(&primary, "leave").json(r#"{"member": "other", "member": null}"#), "twice"),
        (post(&primary, "leave").json(json!({"member": "a", "shard": "b"})), "name one of them"),
        (post(&primary, "leave").json(json!({"action": "join"})), "the path names another"),
        (post(&primary, "leave?wait=-1"), "not a length of time"),
        (post(&primary, "leave?wait=NaN"), "not a length of time"),
        (post(&primary, "pause").json(json!({"seconds": ""})), "bad body"),
        (post(&primary, "pause").json(json!({"seconds": 0})), "would end at once"),
        (primary.request("GET", "/replica?max_lag="), "max_lag"),
        (primary.request("GET", "/replica?maxlag=1s"), "write max_lag"),
        (primary.request("GET", "/replica?max_lag=1s&max_lag=1gb"), "duplicate"),
        (primary.request("GET", "/v1/status?brief="), "brief"),
    ] {
        let answer = request.send().unwrap();
        assert!(answer.status == 400 && answer.body.contains(text), "{text}: {answer}");
    }
    assert!(primary.status().unwrap()["action"].is_null());
    wait_for("a replica", || group.others(&primary)[0].get("/replica?from=haproxy")?.expect(200));
    assert_eq!(group.wait_settled().primary(), primary);
}

#[test]
fn every_flag_of_every_command_refuses_a_blank_value() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    // Should a blank `--config` get through, the command still stays within this pod.
    pod.set_env("REDIS_AGENT_BIND", &pod.ip().to_string())
        .set_env("REDIS_AGENT_RUN_DIR", pod.run_dir().to_str().unwrap())
        .set_env("REDIS_AGENT_DATA_DIR", pod.data_dir().to_str().unwrap());
    let help = lab.cli(&["-h"]).assert_ok().stdout;
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let mut refused = 0;
    for command in rows.map_while(|row| row.split_whitespace().next()).filter(|it| *it != "help") {
        let needs: &[&str] = match command {
            "install" => &[lab.dir().to_str().unwrap()],
            "probe" => &["live"],
            "account" => &["name"],
            "set" => &["save", ""],
            "completions" => &["bash"],
            _ => &[],
        };
        // `cli` passes `-h` on, as the host.
        let asks_for_help = if command == "cli" { "--help" } else { "-h" };
        let help = lab.cli(&[command, asks_for_help]).assert_ok().stdout;
        let flags = help.lines().filter_map(|line| line.trim().split_once(" <"));
        let flags = flags.map(|(flag, _)| flag).filter(|flag| flag.starts_with("--"));
        let outlives_bad_settings = ["serve", "probe"].contains(&command);
        for flag in
            flags.chain(["--role-label"]).filter(|it| !outlives_bad_settings || *it == "--url")
        {
            let args = [&[command, flag, " "], needs].concat();
            pod.cli(&args).assert_code(2).assert_says(flag);
            refused += 1;
        }
    }
    assert!(refused > 50, "only {refused} flags were found");
    pod.cli(&["account", "--delete", ""]).assert_code(2).assert_says("<NAME> is empty");

    pod.cli(&["probe", "live", "--role-label", ""]).assert_ok();
    pod.start_as(Part::Serve, &pod.agent(&["serve", "--role-label", ""]));
    pod.wait_not_ready("is empty");
}

#[test]
fn a_flag_or_a_length_with_two_meanings_is_refused() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    for (args, text) in [
        (&["pause", "--for", "10M"][..], "minutes or months"),
        (&["pause", "--wait", "1M"], "minutes or months"),
        (&["pause", "--for", "0"], "would end at once"),
        (&["pause", "--for", "1m", "--for", "2m"], "multiple times"),
        (&["leave", "--peers", "a", "--peers", "b"], "--peers is given twice"),
        (&["--peers", "a", "leave", "--peers", "b"], "--peers is given twice"),
        (&["set", "maxmemory", ""], "the value is empty"),
    ] {
        pod.cli(args).assert_code(2).assert_says(text);
    }
    assert!(pod.status().unwrap()["paused"].is_null());

    for length in ["600", "10m", "10MIN"] {
        pod.cli(&["pause", "--for", length]).assert_ok();
        let pause = &pod.status().unwrap()["paused"];
        assert_eq!(pause["until"].as_u64().unwrap() - pause["since"].as_u64().unwrap(), 600_000);
    }
    pod.cli(&["set", "save", ""]).assert_ok();
    let args = ["render", "--port", "7001", "--port", "7002", "--", "--save", ""];
    pod.cli(&args).assert_ok().assert_says("port 7002");
}

#[test]
fn a_name_that_fits_two_sentinels_removes_neither() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(1, 1);
    let sentinel = &group.sentinels[0];
    let twins = lab.new_ip().to_string();
    let listed = [sentinel.address(), format!("{twins}:26379"), format!("{twins}:26380")];
    sentinel.set("sentinels", listed).start_part(Part::Serve);
    wait_for("the sidecar", || sentinel.status());
    let refusal = sentinel.cli(&["leave", "--member", &twins, "--json"]).assert_code(3).json();
    assert_eq!(refusal["problem"]["cause"], "ambiguous_member");
}
