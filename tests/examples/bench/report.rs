//! Samples, targets, and the Markdown table that shows them.

use std::fmt;

#[derive(Clone, Debug, Default)]
pub struct Samples(pub Vec<f64>);

#[derive(Clone, Copy)]
pub enum Target {
    /// The row is for comparison only.
    None,
    AtMost(f64),
    /// At most this many times the peer's median.
    Times(f64),
    /// At most the peer's median over this.
    Fraction(f64),
    /// At most this much above the peer's median.
    Added(f64),
    /// Not below the lowest of the peer's samples.
    WithinNoise,
}

pub struct Row {
    work: String,
    unit: &'static str,
    ours: Samples,
    peer: Option<(String, Samples)>,
    target: Target,
}

impl Samples {
    pub fn of(count: usize, mut measure: impl FnMut() -> f64) -> Self {
        Self((0..count).map(|_| measure()).collect())
    }

    /// Takes one sample of each side in turn, so that a drift of the machine hits all alike.
    pub fn in_turns<const N: usize>(
        count: usize,
        mut measure: impl FnMut() -> [f64; N],
    ) -> [Self; N] {
        let rounds: Vec<_> = (0..count).map(|_| measure()).collect();
        std::array::from_fn(|side| Self(rounds.iter().map(|round| round[side]).collect()))
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        (sorted[sorted.len() / 2] + sorted[(sorted.len() - 1) / 2]) / 2.0
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

impl From<f64> for Samples {
    fn from(only: f64) -> Self {
        Self(vec![only])
    }
}

impl Row {
    pub const HEADER: &str = "\
| work | agent: median (range, n) | peer | ratio | target | verdict |
|---|---|---|---|---|---|";

    pub fn new(work: impl Into<String>, unit: &'static str, ours: impl Into<Samples>) -> Self {
        Self { work: work.into(), unit, ours: ours.into(), peer: None, target: Target::None }
    }

    pub fn beside(self, name: impl Into<String>, samples: impl Into<Samples>) -> Self {
        Self { peer: Some((name.into(), samples.into())), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    fn judge(&self) -> Option<(String, bool)> {
        let (ours, unit) = (self.ours.median(), self.unit);
        let peer = self.peer.as_ref().map(|(_, samples)| samples);
        Some(match self.target {
            Target::None => return None,
            Target::AtMost(limit) => (format!("{limit} {unit}"), ours <= limit),
            Target::Times(factor) => (format!("{factor} x"), ours <= peer?.median() * factor),
            Target::Fraction(divisor) => (format!("1/{divisor}"), ours * divisor <= peer?.median()),
            Target::Added(limit) => (format!("+{limit} {unit}"), ours - peer?.median() <= limit),
            Target::WithinNoise => ("within noise".into(), ours >= peer?.sorted()[0]),
        })
    }

    fn cell(&self, samples: &Samples) -> String {
        let median = format!("{} {}", figure(samples.median()), self.unit);
        match &samples.sorted()[..] {
            all @ [low, .., high] => {
                format!("{median} ({} to {}, {})", figure(*low), figure(*high), all.len())
            }
            _ => median,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (peer, ratio) = self.peer.as_ref().map_or_else(Default::default, |(name, samples)| {
            let ratio = match self.ours.median() / samples.median() {
                ratio if !ratio.is_normal() || ratio < 0.0 => String::new(),
                ratio if ratio < 0.5 => format!("1/{:.1}", 1.0 / ratio),
                ratio => format!("{ratio:.2} x"),
            };
            (format!("{name}: {}", self.cell(samples)), ratio)
        });
        let (target, verdict) = match self.judge() {
            Some((target, is_met)) => (target, if is_met { "met" } else { "MISSED" }),
            None => Default::default(),
        };
        write!(
            f,
            "| {} | {} | {peer} | {ratio} | {target} | {verdict} |",
            self.work,
            self.cell(&self.ours)
        )
    }
}

/// Three significant digits, or all of a large number.
fn figure(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) };
    format!("{value:.*}", decimals as usize)
}
