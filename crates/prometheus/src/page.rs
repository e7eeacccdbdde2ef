//! A page of our own metrics, in Prometheus's text format.
//!
//! It is filled from the state as it is at a scrape. So nothing has to unregister a series whose subject is gone.

use std::fmt::{self, Display};

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

#[derive(Clone, Debug, Default)]
pub struct Labels(Vec<(&'static str, String)>);

impl Labels {
    pub fn of(name: &'static str, value: impl Display) -> Self {
        Self::default().and(name, value)
    }

    #[must_use]
    pub fn and(&self, name: &'static str, value: impl Display) -> Self {
        Self(self.0.iter().cloned().chain([(name, value.to_string())]).collect())
    }
}

#[derive(Debug)]
pub struct Histogram {
    pub sum: f64,
    /// Each upper bound, with the count of that bucket alone. The last bound is infinite.
    pub buckets: Vec<(f64, u64)>,
}

impl Histogram {
    /// `counts` has one more than `bounds`, for all that lies above them.
    pub fn new(bounds: impl IntoIterator<Item = f64>, counts: &[u64], sum: f64) -> Self {
        Self { sum, buckets: bounds.into_iter().chain([f64::INFINITY]).zip(counts.iter().copied()).collect() }
    }
}

#[derive(Debug)]
enum Value {
    Counter(u64),
    Gauge(u64),
    Real(f64),
    Histogram(Histogram),
}

#[derive(Debug)]
struct Metric {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Labels, Value)>,
}

/// Each name gets `rollwright_` before it, and a counter's gets `_total` after it.
#[derive(Debug, Default)]
pub struct Page(Vec<Metric>);

/// A page as it is served.
#[derive(Clone)]
pub struct Text(pub bytes::Bytes);

type Name = &'static str;

impl Page {
    pub fn counters(&mut self, name: Name, help: Name, series: impl IntoIterator<Item = (Labels, u64)>) {
        self.add(name, help, MetricType::Counter, series, Value::Counter);
    }

    pub fn gauges<T: Into<u64>>(
        &mut self,
        name: Name,
        help: Name,
        series: impl IntoIterator<Item = (Labels, T)>,
    ) {
        self.add(name, help, MetricType::Gauge, series, |value| Value::Gauge(value.into()));
    }

    /// Gauges that need not be whole numbers.
    pub fn reals(&mut self, name: Name, help: Name, series: impl IntoIterator<Item = (Labels, f64)>) {
        self.add(name, help, MetricType::Gauge, series, Value::Real);
    }

    pub fn histograms(
        &mut self,
        name: Name,
        help: Name,
        series: impl IntoIterator<Item = (Labels, Histogram)>,
    ) {
        self.add(name, help, MetricType::Histogram, series, Value::Histogram);
    }

    pub fn counter(&mut self, name: Name, help: Name, value: u64) {
        self.counters(name, help, [(Labels::default(), value)]);
    }

    pub fn gauge(&mut self, name: Name, help: Name, value: impl Into<u64>) {
        self.gauges(name, help, [(Labels::default(), value)]);
    }

    fn add<T>(
        &mut self,
        name: Name,
        help: Name,
        kind: MetricType,
        series: impl IntoIterator<Item = (Labels, T)>,
        wrap: impl Fn(T) -> Value,
    ) {
        let series = series.into_iter().map(|(labels, value)| (labels, wrap(value))).collect();
        self.0.push(Metric { name, help, kind, series });
    }

    pub fn into_text(self) -> Text {
        let (mut registry, mut text) = (Registry::with_prefix("rollwright"), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        Text(text.into())
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Metric { name, help, kind, series } in self.0.iter().filter(|metric| !metric.series.is_empty()) {
            let mut metric = encoder.encode_descriptor(name, help, None, *kind)?;
            for (Labels(labels), value) in series {
                let mut one = metric.encode_family(labels)?;
                match value {
                    Value::Counter(count) => one.encode_counter::<NoLabelSet, _, u64>(count, None)?,
                    Value::Gauge(value) => one.encode_gauge(value)?,
                    Value::Real(value) => one.encode_gauge(value)?,
                    Value::Histogram(Histogram { sum, buckets }) => {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        one.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl IntoResponse for Text {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], self.0).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_has_whole_names_escaped_labels_and_cumulative_buckets() {
        let mut page = Page::default();
        page.gauge("up", "Is it?", true);
        page.counters("none", "It has no series.", []);
        page.counters("ends", "So many.", [(Labels::of("why", "a\"b\\c\nd"), 3)]);
        page.histograms(
            "wait_seconds",
            "So long.",
            [(Labels::default(), Histogram::new([0.5], &[2, 1], 9.5))],
        );
        let expected = r#"# HELP rollwright_up Is it?
# TYPE rollwright_up gauge
rollwright_up 1
# HELP rollwright_ends_total So many.
# TYPE rollwright_ends_total counter
rollwright_ends_total{why="a\"b\\c\nd"} 3
# HELP rollwright_wait_seconds So long.
# TYPE rollwright_wait_seconds histogram
rollwright_wait_seconds_bucket{le="0.5"} 2
rollwright_wait_seconds_bucket{le="+Inf"} 3
rollwright_wait_seconds_sum 9.5
rollwright_wait_seconds_count 3
"#;
        assert_eq!(page.into_text().0, expected);
    }
}
