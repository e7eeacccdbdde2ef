//! Latencies in buckets that are at most an eighth wide.

use std::ops::Range;

use serde::{Deserialize, Serialize};

const PER_DOUBLING: u64 = 8;
/// Over an hour. Longer latencies count as this.
const LONGEST: u64 = u32::MAX as u64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram(Vec<u64>);

impl Histogram {
    pub fn record(&mut self, latency: u64) {
        let bucket = bucket_of(latency);
        self.reach(bucket + 1);
        self.0[bucket] += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.reach(other.0.len());
        for (count, more) in self.0.iter_mut().zip(&other.0) {
            *count = count.saturating_add(*more);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub fn quantile(&self, fraction: f64) -> Option<u64> {
        let rank = ((self.count() as f64 * fraction).ceil() as u64).max(1);
        let mut seen = 0u64;
        let bucket = self.0.iter().position(|count| {
            seen = seen.saturating_add(*count);
            seen >= rank
        })?;
        Some(middle_of(bucket.min(bucket_of(LONGEST))))
    }

    /// Those that are not empty, each with its count.
    pub fn buckets(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let counts = self.0.iter().copied().enumerate().take(bucket_of(LONGEST) + 1);
        counts.filter(|&(_, count)| count > 0).map(|(bucket, count)| (range_of(bucket), count))
    }

    fn reach(&mut self, buckets: usize) {
        if self.0.len() < buckets {
            self.0.resize(buckets, 0);
        }
    }
}

fn bucket_of(latency: u64) -> usize {
    let latency = latency.min(LONGEST);
    let shift = (latency / PER_DOUBLING).max(1).ilog2();
    (u64::from(shift) * PER_DOUBLING + (latency >> shift)) as usize
}

fn range_of(bucket: usize) -> Range<u64> {
    let shift = (bucket as u64 / PER_DOUBLING).saturating_sub(1);
    let start = (bucket as u64 - shift * PER_DOUBLING) << shift;
    start..start + (1 << shift)
}

fn middle_of(bucket: usize) -> u64 {
    let Range { start, end } = range_of(bucket);
    start + (end - start) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_comes_back_within_a_sixteenth() {
        for latency in (0..5_000).chain((13..32).flat_map(|bits| [(1 << bits) - 1, 1 << bits])) {
            assert!(middle_of(bucket_of(latency)).abs_diff(latency) <= latency / 16, "{latency}");
            assert!(range_of(bucket_of(latency)).contains(&latency), "{latency}");
        }
        assert_eq!(bucket_of(u64::MAX), bucket_of(LONGEST));
    }
}
