//! Decides what happens in one slot. It has no I/O, clock, entropy or hash order.
//!
//! Whoever drives a [`SlotRecord`] feeds it with [`assign`](SlotRecord::assign) and
//! [`observe`](SlotRecord::observe), calls [`resolve`](SlotRecord::resolve), stores it, and only then
//! publishes its [`routes`], carries out its [`operations`](SlotRecord::operations) and sends its
//! [`report`](SlotRecord::report). After a crash it does the same with the stored record.

mod observe;
mod operation;
mod restart;
mod routes;

use std::collections::BTreeMap;
use std::sync::Arc;

use model::instance::{End, EndCause, Instance, InstanceState, StopReason};
use model::limits::KEPT_ENDED_INSTANCES;
use model::node::{Assignment, PinReport, PinState, SlotReport, Upcoming};
use model::slot::Pin;
use model::spec::Launch;
use model::{Generation, InstanceId, Millis, RevisionNumber, SlotKey, Timestamp};
use serde::{Deserialize, Serialize};

pub use observe::Observation;
pub use operation::{Operation, Readiness};
use restart::{Next, Restarts};
pub use routes::{Callee, callees, named_routes, routes};

const DRAIN: Millis = Millis::seconds(30);
/// Requests are being held meanwhile, so the last ready instance gets less time.
const DRAIN_ALONE: Millis = Millis::seconds(5);
/// The pin of an adopted process. The manager counts generations from 1.
const NO_PIN: Generation = Generation(0);

/// All that the agent knows about a slot. Later releases read it: add fields with `#[serde(default)]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotRecord {
    key: SlotKey,
    generation: Generation,
    pins: Vec<PinRecord>,
    stop_reason: StopReason,
    drain: Option<Millis>,
    hold_until: Option<Timestamp>,
    /// By pin: the assigned ones, and those of instances that have not ended.
    launches: BTreeMap<Generation, Arc<Launch>>,
    /// Oldest first.
    runs: Vec<Run>,
    last_number: u64,
    last_end: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PinRecord {
    pin: Pin,
    attempts: u32,
    next: Next,
    restarts: Restarts,
}

/// An instance, with what the manager need not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    instance: Instance,
    leaving: Option<Leaving>,
    drain_until: Option<Timestamp>,
    #[serde(default)]
    is_paused: bool,
}

/// The decision to stop an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Leaving {
    since: Timestamp,
    cause: EndCause,
}

/// What runs without a record, as after the store was lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stray {
    pub pid: u32,
    pub started_at: Timestamp,
    pub container_id: Option<String>,
}

/// What a slot needs to know about the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// Whether a slot of the service, this one included, [`is_serving`](SlotRecord::is_serving).
    pub service_is_serving: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the assignment of generation {offered} is older than generation {held}")]
pub struct StaleAssignment {
    pub offered: Generation,
    pub held: Generation,
}

impl SlotRecord {
    pub fn new(key: SlotKey) -> Self {
        Self {
            key,
            generation: Generation(0),
            pins: Vec::new(),
            stop_reason: StopReason::Replaced,
            drain: None,
            hold_until: None,
            launches: BTreeMap::new(),
            runs: Vec::new(),
            last_number: 0,
            last_end: 0,
        }
    }

    pub fn assign(&mut self, assignment: Assignment) -> Result<(), StaleAssignment> {
        if assignment.generation < self.generation {
            return Err(StaleAssignment { offered: assignment.generation, held: self.generation });
        }
        let before = std::mem::take(&mut self.pins);
        for assigned in assignment.pins {
            let pin = assigned.pin;
            self.launches.entry(pin.id).or_insert(assigned.launch);
            let record = match before.iter().find(|known| known.pin.id == pin.id) {
                Some(known) => PinRecord { pin, ..known.clone() },
                None => self.new_pin(pin),
            };
            self.pins.push(record);
            for run in self.runs.iter_mut().filter(|run| run.instance.pin == pin.id && !run.has_ended()) {
                run.instance.revision = pin.revision;
            }
        }
        self.generation = assignment.generation;
        self.stop_reason = assignment.stop_reason;
        self.drain = assignment.drain;
        self.hold_until = assignment.hold_until;
        Ok(())
    }

    /// A pin that left the slot may come back, and then its attempts go on counting.
    fn new_pin(&self, pin: Pin) -> PinRecord {
        let latest = self.instances().filter(|instance| instance.pin == pin.id).last();
        PinRecord {
            pin,
            attempts: latest.map_or(0, |instance| instance.attempt),
            next: if latest.is_some_and(Instance::is_completed) { Next::Completed } else { Next::First },
            restarts: Restarts::default(),
        }
    }

