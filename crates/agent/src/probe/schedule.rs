//! When the next probe is due, and what an outcome means. Times are the instance's age.

use std::time::Duration;

use model::Millis;
use model::spec::Healthcheck;

use super::{Known, Outcome};
use crate::resolver::Observation;

const READY_FAILURES: u32 = 3;
/// A small compiled program listens within a millisecond of its start.
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);

pub trait Schedule {
    /// `None` when no further probe can change anything.
    fn due(&self) -> Option<Duration>;
    fn record(&mut self, outcome: Outcome, began: Duration, ended: Duration) -> Option<Observation>;
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// As in Docker, an interval or a timeout of zero stands for 30 s.
pub fn or_default(setting: Millis) -> Millis {
    if setting == Millis::ZERO { Millis::seconds(30) } else { setting }
}

/// The `ready` check, or the implied one that only waits for a first connection.
pub struct Gate {
    lasting: bool,
    ready: bool,
    is_proving: bool,
    /// The age at which it last became ready.
    ready_since: Option<Duration>,
    failures: u32,
    due: Duration,
}

impl Gate {
    pub fn new(known: Known, lasting: bool) -> Self {
        let ready_since = known.ready_at.map(|at| at.since(known.started_at).into());
        let Known { ready, is_proving, .. } = known;
        Self { lasting, ready, is_proving, ready_since, failures: 0, due: Duration::ZERO }
    }
}

impl Schedule for Gate {
    fn due(&self) -> Option<Duration> {
        (self.lasting || self.is_proving || !self.ready).then_some(self.due)
    }

    fn record(&mut self, outcome: Outcome, _: Duration, ended: Duration) -> Option<Observation> {
        let observation = match outcome {
            Outcome::Passed => {
                self.failures = 0;
                let is_proving = std::mem::take(&mut self.is_proving);
                (!std::mem::replace(&mut self.ready, true) || is_proving).then(|| {
                    self.ready_since = Some(ended);
                    Observation::Ready
                })
            }
            Outcome::Failed(output) => {
                self.failures = self.failures.saturating_add(1);
                if self.ready && self.failures >= READY_FAILURES {
                    self.ready = false;
                    Some(Observation::NotReady { output })
                } else {
                    Some(Observation::ProbeFailed { output })
                }
            }
            Outcome::Unknown(output) => Some(Observation::ProbeFailed { output }),
        };
        let pause = match self.ready_since {
            // Readiness is noticed a tenth late at most.
            None => (ended / 10).clamp(SHORTEST_PAUSE, ms(250)),
            Some(since) if self.ready && self.failures == 0 => {
                (ended.saturating_sub(since) / 10).clamp(ms(250), ms(5000))
            }
            Some(_) => ms(250),
        };
        self.due = ended + pause;
        observation
    }
}

/// The healthcheck. While it gates traffic it also runs between its intervals, and those runs count for nothing
/// unless they pass.
pub struct Health {
    interval: Duration,
    start_period: Duration,
    retries: u32,
    gates: bool,
    has_passed: bool,
    failures: u32,
    regular: Duration,
    extra: Duration,
}

impl Health {
    pub fn new(check: &Healthcheck, known: Known, gates: bool, age: Duration) -> Self {
        let interval = Duration::from(or_default(check.interval));
        Self {
            interval,
            start_period: check.start_period.into(),
            retries: check.retries.max(1),
            gates,
            has_passed: gates && known.ready && !known.is_proving,
            failures: 0,
            regular: interval.max(age),
            extra: Duration::ZERO,
        }
    }
}

impl Schedule for Health {
    fn due(&self) -> Option<Duration> {
        let due = if self.gates && !self.has_passed { self.extra.min(self.regular) } else { self.regular };
        (self.failures < self.retries).then_some(due)
    }

    fn record(&mut self, outcome: Outcome, began: Duration, ended: Duration) -> Option<Observation> {
        let is_regular = began >= self.regular;
        if is_regular || outcome == Outcome::Passed {
            self.regular = ended + self.interval;
        }
        self.extra = ended + (ended / 5).max(ms(10));
        match outcome {
            Outcome::Passed => {
                self.failures = 0;
                (!std::mem::replace(&mut self.has_passed, true) && self.gates).then_some(Observation::Ready)
            }
            Outcome::Failed(output) if is_regular && (self.has_passed || began >= self.start_period) => {
                self.failures += 1;
                Some(if self.failures < self.retries {
                    Observation::ProbeFailed { output }
                } else {
                    Observation::Unhealthy { output }
                })
            }
            Outcome::Failed(output) | Outcome::Unknown(output) => Some(Observation::ProbeFailed { output }),
        }
    }
}

#[cfg(test)]
mod tests {
    use model::Timestamp;

