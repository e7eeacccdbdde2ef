//! Pauses that double from one failure to the next, up to a limit.

use std::time::Duration;

/// Keep one as a constant, and copy it to count the failures of one piece of work.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    is_spread: bool,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, is_spread: false, failures: 0 }
    }

    pub const fn millis(first: u64, longest: u64) -> Self {
        Self::new(Duration::from_millis(first), Duration::from_millis(longest))
    }

    /// Cuts each pause by up to half at random, so that those who failed together do not return together.
    #[must_use]
    pub const fn spread(self) -> Self {
        Self { is_spread: true, ..self }
    }

    /// For a caller that counts the failures itself. There is no pause after none.
    pub fn after(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        let pause = self.first.saturating_mul(2_u32.saturating_pow(doublings)).min(self.longest);
        if self.is_spread { pause.mul_f64(0.5 + fastrand::f64() / 2.0) } else { pause }
    }

    /// The same, where the first failure is tried again at once.
    pub fn after_repeat(&self, failures: u32) -> Duration {
        self.after(failures.saturating_sub(1))
    }

    /// Counts one more failure.
    pub fn after_failure(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.after(self.failures)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_and_start_over_after_a_reset() {
        let mut backoff = Backoff::millis(20, 100);
        assert_eq!([(); 5].map(|()| backoff.after_failure().as_millis()), [20, 40, 80, 100, 100]);
        assert_eq!([0, u32::MAX].map(|failures| backoff.after(failures).as_millis()), [0, 100]);
        assert_eq!([0, 1, 2, 3].map(|failures| backoff.after_repeat(failures).as_millis()), [0, 0, 20, 40]);
        backoff.reset();
        assert_eq!(backoff.after_failure().as_millis(), 20);
    }

    #[test]
    fn spread_pauses_differ_within_the_upper_half() {
        let pauses = [(); 100].map(|()| Backoff::millis(50, 1_000).spread().after(9).as_millis());
        assert!(pauses.iter().all(|pause| (500..=1_000).contains(pause)));
        assert!(pauses.iter().any(|pause| *pause != pauses[0]));
    }
}
