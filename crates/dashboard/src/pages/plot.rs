//! The plots of a canary, as inline SVG.
//!
//! Everything is placed in percent, so a plot takes any width and its text keeps its size.

use maud::{Markup, html};
use model::api::{CanaryStatus, SideStatus};
use model::canary::Share;
use model::words::{self, canary::latency};

use super::scale::{Linear, Logarithmic, percent};
use crate::view::Sample;

/// A place on an axis, and what is written there.
type Tick = (f64, String);

/// The share of each side's requests that have failed: over time where that was watched, else as it stands.
pub fn errors(trial: &CanaryStatus, samples: &[Sample]) -> Markup {
    let rate =
        |side: &SideStatus| (side.requests > 0).then(|| side.errors as f64 * 100.0 / side.requests as f64);
    let told = tell(trial, |side| rate(side).map(|rate| Share::of(rate / 100.0).to_string()));
    let plot = over_time(samples, rate, in_percent).unwrap_or_else(|| bars(trial, rate, in_percent));
    figure("Errors", "share of the requests so far", &told, plot)
}

/// The 99th percentile of each side, in the same way.
pub fn slowest(trial: &CanaryStatus, samples: &[Sample]) -> Markup {
    let p99 = |side: &SideStatus| side.p99_ms;
    let plot = over_time(samples, p99, in_time).unwrap_or_else(|| bars(trial, p99, in_time));
    figure("Latency", "99th percentile so far", &tell(trial, |side| side.p99_ms.map(latency)), plot)
}

/// How long requests took, as shares of each side's own, since the sides get unequal traffic.
pub fn distribution(trial: &CanaryStatus) -> Option<Markup> {
    let buckets = || [&trial.baseline, &trial.canary].into_iter().flat_map(|side| &side.latencies);
    buckets().next()?;
    let across = Logarithmic::covering(buckets().map(|bucket| bucket.to_ms).chain(trial.slow_after_ms));
    let [baseline, canary] = [&trial.baseline, &trial.canary].map(|side| cumulative(side, across));
    let marks = html! {
        @if let Some(slow) = trial.slow_after_ms.map(|ms| format!("{}%", across.place(ms))) {
            line.limit x1=(slow) x2=(slow) y1="0" y2="100%" {}
            text.last x=(slow) y="100%" dx="-4" dy="-6" { "slow" }
        }
        (lines(&baseline, &canary))
    };
    let up = [0.0, 50.0, 100.0].map(|share| (share, in_percent(share)));
    let along: Vec<_> = across.ticks().map(|ms| (across.place(ms), in_time(ms))).collect();
    let told = tell(trial, |side| side.p50_ms.map(|ms| format!("half within {}", latency(ms))));
    Some(figure("Distribution", "share answered within a time", &told, axes(&along, &up, marks)))
}

fn cumulative(side: &SideStatus, across: Logarithmic) -> Vec<(f64, f64)> {
    let total: f64 = side.latencies.iter().map(|bucket| bucket.requests as f64).sum();
    let (mut points, mut so_far) = (Vec::new(), 0.0);
    for bucket in &side.latencies {
        points.push((across.place(bucket.from_ms), percent(so_far / total)));
        so_far += bucket.requests as f64;
        points.push((across.place(bucket.to_ms), percent(so_far / total)));
    }
    points
}

/// `None` unless the samples span some time.
fn over_time(
    samples: &[Sample],
    value: impl Fn(&SideStatus) -> Option<f64>,
    label: fn(f64) -> String,
) -> Option<Markup> {
    let samples = settled(samples);
    let (start, end) = (samples.first()?.at, samples.last()?.at);
    if end <= start {
        return None;
    }
    let sides = samples.iter().flat_map(|sample| [&sample.baseline, &sample.canary]);
    let scale = Linear::covering(sides.filter_map(&value), 1.0);
    let series = |side: fn(&Sample) -> &SideStatus| -> Vec<_> {
        let point = |sample: &Sample| {
            let across = percent(sample.at.since(start).0 as f64 / end.since(start).0 as f64);
            Some((across, scale.place(value(side(sample))?)))
        };
        samples.iter().filter_map(point).collect()
    };
    let marks = lines(&series(|sample| &sample.baseline), &series(|sample| &sample.canary));
    let along = [(0.0, words::time_of_day(start)), (100.0, words::time_of_day(end))];
    Some(axes(&along, &ticks(scale, label), marks))
}

