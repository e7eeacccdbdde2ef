//! What has happened to a stack in this manager's term, for the metrics. It is not stored: Prometheus expects a
//! counter to start over with its process.

use std::collections::BTreeMap;

use model::ServiceName;
use model::event::{Event, EventKind};
use model::instance::{EndCause, Exit, Instance, StopReason};
use model::node::SlotReport;
use model::rollout::{Rollout, RolloutKind, RolloutState};
use planner::StackState;

/// The upper bounds of the buckets of a rollout's duration.
pub(crate) const DURATION_BOUNDS_S: [u32; 11] = [1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 14_400];

pub(crate) const END_REASONS: [&str; 9] = [
    "stopped",
    "completed",
    "exited",
    "out_of_memory",
    "could_not_start",
    "unhealthy",
    "hook_failed",
    "deadline_missed",
    "lost",
];

pub(crate) const STEP_RESULTS: [(EventKind, &str); 4] = [
    (EventKind::CanaryPassed, "passed"),
    (EventKind::CanaryUnproven, "unproven"),
    (EventKind::CanaryPromoted, "promoted"),
    (EventKind::CanaryFailed, "failed"),
];

#[derive(Clone, Default)]
pub(crate) struct Tally {
    outcomes: Vec<(RolloutKind, RolloutState, u64)>,
    pub durations: [u64; DURATION_BOUNDS_S.len() + 1],
    pub duration_sum_ms: u64,
    pub services: BTreeMap<ServiceName, ServiceTally>,
}

#[derive(Clone, Default)]
pub(crate) struct ServiceTally {
    pub slot_failures: u64,
    pub restarts: u64,
    /// By one of [`END_REASONS`].
    pub ends: BTreeMap<&'static str, u64>,
    /// By one of [`STEP_RESULTS`].
    pub steps: BTreeMap<&'static str, u64>,
}

impl Tally {
    pub fn rollouts(&self, kind: RolloutKind, outcome: RolloutState) -> u64 {
        self.outcomes.iter().find(|each| (each.0, each.1) == (kind, outcome)).map_or(0, |each| each.2)
    }

    /// For an event that has just been stored.
    pub fn event(&mut self, state: &StackState, event: &Event) {
        let step = STEP_RESULTS.iter().find(|(kind, _)| *kind == event.kind);
        match (event.kind, &event.service, step) {
            (EventKind::RolloutEnded, ..) => {
                event
                    .rollout
                    .and_then(|id| state.rollouts.get(&id))
                    .into_iter()
                    .for_each(|ended| self.end(ended));
                let names = state.service_names();
                self.services.retain(|name, _| names.contains(name));
            }
            (EventKind::SlotFailed, Some(service), _) => self.of(service).slot_failures += 1,
            (_, Some(service), Some((_, result))) => *self.of(service).steps.entry(result).or_default() += 1,
            _ => {}
        }
    }

    fn end(&mut self, rollout: &Rollout) {
        match self.outcomes.iter_mut().find(|each| (each.0, each.1) == (rollout.kind, rollout.state)) {
            Some((.., count)) => *count += 1,
            None => self.outcomes.push((rollout.kind, rollout.state, 1)),
        }
        let took_ms = rollout.stopped_at.map_or(0, |at| at.since(rollout.started_at).0);
        self.durations[DURATION_BOUNDS_S.partition_point(|&bound| u64::from(bound) * 1000 < took_ms)] += 1;
        self.duration_sum_ms += took_ms;
    }

    /// Counts what is new in a node's report of a slot, and returns the instances that have newly ended.
    ///
    /// `before` is that node's last report in this term, and `noted` its last end that the store has an event of.
    pub fn report<'a>(
        &mut self,
        before: Option<&SlotReport>,
        noted: u64,
        report: &'a SlotReport,
    ) -> Vec<&'a Instance> {
        let sequence = |instance: &Instance| instance.end.as_ref().map_or(0, |end| end.sequence);
        let known =
            before.into_iter().flat_map(|before| &before.instances).map(sequence).fold(noted, u64::max);
        let ended: Vec<_> = report.instances.iter().filter(|instance| sequence(instance) > known).collect();
        let restarts = |instance: &Instance| instance.attempt.saturating_sub(1 + instance.failed_hooks);
        let news = report.pins.iter().filter_map(|pin| {
            let now = u64::from(restarts(report.latest(pin.id)?));
            Some(match before {
                Some(before) => now.saturating_sub(before.latest(pin.id).map_or(0, restarts).into()),
                // The others were an earlier manager's to count.
                None => now.min(ended.iter().filter(|instance| instance.pin == pin.id).count() as u64),
            })
        });
        let restarted: u64 = news.sum();
        if restarted > 0 || !ended.is_empty() {
            let service = self.of(&report.key.slot.service);
            service.restarts += restarted;
            for end in ended.iter().filter_map(|instance| instance.end.as_ref()) {
                *service.ends.entry(reason(&end.cause)).or_default() += 1;
            }
        }
        ended
    }

    fn of(&mut self, service: &ServiceName) -> &mut ServiceTally {
        self.services.entry(service.clone()).or_default()
    }
}

/// One of [`END_REASONS`].
pub(crate) fn reason(cause: &EndCause) -> &'static str {
    match cause {
        EndCause::Completed => "completed",
        EndCause::Exited(Exit::OutOfMemory) => "out_of_memory",
        EndCause::Exited(_) => "exited",
        EndCause::CouldNotStart(_) => "could_not_start",
        EndCause::Unhealthy => "unhealthy",
        EndCause::HookFailed { .. } => "hook_failed",
        EndCause::Stopped(StopReason::DeadlineMissed) => "deadline_missed",
        EndCause::Stopped(_) => "stopped",
        EndCause::Lost => "lost",
    }
}
