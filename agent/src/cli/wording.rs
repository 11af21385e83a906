//! Puts a message into the reader's terms, and lays out a problem.

use std::sync::OnceLock;

use super::print::wrapped;
use crate::model::Problem;
use crate::model::advice::Chart;
use crate::settings;

static CHART: OnceLock<Chart> = OnceLock::new();

/// With `is_remote`, the messages come from another pod's agent.
pub fn start(is_remote: bool) {
    if let Some(mut chart) = settings::chart() {
        chart.pod.take_if(|_| is_remote);
        CHART.get_or_init(|| chart);
    }
}

pub fn chart() -> Option<&'static Chart> {
    CHART.get()
}

pub fn adapted(text: String) -> String {
    chart().map(|chart| chart.adapt(&text)).unwrap_or(text)
}

/// The lines under a problem's heading.
pub fn explained(problem: &Problem, clients: Option<&str>) -> String {
    let parts = [
        ("  clients: ", clients.map(str::to_owned)),
        ("  found:   ", Some(adapted(problem.detail.clone()))),
        ("  fix:     ", Some(adapted(problem.cure.clone()))),
    ];
    let lines = parts.iter().filter_map(|(label, text)| Some(wrapped(label, text.as_ref()?)));
    lines.collect::<Vec<_>>().join("\n")
}
