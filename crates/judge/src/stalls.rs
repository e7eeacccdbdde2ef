//! The test of requests that get no answer at all.
//!
//! Clients that wait for each answer are soon all stuck on a canary that hangs. The traffic then ends, so the
//! other tests would hear nothing more.

use std::collections::BTreeMap;

use crate::bet::tolerated_share;
use crate::evidence::{Sides, Stalled};
use crate::{MILLISECOND, Side};

/// A wait is suspicious after the first time and evidence after the second, but never within the slow limit.
const OVERDUE: u64 = 1_500 * MILLISECOND;
const STALLED: u64 = 10_000 * MILLISECOND;

/// From when a request's wait counts, and its number.
pub type Wait = (u64, u64);

#[derive(Debug, Default)]
pub struct StallTest {
    ratio: f64,
    issued: u64,
    /// With the share that each was drawn at, until it has stalled.
    waits: BTreeMap<Wait, (Side, f64)>,
    /// Those that have stalled and still wait.
    stuck: Sides<u64>,
    stalls: Sides<u64>,
    /// The canary's overdue requests whose clients have left since its last answer.
    given_up: u64,
    /// Of a bet that stakes everything on every stall being the canary's.
    score: f64,
    limit: u64,
}

impl StallTest {
    pub fn new(ratio: f64) -> Self {
        Self { ratio, ..Self::default() }
    }

    pub fn start(&mut self, from: u64, side: Side, share: f64) -> Wait {
        self.issued += 1;
        self.waits.insert((from, self.issued), (side, share));
        (from, self.issued)
    }

    /// Ends a wait and concludes nothing from it.
    pub fn forget(&mut self, wait: Wait, side: Side) {
        if self.waits.remove(&wait).is_none() {
            self.stuck[side] -= 1;
        }
    }

    pub fn stop(&mut self, now: u64, wait: Wait, side: Side, is_answered: bool) {
        self.forget(wait, side);
        if side == Side::Canary {
            let is_overdue = now.saturating_sub(wait.0) > self.limit.max(OVERDUE);
            self.given_up = if is_answered { 0 } else { self.given_up + u64::from(is_overdue) };
        }
    }

    pub fn advance(&mut self, now: u64, slow_after: Option<u64>) {
        self.limit = slow_after.unwrap_or(0);
        while let Some(oldest) = self.waits.first_entry()
            && now.saturating_sub(oldest.key().0) > self.limit.max(STALLED)
        {
            let (side, share) = oldest.remove();
            self.stuck[side] += 1;
            self.stalls[side] += 1;
            self.score -= tolerated_share(share, self.ratio).ln();
        }
    }

    /// One stall on the baseline loses the bet for good.
    pub fn proven(&self, proof: f64) -> Option<Stalled> {
        (self.stalls.baseline == 0 && self.score >= proof)
            .then_some(Stalled { requests: self.stalls.canary, after_us: STALLED })
    }

    /// The canary's overdue requests, if the baseline has none.
    pub fn suspected(&self, now: u64) -> Option<Stalled> {
        if self.stuck.baseline > 0 {
            return None;
        }
        let mut requests = self.stuck.canary + self.given_up;
        for (_, (side, _)) in self.waits.range(..(now.saturating_sub(self.limit.max(OVERDUE)), 0)) {
            if *side == Side::Baseline {
                return None;
            }
            requests += 1;
        }
        (requests > 0).then_some(Stalled { requests, after_us: OVERDUE })
    }
}
