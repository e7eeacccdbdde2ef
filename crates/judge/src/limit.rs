//! The latency beyond which a request is slow.

use crate::histogram::Histogram;
use crate::{MILLISECOND, Settings};

/// The baseline's answers are cut into blocks of at least so many.
const BLOCK: u64 = 15;
const MARGIN: u64 = 10 * MILLISECOND;

#[derive(Debug)]
pub enum Limit {
    Stated(u64),
    /// Twice the baseline's 90th percentile, plus the margin. That percentile is taken from its calmer blocks,
    /// so that pauses do not raise the limit.
    Learnt {
        limit: Option<u64>,
        block: Histogram,
        percentiles: Histogram,
    },
}

impl Limit {
    pub fn new(settings: &Settings) -> Self {
        match settings.slow_after_ms {
            Some(limit) => Self::Stated(limit.saturating_mul(MILLISECOND)),
            None => {
                Self::Learnt { limit: None, block: Histogram::default(), percentiles: Histogram::default() }
            }
        }
    }

    pub fn get(&self) -> Option<u64> {
        match self {
            Self::Stated(limit) => Some(*limit),
            Self::Learnt { limit, .. } => *limit,
        }
    }

    pub fn baseline_answered(&mut self, latency: u64) {
        if let Self::Learnt { block, .. } = self {
            block.record(latency);
        }
    }

    /// Between rounds, so that both sides of a round meet the same limit.
    pub fn revise(&mut self) {
        if let Self::Learnt { limit, block, percentiles } = self
            && block.count() >= BLOCK
            && let Some(percentile) = std::mem::take(block).quantile(0.9)
        {
            percentiles.record(percentile);
            *limit = percentiles.quantile(0.25).map(|usual| 2 * usual + MARGIN);
        }
    }
}
