//! How far a node's clock is from the leader's. The estimate moves only when a measurement rules it out.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use model::Timestamp;
use model::clock::Offset;

/// Both clocks are read to the millisecond.
const ROUNDING: i64 = 1;

#[derive(Default)]
pub(super) struct Clock(AtomicI64);

impl Clock {
    pub fn offset(&self) -> Offset {
        Offset(self.0.load(Relaxed))
    }

    /// The node's clock showed `there` at some time from `asked` to `answered`.
    pub fn measured(&self, asked: Timestamp, there: Timestamp, answered: Timestamp) {
        let (least, most) = (ahead(there, answered) - ROUNDING, ahead(there, asked) + ROUNDING);
        if asked <= answered && !(least..=most).contains(&self.offset().0) {
            self.0.store(least.midpoint(most), Relaxed);
        }
    }

    /// Nothing arrives before it was sent. So a clock that jumps ahead is found out by the very report that
    /// would make deadlines seem to have passed.
    pub fn received(&self, sent_there: Timestamp, now: Timestamp) {
        self.0.fetch_max(ahead(sent_there, now) - ROUNDING, Relaxed);
    }
}

/// Timestamps end with the year 9999, so nothing overflows.
fn ahead(one: Timestamp, other: Timestamp) -> i64 {
    one.0.cast_signed() - other.0.cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_answers_leave_the_estimate_and_a_jump_moves_it() {
        let clock = Clock::default();
        let measure = |asked, there, answered| {
            clock.measured(Timestamp(asked), Timestamp(there), Timestamp(answered));
            clock.offset().0
        };
        assert_eq!(measure(10_000, 10_001, 10_040), 0);
        assert_eq!(measure(10_000, 5_002, 10_004), -5_000);
        assert_eq!(measure(20_000, 15_001, 22_000), -5_000);
        clock.received(Timestamp(25_000), Timestamp(30_900));
        assert_eq!(clock.offset().0, -5_000);
        clock.received(Timestamp(91_001), Timestamp(31_000));
        assert_eq!(clock.offset().0, 60_000);
    }
}
