//! Each finding of `doctor`, provoked.

mod advice;
mod group;
mod pod;

use anyhow::Context;
use redis_agent_tests::*;
use serde_json::Value;

/// Runs `doctor` until it has a finding with this cause and these words, and returns its level.
#[track_caller]
fn finds(pod: &Pod, cause: &str, words: &str) -> String {
    wait_for(&format!("doctor to find {cause}: {words}"), || {
        let output = pod.cli(&["doctor", "--json"]);
        assert!(!output.says(PASSWORD) && !output.says(SENTINEL_PASSWORD), "{output}");
        assert!(!output.says("doctor"), "the advice leads back to this command: {output}");
        let report = output.json();
        assert_eq!(output.code, i32::from(report["healthy"] != true), "{output}");
        let is_it = |it: &&Value| it["cause"] == cause && it["detail"].to_string().contains(words);
        let finding = report["findings"].as_array().unwrap().iter().find(is_it);
        let finding = finding.with_context(|| format!("{report:#}"))?;
        assert_ne!(finding["cure"], "");
        Ok(finding["level"].as_str().unwrap().to_owned())
    })
}

#[track_caller]
fn finds_nothing(pod: &Pod) {
    wait_for("doctor to find nothing", || {
        let output = pod.cli(&["doctor"]).ok()?;
        anyhow::ensure!(output.says("nothing wrong"), "{output}");
        Ok(())
    });
}
