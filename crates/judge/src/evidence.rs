//! What a proxy has seen of a trial, in its stored and wire form.

use std::ops::{Index, IndexMut, Range};

use serde::{Deserialize, Serialize};

use crate::histogram::Histogram;
use crate::{Measure, Settings, Side};

/// All that a verdict rests on. It is stored, and that of several proxies adds up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub(crate) sides: Sides<Counts>,
    pub(crate) errors: Case,
    pub(crate) slow: Case,
    /// Set while they are suspicious, and once they are proof.
    pub(crate) stalled: Option<Stalled>,
    /// The latest limit.
    pub(crate) slow_after_us: Option<u64>,
    /// Why a proxy withdrew the canary.
    pub(crate) withdrawn: Option<Measure>,
}

/// All of a side's requests, whether or not they were evidence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub requests: u64,
    pub errors: u64,
    pub slow: u64,
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sides<T> {
    pub baseline: T,
    pub canary: T,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Counts {
    /// Those that have ended or are slow.
    pub requests: u64,
    pub errors: u64,
    pub slow: u64,
    /// Those that were good or bad, and whose side was drawn.
    pub compared: u64,
    pub compared_errors: u64,
    /// Those that were good or bad, and had no other side to go to.
    pub alone: u64,
    pub alone_errors: u64,
    pub latencies: Histogram,
}

/// Requests that the canary left unanswered for some time, while the baseline left none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stalled {
    pub requests: u64,
    pub after_us: u64,
}

/// The case against the canary in one measure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Case {
    /// The logarithm of the bet's wealth.
    pub score: f64,
    /// In how many rounds the canary had a bad request.
    pub rounds: u32,
    /// Whether it is strong and recent enough to wait for more.
    pub is_open: bool,
}

impl Evidence {
    /// Adds what another proxy saw. The bets were on different requests, so their wealths multiply.
    pub fn merge(&mut self, other: &Evidence) {
        self.sides.baseline.merge(&other.sides.baseline);
        self.sides.canary.merge(&other.sides.canary);
        self.errors.merge(other.errors);
        self.slow.merge(other.slow);
        self.slow_after_us = match (self.slow_after_us, other.slow_after_us) {
            (Some(one), Some(another)) => Some(one.min(another)),
            (one, another) => one.or(another),
        };
        // The longer wait is the one that is proof.
        let stalled = [self.stalled, other.stalled].into_iter().flatten();
        self.stalled = stalled.max_by_key(|stalled| (stalled.after_us, stalled.requests));
        self.withdrawn = self.withdrawn.or(other.withdrawn);
    }

    pub fn tally(&self, side: Side) -> Tally {
        let Counts { requests, errors, slow, ref latencies, .. } = self.sides[side];
        Tally { requests, errors, slow, p50_us: latencies.quantile(0.5), p99_us: latencies.quantile(0.99) }
    }

    /// How many of a side's requests took how long, from the quickest.
    pub fn latencies(&self, side: Side) -> impl Iterator<Item = (Range<u64>, u64)> {
        self.sides[side].latencies.buckets()
    }

    /// The wait beyond which a request counts as slow, once that is known.
    pub fn slow_after_us(&self) -> Option<u64> {
        self.slow_after_us
    }

    pub(crate) fn case(&self, measure: Measure) -> Case {
        match measure {
            Measure::Errors => self.errors,
            Measure::Slow => self.slow,
            Measure::Stalls => Case { is_open: self.stalled.is_some(), ..Case::default() },
        }
    }

    /// At a small share one bad request is strong evidence, but trouble must also come back several times.
    pub(crate) fn proven(&self, settings: &Settings) -> Option<Measure> {
        let proven = [(Measure::Errors, 4), (Measure::Slow, 8)].into_iter().find(|&(measure, rounds)| {
            let case = self.case(measure);
            case.rounds >= rounds && case.score >= settings.proof(measure)
        });
        self.withdrawn.or(proven.map(|(measure, _)| measure))
    }
}

impl Counts {
    fn merge(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        self.slow = self.slow.saturating_add(other.slow);
        self.compared = self.compared.saturating_add(other.compared);
        self.compared_errors = self.compared_errors.saturating_add(other.compared_errors);
        self.alone = self.alone.saturating_add(other.alone);
        self.alone_errors = self.alone_errors.saturating_add(other.alone_errors);
        self.latencies.merge(&other.latencies);
    }
}

impl Case {
    fn merge(&mut self, other: Self) {
        self.score += other.score;
        self.rounds = self.rounds.saturating_add(other.rounds);
        self.is_open |= other.is_open;
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Baseline => &self.baseline,
            Side::Canary => &self.canary,
        }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Baseline => &mut self.baseline,
            Side::Canary => &mut self.canary,
        }
    }
}
