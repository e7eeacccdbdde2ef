//! A node on which an instance takes a tick to start and two to stop. It restarts nothing.

use std::collections::BTreeMap;

use model::instance::{End, EndCause, Exit, Instance, InstanceState};
use model::node::{AssignedPin, Assignment, PinReport, PinState, SlotReport};
use model::spec::Completion;
use model::{SlotName, Timestamp};

use crate::services::BAD;

#[derive(Default)]
pub struct Machine {
    pub slots: BTreeMap<SlotName, (Assignment, Vec<Instance>)>,
    /// Whatever starts here exits at once.
    pub is_broken: bool,
}

impl Machine {
    pub fn assign(&mut self, assignment: Assignment) {
        let (earlier, instances) = self.slots.remove(&assignment.key.slot).unzip();
        assert!(earlier.is_none_or(|earlier| earlier.generation <= assignment.generation));
        self.slots.insert(assignment.key.slot.clone(), (assignment, instances.unwrap_or_default()));
    }

    pub fn tick(&mut self, now: Timestamp) {
        for (assignment, instances) in self.slots.values_mut() {
            let mut ends = instances.iter().filter(|instance| instance.end.is_some()).count() as u64;
            for instance in instances.iter_mut().filter(|instance| instance.end.is_none()) {
                if let Some(cause) = advance(instance, assignment, self.is_broken, now) {
                    ends += 1;
                    (instance.state, instance.end) =
                        (InstanceState::Ended, Some(End { sequence: ends, at: now, cause }));
                }
            }
            for AssignedPin { pin, .. } in &assignment.pins {
                let is_held = pin.exclusive && instances.iter().any(|instance| instance.end.is_none());
                if !pin.completed && !is_held && instances.iter().all(|instance| instance.pin != pin.id) {
                    let new = Instance::new(instances.len() as u64 + 1, pin.id, 1, pin.revision, now);
                    instances.push(Instance { state: InstanceState::Starting, ..new });
                }
            }
        }
    }

    pub fn reports(&self) -> impl Iterator<Item = SlotReport> {
        self.slots.values().map(|(assignment, instances)| {
            let pin = |AssignedPin { pin, .. }: &AssignedPin| {
                let latest = instances.iter().find(|instance| instance.pin == pin.id);
                let state = match latest {
                    _ if pin.completed || latest.is_some_and(Instance::is_completed) => PinState::Completed,
                    None => PinState::Held,
                    Some(instance) if instance.end.is_some() => {
                        PinState::Restarting { at: Timestamp(u64::MAX) }
                    }
                    Some(_) => PinState::Active,
                };
                PinReport {
                    id: pin.id,
                    state,
                    is_pre_started: latest.is_some_and(|i| i.started_at.is_some()),
                }
            };
            SlotReport {
                key: assignment.key.clone(),
                generation: assignment.generation,
                pins: assignment.pins.iter().map(pin).collect(),
                instances: instances.clone(),
                activity: Default::default(),
                hooks: Default::default(),
                resumed_at: None,
            }
        })
    }
}

/// Returns why it ends, if it does.
fn advance(
    instance: &mut Instance,
    assignment: &Assignment,
    is_broken: bool,
    now: Timestamp,
) -> Option<EndCause> {
    let Some(assigned) = assignment.pins.iter().find(|assigned| assigned.pin.id == instance.pin) else {
        instance.ready = false;
        let was = std::mem::replace(&mut instance.state, InstanceState::Stopping);
        return (was == InstanceState::Stopping).then_some(EndCause::Stopped(assignment.stop_reason));
    };
    instance.revision = assigned.pin.revision;
    let is_job = assigned.launch.completion == Completion::Required;
    if is_broken || assigned.launch.environment.get("RELEASE").is_some_and(|release| release == BAD) {
        return (instance.state == InstanceState::Starting).then_some(EndCause::Exited(Exit::Code(1)));
    }
    if instance.state == InstanceState::Starting {
        (instance.state, instance.started_at) = (InstanceState::Running, Some(now));
        (instance.ready, instance.ready_at) = (!is_job, (!is_job).then_some(now));
        return None;
    }
    is_job.then_some(EndCause::Completed)
}
