//! Services with a canary, and what the binary says of their trials.

use model::api::{CanaryStatus, StackStatus};
use serde_json::{Value, json};

use super::paced::{CONNECTIONS, Counts};
use super::{Sandbox, Service};

impl Service {
    /// With these settings of `canary`. No request counts as slow, so that a busy machine decides nothing.
    pub fn canary(self, settings: Value) -> Self {
        self.ours("canary", settings).ours("canary.slow_after", "5m")
    }

    pub fn steps(self, steps: Value) -> Self {
        self.canary(json!({"steps": steps}))
    }
}

fn trial_of_web(status: StackStatus) -> Option<CanaryStatus> {
    status.rollout?.services.into_iter().find(|service| service.name.as_str() == "web")?.canary
}

impl Sandbox {
    /// That of `web` in the latest rollout.
    #[track_caller]
    pub fn trial(&self) -> Option<CanaryStatus> {
        trial_of_web(self.status())
    }

    #[track_caller]
    pub fn trial_that(&self, what: &str, matches: impl Fn(&CanaryStatus) -> bool) -> CanaryStatus {
        self.watch(what, |status| trial_of_web(status).filter(&matches))
    }
}

impl Counts {
    /// Only that version failed any request, and at most 20 beyond those that can be in flight.
    #[track_caller]
    pub fn assert_caught_early(&self, version: &str) {
        assert_eq!(self.failed.keys().collect::<Vec<_>>(), [&format!("500 {version}")], "{self:?}");
        assert!(self.failures() <= 20 + CONNECTIONS, "{self:?}");
    }

    /// Within six standard deviations, which chance exceeds twice in a billion times.
    #[track_caller]
    pub fn assert_share(&self, version: &str, expected: f64) {
        let leeway = 6.0 * (expected * (1.0 - expected) / self.total() as f64).sqrt();
        assert!(
            (self.share(version) - expected).abs() <= leeway,
            "{version} should have {expected} of {self:?}"
        );
    }

    #[track_caller]
    pub fn assert_no_failure(&self) {
        assert_eq!(self.failures(), 0, "{self:?}");
    }
}
