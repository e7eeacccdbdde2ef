use std::time::Duration;

/// Short, since a manager that is back should be found at once, and one that is away costs little to try.
const LONGEST: Duration = Duration::from_millis(600);

/// Pauses between dials. They are spread, so that a thousand nodes do not all come at once.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn after_failure(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        Duration::from_millis(10 << self.failures.min(8)).min(LONGEST).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
