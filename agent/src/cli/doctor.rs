//! `doctor`: diagnoses this pod and prints each finding with its fix.

use std::process::ExitCode;

use serde::Serialize;

use super::{exit, print, status, wording};
use crate::doctor::plan::{Finding, Level, Visit};
use crate::model::advice::effect_on_clients_of;
use crate::model::status::Status;
use crate::settings::{self, Flags};
use crate::{doctor, secrets};

#[derive(clap::Args)]
pub struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    /// True if no finding is an error.
    healthy: bool,
    findings: Vec<Finding>,
    examined: Vec<String>,
}

pub async fn run(flags: &Flags, args: Args) -> ExitCode {
    let (pod, mistakes) = match settings::load_read_only(flags) {
        Ok(loaded) => (secrets::open_pod(loaded.settings), loaded.mistakes),
        Err(mistakes) => return exit::bad_usage(mistakes),
    };
    let mut seen = doctor::examine(&pod, status::of(&pod).await).await;
    if let Some(mistakes) = mistakes {
        seen.inputs.insert(0, mistakes.problem());
    }
    let findings = doctor::plan::findings(&pod.settings, &seen);
    let report = Report {
        healthy: findings.iter().all(|finding| finding.level != Level::Error),
        findings,
        examined: seen.visits.iter().map(Visit::name).collect(),
    };
    if args.json {
        print::json(&report);
    } else {
        print::out(text(&report, &seen.status));
    }
    if report.healthy { ExitCode::SUCCESS } else { ExitCode::from(exit::FAILED) }
}

fn text(report: &Report, status: &Status) -> String {
    let mut text = String::new();
    for Finding { level, problem } in &report.findings {
        let level = if *level == Level::Error { "ERROR" } else { "WARNING" };
        let lines = wording::explained(problem, effect_on_clients_of(status, problem));
        text += &format!("{level} {}\n{lines}\n\n", problem.cause);
    }
    let errors = report.findings.iter().filter(|finding| finding.level == Level::Error).count();
    let verdict = match (errors, report.findings.len() - errors) {
        (0, 0) => "and found nothing wrong".to_owned(),
        (errors, warnings) => {
            format!("and found {} and {}", count(errors, "error"), count(warnings, "warning"))
        }
    };
    format!(
        "{text}Checked the secrets, the config and {} addresses, {verdict}.",
        report.examined.len()
    )
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