    /// Takes every step that is due. Returns when to call it again, even if nothing else happens.
    pub fn resolve(&mut self, now: Timestamp, context: Context) -> Option<Timestamp> {
        for index in 0..self.runs.len() {
            self.retire_if_unwanted(index, now, context);
        }
        let wake = (0..self.pins.len()).filter_map(|index| self.fill(index, now)).min();
        self.prune();
        wake
    }

    fn retire_if_unwanted(&mut self, index: usize, now: Timestamp, context: Context) {
        let pin = self.runs[index].instance.pin;
        let assigned = self.is_assigned(pin);
        let launch = self.launches.get(&pin);
        let routed = launch.is_none_or(|launch| launch.ports.iter().any(|p| p.listen().is_some()));
        // Calls to its name may have reached it before it was ready.
        let named = launch.is_some_and(|launch| routes::is_named(launch));
        let usual = if context.service_is_serving || self.is_serving() { DRAIN } else { DRAIN_ALONE };
        let run = &mut self.runs[index];
        if !run.instance.is_alive() || (assigned && run.leaving.is_none()) {
            return;
        }
        let stopped = Leaving { since: now, cause: EndCause::Stopped(self.stop_reason) };
        let cause = run.leaving.get_or_insert(stopped).cause.clone();
        run.instance.ready = false;
        if run.instance.state == InstanceState::Preparing {
            self.end(index, now, cause);
        } else if (routed && run.instance.ready_at.is_some()) || (named && run.instance.address.is_some()) {
            run.instance.state = InstanceState::Draining;
            run.drain_until = Some(now + self.drain.unwrap_or(usual));
        } else {
            run.instance.state = InstanceState::Stopping;
        }
    }

    /// Gives a pin an instance if one is due, or says when it will be.
    fn fill(&mut self, index: usize, now: Timestamp) -> Option<Timestamp> {
        let pin = self.pins[index].pin;
        // An adopted process may be anything, such as the writer of this slot's data.
        let adopted = self.live().any(|instance| instance.pin == NO_PIN);
        if pin.completed || adopted || self.live().any(|instance| instance.pin == pin.id) {
            return None;
        }
        let occupied = self.live().next().is_some();
        let record = &mut self.pins[index];
        match &mut record.next {
            Next::Completed | Next::GaveUp => return None,
            Next::First if pin.exclusive && occupied => return None,
            Next::First => {}
            Next::Restart { at, delay } => {
                // A clock that was set back costs one more delay at most.
                *at = (*at).min(now + *delay);
                if now < *at {
                    return Some(*at);
                }
            }
        }
        record.next = Next::Restart { at: now, delay: Millis::ZERO };
        record.attempts = record.attempts.saturating_add(1);
        self.last_number += 1;
        self.runs.push(Run::new(self.last_number, pin.id, record.attempts, pin.revision, now));
        None
    }

    fn end(&mut self, index: usize, at: Timestamp, cause: EndCause) {
        let run = &mut self.runs[index];
        (run.leaving, run.drain_until) = (None, None);
        let instance = &mut run.instance;
        if let Some(record) = self.pins.iter_mut().find(|record| record.pin.id == instance.pin)
            && let Some(launch) = self.launches.get(&instance.pin)
            && record.next != Next::First
        {
            let lifetime = instance.started_at.map_or(Millis::ZERO, |started| at.since(started));
            record.next = record.restarts.after(&launch.restart, &cause, at, lifetime);
        }
        self.last_end += 1;
        instance.state = InstanceState::Ended;
        instance.ready = false;
        instance.end = Some(End { sequence: self.last_end, at, cause });
    }

    fn prune(&mut self) {
        let latest = |pin: &PinRecord| self.instances().filter(|instance| instance.pin == pin.pin.id).last();
        let latest: Vec<u64> = self.pins.iter().filter_map(latest).map(|instance| instance.number).collect();
        // By the order of their ends: an old instance that has only just ended is still news.
        let mut ends: Vec<(u64, u64)> = self
            .instances()
            .filter_map(|instance| Some((instance.end.as_ref()?.sequence, instance.number)))
            .collect();
        let excess = ends.len().saturating_sub(KEPT_ENDED_INSTANCES);
        ends.retain(|(_, number)| !latest.contains(number));
        ends.sort_unstable();
        ends.truncate(excess);
        self.runs.retain(|run| ends.iter().all(|(_, number)| *number != run.instance.number));

        let mut launches = std::mem::take(&mut self.launches);
        launches.retain(|pin, _| self.is_assigned(*pin) || self.live().any(|instance| instance.pin == *pin));
        self.launches = launches;
    }

