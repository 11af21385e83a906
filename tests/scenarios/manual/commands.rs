//! Commands and flags, as the binary's help and completions give them.

use std::collections::BTreeSet;
use std::process::Command;

use redis_agent_tests::*;

use super::{code_spans, pages, read};

fn flags_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 2 && !word.starts_with("---"))
}

fn commands(lab: &Lab) -> Vec<String> {
    let help = lab.cli(&["-h"]).assert_ok().stdout;
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = rows.map_while(|row| row.split_whitespace().next());
    names.filter(|name| *name != "help").map(String::from).collect()
}

#[test]
fn the_manual_has_every_command_and_flag_and_invents_none() {
    let lab = Lab::new(&Server::newest());
    let (reference, pages, commands) = (read("docs/cli.md"), pages(), commands(&lab));
    assert!(commands.len() > 20, "{commands:?}");
    let documented: BTreeSet<_> = flags_in(&reference).collect();
    // The uses of a command are in backticks, or on a line of an example after the program's name.
    let uses: Vec<&str> = (pages.iter().map(|(_, page)| page))
        .flat_map(|page| {
            let examples = page.lines().filter(|line| !line.contains('`'));
            let spans = code_spans(page).map(|span| span.trim_start_matches("redis-agent "));
            spans.chain(examples.filter_map(|line| Some(line.rsplit_once("redis-agent ")?.1)))
        })
        .collect();
    for command in &commands {
        let is_this = |text: &&str| text.split(' ').next() == Some(command);
        assert!(code_spans(&reference).any(|span| is_this(&span)), "docs/cli.md lacks {command}");
        let help = lab.cli(&[command, "--help"]).assert_ok().stdout;
        let defined = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
        let flags: Vec<_> = defined.filter_map(|line| flags_in(line).next()).collect();
        // The settings come last, from `--config` on.
        for flag in flags.iter().take_while(|flag| **flag != "--config") {
            assert!(documented.contains(flag), "docs/cli.md lacks {command} {flag}");
        }
        for used in uses.iter().copied().filter(is_this) {
            let own_part = used.split(" -- ").next().unwrap();
            for flag in flags_in(own_part) {
                assert!(flags.contains(&flag), "{command} has no {flag}, as in: {used}");
            }
        }
    }
}

#[test]
fn the_version_is_the_packages() {
    let output = Lab::new(&Server::newest()).cli(&["--version"]).assert_ok();
    assert_eq!(output.stdout.trim(), concat!("redis-agent ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn bash_completes_commands_flags_and_values() {
    const COMPLETE: &str = r#"eval "$("$0" completions bash)"
        function=$(complete -p redis-agent); function=${function#*-F }
        COMP_WORDS=(redis-agent "$@") COMP_CWORD=$#
        ${function%% *} redis-agent "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    let lab = Lab::new(&Server::newest());
    for (typed, offered) in [
        ("st", "status"),
        ("switchover --exp", "--expect-primary"),
        ("leave --tls-d", "--tls-dir"),
        ("probe r", "ready"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", COMPLETE]).arg(agent_binary()).args(typed.split(' '));
        assert_eq!(lab.spawn(&bash).finish().assert_ok().stdout.trim(), offered, "{typed}");
    }
}
