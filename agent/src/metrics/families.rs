//! Writes metric families one at a time. There is no registry, so stale series are not exported.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// Room for a usual scrape, so that the text is not copied as it grows.
const USUAL_BYTES: usize = 24 * 1024;

pub struct Families {
    text: String,
}

impl Default for Families {
    fn default() -> Self {
        Self { text: String::with_capacity(USUAL_BYTES) }
    }
}

impl Families {
    /// A family of one series without labels; nothing for `None`.
    pub fn number(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.add(name, help, value.map(|value| ([], value)));
    }

    pub fn flag(&mut self, name: &str, help: &str, value: bool) {
        self.number(name, help, Some(value.into()));
    }

    pub fn count(&mut self, name: &str, help: &str, value: usize) {
        self.number(name, help, Some(value as f64));
    }

    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub fn add<'a, Labels: AsRef<[(&'a str, &'a str)]>>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        let metrics =
            series.into_iter().map(|(labels, value)| metric(kind, labels.as_ref(), value));
        self.encode(name, help, kind, metrics.collect());
    }

    pub fn into_text(self) -> String {
        self.text
    }

    fn encode(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if metrics.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics);
        if let Err(error) = TextEncoder.encode_utf8(&[family], &mut self.text) {
            tracing::warn!("cannot encode {name}: {error}");
        }
    }
}

fn metric(kind: MetricType, labels: &[(&str, &str)], value: f64) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    let mut metric = Metric::from_label(labels.iter().map(pair).collect());
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}