    /// Takes in a live process or container that the record knows nothing of, to drain and stop it.
    pub fn adopt(&mut self, number: u64, stray: Stray) {
        let Stray { pid, started_at, container_id } = stray;
        let mut run = Run::new(number, NO_PIN, 1, RevisionNumber(0), started_at);
        run.instance.state = InstanceState::Running;
        (run.instance.pid, run.instance.container_id) = (Some(pid), container_id);
        // It may have had traffic all along.
        (run.instance.started_at, run.instance.ready_at) = (Some(started_at), Some(started_at));
        self.runs.retain(|run| run.instance.number != number);
        self.runs.insert(self.runs.partition_point(|run| run.instance.number < number), run);
        self.skip_numbers(number);
    }

    /// No new instance gets this number or a lower one.
    pub fn skip_numbers(&mut self, through: u64) {
        self.last_number = self.last_number.max(through);
    }

    pub fn report(&self) -> SlotReport {
        let state = |record: &PinRecord| match record.next {
            _ if record.pin.completed => PinState::Completed,
            Next::First => PinState::Held,
            _ if self.live().any(|instance| instance.pin == record.pin.id) => PinState::Active,
            Next::Restart { at, .. } => PinState::Restarting { at },
            Next::Completed => PinState::Completed,
            Next::GaveUp => PinState::GaveUp,
        };
        SlotReport {
            key: self.key.clone(),
            generation: self.generation,
            pins: self
                .pins
                .iter()
                .map(|record| PinReport { id: record.pin.id, state: state(record) })
                .collect(),
            instances: self.instances().cloned().collect(),
        }
    }

    pub fn key(&self) -> &SlotKey {
        &self.key
    }

    pub fn id(&self, number: u64) -> InstanceId {
        InstanceId { key: self.key.clone(), number }
    }

    /// Oldest first.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.runs.iter().map(|run| &run.instance)
    }

    pub fn instance(&self, number: u64) -> Option<&Instance> {
        self.instances().find(|instance| instance.number == number)
    }

    /// The instances that have not ended.
    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.instances().filter(|instance| instance.end.is_none())
    }

    pub fn is_live(&self, number: u64) -> bool {
        self.live().any(|instance| instance.number == number)
    }

    /// Known for every live instance but an adopted one.
    pub fn launch(&self, number: u64) -> Option<&Arc<Launch>> {
        self.launches.get(&self.instance(number)?.pin)
    }

    pub fn is_container(&self, number: u64) -> bool {
        self.instance(number).is_some_and(|instance| instance.container_id.is_some())
            || self.launch(number).is_some_and(|launch| launch.container().is_some())
    }

    /// Whether it has, had or is to have a container.
    pub fn has_containers(&self) -> bool {
        self.launches.values().any(|launch| launch.container().is_some())
            || self.instances().any(|instance| instance.container_id.is_some())
    }

    /// The number that its next instance gets.
    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    /// What a pin will run that has yet to get its first instance.
    pub fn held(&self) -> Option<Upcoming> {
        let pin = self.pins.iter().find(|record| record.next == Next::First && !record.pin.completed)?.pin;
        Some(Upcoming { revision: pin.revision, launch: self.launches.get(&pin.id)?.clone() })
    }

    /// Those of the assigned pins and of the live instances.
    pub fn launches(&self) -> &BTreeMap<Generation, Arc<Launch>> {
        &self.launches
    }

    /// Lets the store keep a launch once for all the slots that share it.
    pub(crate) fn launches_mut(&mut self) -> &mut BTreeMap<Generation, Arc<Launch>> {
        &mut self.launches
    }

    /// Whether it has a ready instance that is not about to be stopped.
    pub fn is_serving(&self) -> bool {
        self.instances().any(|instance| instance.ready && self.is_assigned(instance.pin))
    }

    /// Nothing is assigned and nothing runs, so it may be forgotten.
    pub fn is_vacant(&self) -> bool {
        self.pins.is_empty() && self.live().next().is_none()
    }

    fn is_assigned(&self, pin: Generation) -> bool {
        self.pins.iter().any(|record| record.pin.id == pin)
    }
}

impl Run {
    fn new(number: u64, pin: Generation, attempt: u32, revision: RevisionNumber, now: Timestamp) -> Self {
        let instance = Instance {
            number,
            pin,
            attempt,
            revision,
            state: InstanceState::Preparing,
            ready: false,
            pid: None,
            container_id: None,
            address: None,
            ports: BTreeMap::new(),
            created_at: now,
            started_at: None,
            ready_at: None,
            unhealthy_at: None,
            probe_output: None,
            end: None,
        };
        Self { instance, leaving: None, drain_until: None, is_paused: false }
    }

    fn has_ended(&self) -> bool {
        self.instance.end.is_some()
    }
}
