//! Tells whether a canary is worse than its baseline. It has no I/O, clock or entropy of its own.
//!
//! Times are microseconds on any monotonic clock. docs/reference/judge.md has the method.

mod bet;
mod errors;
mod evidence;
mod histogram;
mod limit;
mod slow;
mod stalls;
mod verdict;
mod watch;

use serde::{Deserialize, Serialize};

pub use crate::evidence::{Evidence, Tally};
pub use crate::verdict::{Allowance, Count, Finding, Shortfall, Verdict, verdict};
pub use crate::watch::{Ticket, Watch};

/// How much harm is tolerated, and how sure the judge must be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The chance that a canary within the tolerances is called worse, however long it is watched.
    pub false_alarms: f64,
    /// The canary's error rate may be so many times the baseline's. At least 1.
    pub error_ratio: f64,
    /// The same for its rate of slow requests.
    pub slow_ratio: f64,
    /// `None` takes the limit from the baseline.
    pub slow_after_ms: Option<u64>,
    /// For so long after an instance joins, no request counts as slow.
    pub warm_up_ms: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { false_alarms: 0.01, error_ratio: 1.0, slow_ratio: 2.0, slow_after_ms: None, warm_up_ms: 1_000 }
    }
}

impl Settings {
    /// The score that proves harm. Errors get most of `false_alarms`, since each one is a user's loss.
    fn proof(&self, measure: Measure) -> f64 {
        let part = match measure {
            Measure::Errors => 0.8,
            Measure::Slow | Measure::Stalls => 0.2,
        };
        -(self.false_alarms * part).ln()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Baseline,
    Canary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Good,
    Bad,
    /// It says nothing about the instance, as when the client went away.
    Unjudged,
}

/// What a canary can be worse in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Errors,
    Slow,
    /// Requests that get no answer.
    Stalls,
}

/// In microseconds, as all times here.
const MILLISECOND: u64 = 1_000;
