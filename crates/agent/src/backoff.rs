use std::time::Duration;

/// Pauses between the tries of something that must work in the end.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn after_failure(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        Duration::from_millis(10 << self.failures.min(8)).min(Duration::from_secs(2))
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }
}