/// Leaves out the start, where one failure in three requests would flatten all that follows, unless that is all.
fn settled(samples: &[Sample]) -> &[Sample] {
    const ENOUGH_REQUESTS: u64 = 20;
    let from = |enough: u64| {
        let is_enough = |sample: &Sample| sample.baseline.requests.min(sample.canary.requests) >= enough;
        samples.iter().position(is_enough).map(|first| &samples[first..]).filter(|rest| rest.len() > 1)
    };
    from(ENOUGH_REQUESTS).or_else(|| from(1)).unwrap_or(samples)
}

fn bars(
    trial: &CanaryStatus,
    value: impl Fn(&SideStatus) -> Option<f64>,
    label: fn(f64) -> String,
) -> Markup {
    let sides = [("baseline", 30.0, value(&trial.baseline)), ("canary", 70.0, value(&trial.canary))];
    let scale = Linear::covering(sides.iter().filter_map(|side| side.2), 1.0);
    let marks = html! {
        @for (name, middle, value) in sides {
            @if let Some(height) = value.map(|value| scale.place(value).max(1.0)) {
                rect.(name) x={ (middle - 10.0) "%" } width="20%" y=(from_top(height)) height={ (height) "%" } {}
            }
        }
    };
    axes(&sides.map(|(name, middle, _)| (middle, name.to_owned())), &ticks(scale, label), marks)
}

/// Each ends in a dot, which is all there is of a single point.
fn lines(baseline: &[(f64, f64)], canary: &[(f64, f64)]) -> Markup {
    html! {
        @for (name, points) in [("baseline", baseline), ("canary", canary)] {
            svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                polyline.(name) points={ @for (x, y) in points { (format!("{x},{:.2} ", 100.0 - y)) } } {}
            }
            @if let Some(&(x, y)) = points.last() { circle.(name) cx={ (x) "%" } cy=(from_top(y)) r="3" {} }
        }
    }
}

fn axes(along: &[Tick], up: &[Tick], marks: Markup) -> Markup {
    html! {
        @for (place, label) in up {
            line.rule x1="0" x2="100%" y1=(from_top(*place)) y2=(from_top(*place)) {}
            text.last x="-7" y=(from_top(*place)) dy="4" { (label) }
        }
        @for (place, label) in along {
            text.first[*place == 0.0].last[*place == 100.0] x={ (place) "%" } y="100%" dy="17" { (label) }
        }
        (marks)
    }
}

fn figure(title: &str, measure: &str, told: &str, plot: Markup) -> Markup {
    html! {
        figure.plot {
            figcaption { b { (title) } " " (measure) }
            div { svg role="img" aria-label={ (title) ": " (told) } { (plot) } }
        }
    }
}

/// A plot in words, for those who cannot see it.
fn tell(trial: &CanaryStatus, value: impl Fn(&SideStatus) -> Option<String>) -> String {
    let value = |side| value(side).unwrap_or_else(|| "not measured".to_owned());
    format!("baseline {}, canary {}", value(&trial.baseline), value(&trial.canary))
}

fn ticks(scale: Linear, label: fn(f64) -> String) -> [Tick; 3] {
    scale.ticks().map(|value| (scale.place(value), label(value)))
}

fn from_top(place: f64) -> String {
    format!("{:.2}%", 100.0 - place)
}

fn in_percent(value: f64) -> String {
    format!("{}%", round(value))
}

fn in_time(ms: f64) -> String {
    if ms < 1000.0 { format!("{} ms", round(ms)) } else { format!("{} s", round(ms / 1000.0)) }
}

/// A tick is round already, but for the error of floating point.
fn round(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