    use super::*;

    const NEW: Known = Known { started_at: Timestamp(0), ready_at: None, ready: false, is_proving: false };

    /// The turns that an instance takes in a minute, given at which ages its probes pass.
    fn turns(mut schedule: impl Schedule, passes: impl Fn(u128) -> bool) -> Vec<(u128, &'static str)> {
        let mut turns = Vec::new();
        while let Some(age) = schedule.due().filter(|age| *age < ms(60_000)) {
            let outcome =
                if passes(age.as_millis()) { Outcome::Passed } else { Outcome::Failed("no".into()) };
            match schedule.record(outcome, age, age) {
                Some(Observation::Ready) => turns.push((age.as_millis(), "ready")),
                Some(Observation::NotReady { .. }) => turns.push((age.as_millis(), "not ready")),
                Some(Observation::Unhealthy { .. }) => turns.push((age.as_millis(), "unhealthy")),
                _ => {}
            }
        }
        turns
    }

    fn health(start_period: u64, gates: bool) -> Health {
        let (interval, start_period) = (Millis(1000), Millis(start_period));
        let check = Healthcheck { command: vec![], interval, timeout: interval, retries: 3, start_period };
        Health::new(&check, NEW, gates, Duration::ZERO)
    }

    #[test]
    fn readiness_is_noticed_with_little_lag() {
        for (at, lag) in [(0, 0), (1, 0), (7, 1), (100, 11), (1000, 101), (30_000, 250)] {
            let turns = turns(Gate::new(NEW, true), |age| age >= at);
            assert!(matches!(turns[..], [(seen, "ready")] if seen <= at + lag), "{turns:?}");
        }
    }

    #[test]
    fn the_ready_check_takes_three_failures_in_a_row_and_recovers() {
        assert_eq!(turns(Gate::new(NEW, true), |age| age % 750 == 0 || age > 2000), [(0, "ready")]);
        let down = turns(Gate::new(NEW, true), |age| !(1..2000).contains(&age));
        assert_eq!(down, [(0, "ready"), (750, "not ready"), (2000, "ready")]);
    }

    #[test]
    fn the_implied_check_ends_once_ready() {
        assert_eq!(turns(Gate::new(NEW, false), |age| age == 0), [(0, "ready")]);
    }

    #[test]
    fn after_a_reload_the_first_pass_is_told_though_the_instance_is_ready() {
        let known = Known { ready_at: Some(Timestamp(0)), ready: true, is_proving: true, ..NEW };
        for lasting in [false, true] {
            assert_eq!(turns(Gate::new(known, lasting), |age| age > 0), [(250, "ready")]);
            assert_eq!(turns(Gate::new(known, lasting), |_| false), [(500, "not ready")]);
        }
        let second = Millis(1000);
        let check = Healthcheck {
            command: vec![],
            interval: second,
            timeout: second,
            retries: 1,
            start_period: Millis::ZERO,
        };
        let health = Health::new(&check, known, true, Duration::ZERO);
        assert_eq!(turns(health, |age| age > 0), [(10, "ready")]);
    }

    #[test]
    fn extra_probes_spend_no_retries() {
        assert_eq!(turns(health(0, true), |_| false), [(3000, "unhealthy")]);
        assert!(matches!(turns(health(0, true), |age| age >= 100)[..], [(100..=120, "ready")]));
    }

    #[test]
    fn the_start_period_forgives_until_the_first_success() {
        assert_eq!(turns(health(10_500, true), |_| false), [(13_000, "unhealthy")]);
        assert_eq!(turns(health(10_500, true), |age| age == 0), [(0, "ready"), (3000, "unhealthy")]);
    }

    #[test]
    fn a_success_restores_the_retries() {
        assert_eq!(turns(health(0, true), |age| age % 3000 == 0), [(0, "ready")]);
    }

    #[test]
    fn beside_a_ready_check_the_healthcheck_only_watches() {
        assert_eq!(turns(health(0, false), |age| age < 2500), [(5000, "unhealthy")]);
    }

    #[test]
    fn a_probe_that_could_not_be_made_spends_no_retry() {
        let mut health = health(0, false);
        for second in 1..10 {
            health.record(Outcome::Unknown("no descriptors".into()), ms(second * 1000), ms(second * 1000));
        }
        assert_eq!(health.due(), Some(ms(10_000)));
    }
}
