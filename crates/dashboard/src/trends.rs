//! How trials went over time. The daemon keeps only their totals, so they are sampled here, also with no page open.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use model::api::{ApiError, SideStatus, StackStatus, StackSummary};
use model::{Millis, ServiceName, StackName, Timestamp};
use tokio::time::{Instant, sleep};

use crate::{Daemon, Sample};

const KEPT_SAMPLES: usize = 240;
const SAMPLE_EVERY: Millis = Millis::seconds(1);
const LONGEST_REST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Trends(Mutex<BTreeMap<StackName, Trials>>);

/// Those of a stack's latest rollout.
#[derive(Default)]
struct Trials {
    /// Tells rollouts apart, also across a `down`, after which their ids start again.
    started_at: Timestamp,
    services: BTreeMap<ServiceName, Series>,
}

#[derive(Default)]
struct Series {
    samples: Vec<Sample>,
    /// How often it has been thinned out to half.
    halvings: u32,
}

impl Trends {
    pub fn of(&self, stack: &StackName) -> BTreeMap<ServiceName, Vec<Sample>> {
        let stacks = self.stacks();
        let services = stacks.get(stack).into_iter().flat_map(|trials| &trials.services);
        services.map(|(name, series)| (name.clone(), series.samples.clone())).collect()
    }

    pub fn record(&self, status: &StackStatus, at: Timestamp) {
        let Some(rollout) = &status.rollout else { return };
        let mut stacks = self.stacks();
        let trials = stacks.entry(status.stack.clone()).or_default();
        if trials.started_at != rollout.started_at {
            *trials = Trials { started_at: rollout.started_at, services: BTreeMap::new() };
        }
        for service in &rollout.services {
            let Some(trial) = &service.canary else { continue };
            let totals = |side: &SideStatus| SideStatus { latencies: Vec::new(), ..side.clone() };
            let sample = Sample { at, baseline: totals(&trial.baseline), canary: totals(&trial.canary) };
            let is_over = rollout.state.is_final() || trial.step.is_none();
            trials.services.entry(service.name.clone()).or_default().push(sample, is_over);
        }
    }

    pub async fn keep_up(&self, daemon: &impl Daemon) -> Infallible {
        loop {
            let began = Instant::now();
            // The pages say so if the daemon is away.
            let _ = self.sample(daemon).await;
            sleep((began.elapsed() * 10).clamp(SAMPLE_EVERY.into(), LONGEST_REST)).await;
        }
    }

    async fn sample(&self, daemon: &impl Daemon) -> Result<(), ApiError> {
        let stacks: Vec<StackSummary> = daemon.get("/v1/stacks").await?;
        self.stacks().retain(|name, _| stacks.iter().any(|each| each.stack == *name));
        for StackSummary { stack, state, .. } in stacks {
            if state.is_some_and(|state| !state.is_final()) {
                self.record(
                    &daemon.get(&format!("/v1/stacks/{stack}?warnings=false")).await?,
                    Timestamp::now(),
                );
            }
        }
        Ok(())
    }

    fn stacks(&self) -> MutexGuard<'_, BTreeMap<StackName, Trials>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Series {
    fn push(&mut self, mut sample: Sample, is_over: bool) {
        let gap = Millis(SAMPLE_EVERY.0 << self.halvings);
        // The final totals may first be read long after they were counted.
        if let Some(last) = self.samples.last().filter(|_| is_over) {
            sample.at = sample.at.min(last.at + gap);
        }
        let counts = |sample: &Sample| (sample.baseline.requests, sample.canary.requests);
        let is_due = self.samples.last().is_none_or(|last| match is_over {
            true => counts(last) != counts(&sample),
            false => sample.at.since(last.at) >= gap,
        });
        if !is_due {
            return;
        }
        // Samples are totals, so the requests of one that is dropped count toward the next.
        if self.samples.len() == KEPT_SAMPLES {
            self.samples = std::mem::take(&mut self.samples).into_iter().step_by(2).collect();
            self.halvings = (self.halvings + 1).min(32);
        }
        self.samples.push(sample);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(second: u64, requests: u64) -> Sample {
        let side =
            serde_json::json!({"revision": 1, "ready": 1, "requests": requests, "errors": 0, "slow": 0});
        let side: SideStatus = serde_json::from_value(side).unwrap();
        Sample { at: Timestamp(second * 1000), baseline: side.clone(), canary: side }
    }

    #[test]
    fn a_long_trial_is_thinned_out_evenly_and_one_that_is_over_stays_as_it_is() {
        let mut series = Series::default();
        (0..3_600).for_each(|second| series.push(sample(second, second), false));
        let seconds: Vec<_> = series.samples.iter().map(|sample| sample.at.0 / 1000).collect();
        assert_eq!(seconds, Vec::from_iter((0..3_600).step_by(16)));
        (8_000..9_000).for_each(|second| series.push(sample(second, 3_600), true));
        assert_eq!(series.samples[seconds.len()..], [sample(3_600, 3_600)]);
    }
}
