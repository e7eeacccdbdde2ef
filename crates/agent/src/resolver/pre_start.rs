//! Which `pre_start` steps a pin still owes.

use std::collections::BTreeSet;

use model::Generation;
use model::slot::PreStartDuty;
use model::spec::Launch;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{PinRecord, SlotRecord};

/// What has passed in the slot. It outlasts pins, since a retry or a restart makes a new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PreStarts {
    /// The launch whose steps ran last, and those that passed.
    passed: Option<(Fingerprint, BTreeSet<usize>)>,
    /// The launch that was started or reloaded last, if it has steps. It owes none of `per_replica`.
    started: Option<Fingerprint>,
}

/// Tells a launch from others without keeping it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Fingerprint(u64);

impl Fingerprint {
    fn of(launch: &Launch) -> Self {
        let digest = Sha256::digest(serde_json::to_vec(launch).unwrap_or_default());
        Self(digest.iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }
}

impl PreStarts {
    pub fn pass(&mut self, launch: &Launch, step: usize) {
        let launch = Fingerprint::of(launch);
        self.passed.take_if(|(other, _)| *other != launch);
        self.passed.get_or_insert((launch, BTreeSet::new())).1.insert(step);
    }
}

impl SlotRecord {
    pub(super) fn next_pre_start(&self, record: &PinRecord) -> Option<usize> {
        let (launch, duty) = (self.launches.get(&record.pin.id)?, record.pin.pre_start);
        let steps = &launch.hooks.pre_start;
        if steps.is_empty() || duty == PreStartDuty::None || record.is_pre_started || record.pin.completed {
            return None;
        }
        let (launch, PreStarts { passed, started }) = (Fingerprint::of(launch), &self.hooks.pre_starts);
        let passed = passed.as_ref().filter(|(other, _)| *other == launch).map(|(_, steps)| steps);
        steps.iter().enumerate().position(|(number, step)| {
            let is_asked =
                if step.per_replica { *started != Some(launch) } else { duty == PreStartDuty::Service };
            is_asked && !passed.is_some_and(|passed| passed.contains(&number))
        })
    }

    /// The pin gets an instance that runs, so no step comes before a later one.
    pub(super) fn close_pre_start(&mut self, pin: Generation) {
        let Some(record) = self.pins.first_mut().filter(|record| record.pin.id == pin) else { return };
        let Some(launch) = self.launches.get(&pin).filter(|_| !record.is_pre_started) else { return };
        let started = (!launch.hooks.pre_start.is_empty()).then(|| Fingerprint::of(launch));
        record.is_pre_started = started.is_some();
        self.hooks.pre_starts.started = started;
        // A rollback undoes no step. Any other launch may, so a return to the last one begins anew.
        if record.pin.pre_start != PreStartDuty::None {
            self.hooks.pre_starts.passed.take_if(|(other, _)| Some(*other) != started);
        }
    }
}
