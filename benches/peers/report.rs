//! What a row found, and how that is printed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::common::spread;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub outcomes: Vec<Outcome>,
    /// Why the row did not get to its end.
    pub failure: Option<String>,
}

impl Report {
    /// Rollwright's series comes first.
    pub fn add(&mut self, work: &str, unit: &str, series: impl Into<Vec<Series>>) -> &mut Finding {
        let (work, unit, series) = (work.into(), unit.into(), series.into());
        self.findings.push_mut(Finding { work, unit, series, targets: Vec::new(), notes: Vec::new() })
    }
}

/// One quantity, as each side measured: a line of the table.
#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub work: String,
    pub unit: String,
    pub series: Vec<Series>,
    pub targets: Vec<Target>,
    pub notes: Vec<String>,
}

impl Finding {
    /// `what` names the value, as in "Nomad ÷ Rollwright".
    pub fn at_least(&mut self, what: &str, value: f64, least: f64) -> &mut Self {
        self.target(what, value, Bound::AtLeast(least))
    }

    pub fn at_most(&mut self, what: &str, value: f64, most: f64) -> &mut Self {
        self.target(what, value, Bound::AtMost(most))
    }

    /// A sentence that a reader needs to weigh the figures.
    pub fn note(&mut self, note: &str) -> &mut Self {
        self.notes.push(note.into());
        self
    }

    fn target(&mut self, what: &str, value: f64, bound: Bound) -> &mut Self {
        self.targets.push(Target { what: what.into(), value: value.is_finite().then_some(value), bound });
        self
    }
}

/// One side's samples, one a round.
#[derive(Clone, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub samples: Vec<f64>,
}

impl Series {
    pub fn new(name: &str, samples: Vec<f64>) -> Self {
        Self { name: name.into(), samples }
    }

    pub fn spread(&self) -> [f64; 3] {
        spread(self.samples.clone())
    }

    pub fn median(&self) -> f64 {
        self.spread()[1]
    }

    /// The median of the rounds' ratios. A round's sides ran moments apart, while a shared machine's speed
    /// can halve between rounds.
    pub fn paired_ratio(&self, other: &Self) -> f64 {
        let ratios = self.samples.iter().zip(&other.samples).map(|(own, other)| own / other);
        Self::new("", ratios.collect()).median()
    }

    pub fn describe(&self, unit: &str) -> String {
        let [least, median, most] = self.spread().map(figure);
        match self.samples.len() {
            1 => format!("{median} {unit}"),
            count => format!("{median} {unit} ({least} to {most}, n = {count})"),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Target {
    what: String,
    /// None after a division by zero, which meets no target.
    value: Option<f64>,
    bound: Bound,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub fn is_met(&self) -> bool {
        self.value.is_some_and(|value| match self.bound {
            Bound::AtLeast(least) => value >= least,
            Bound::AtMost(most) => value <= most,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (side, bound) = match self.bound {
            Bound::AtLeast(least) => ("least", least),
            Bound::AtMost(most) => ("most", most),
        };
        let value = self.value.map_or("undefined".into(), figure);
        write!(out, "{}: {value} (at {side} {})", self.what, figure(bound))
    }
}

/// What one side made of one bad update.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub fault: String,
    pub side: String,
    pub happened: String,
    /// The deployer's own account.
    pub words: String,
    pub failed: u64,
    pub sent: u64,
    /// Of the command that a user runs and waits for.
    pub exit: String,
}

impl Outcome {
    pub fn failed_of_sent(&self) -> String {
        format!("{} of {}", figure(self.failed as f64), figure(self.sent as f64))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for finding in &self.findings {
            writeln!(out, "{}", finding.work)?;
            let width = finding.series.iter().map(|series| series.name.chars().count()).max().unwrap_or(0);
            for series in &finding.series {
                writeln!(out, "  {:<width$}  {}", series.name, series.describe(&finding.unit))?;
            }
            for target in &finding.targets {
                writeln!(out, "  {}  {target}", if target.is_met() { "met   " } else { "MISSED" })?;
            }
            finding.notes.iter().try_for_each(|note| writeln!(out, "  {note}"))?;
        }
        for outcome @ Outcome { fault, side, happened, words, exit, .. } in &self.outcomes {
            writeln!(out, "{fault}: {side}\n  {happened}\n  It says: {words}")?;
            writeln!(out, "  Failed requests: {}. Exit code: {exit}", outcome.failed_of_sent())?;
        }
        self.failure.iter().try_for_each(|failure| writeln!(out, "COULD NOT RUN: {failure}"))
    }
}

/// About three digits that count, and commas between thousands.
pub fn figure(value: f64) -> String {
    let size = value.abs();
    if size < 999.5 {
        let whole = value.fract() == 0.0;
        let decimals = if whole { 0 } else { (2.0 - size.log10().floor()).clamp(0.0, 4.0) as usize };
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{size:.0}");
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    if value < 0.0 { format!("-{digits}") } else { digits }
}
