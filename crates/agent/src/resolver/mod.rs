//! Decides what happens in one slot. It has no I/O, clock, entropy or hash order.
//!
//! Whoever drives a [`SlotRecord`] feeds it with [`assign`](SlotRecord::assign), [`order`](SlotRecord::order),
//! [`observe`](SlotRecord::observe) and [`observe_hook`](SlotRecord::observe_hook), calls
//! [`resolve`](SlotRecord::resolve), stores it, and only then publishes its [`routes`], carries out its
//! [`operations`](SlotRecord::operations) and its [`hook_operation`](SlotRecord::hook_operation), and sends
//! its [`report`](SlotRecord::report). After a crash it calls [`recover`](SlotRecord::recover) on the stored
//! record, and does the same.

mod actions;
mod checks;
mod comeback;
mod comebacks;
mod failures;
#[cfg(test)]
mod format_1;
mod hook_operation;
mod hooks;
mod installation;
mod instances;
mod node_lock;
mod observe;
mod operation;
mod outlook;
mod owed;
mod pre_start;
mod reload;
mod report;
mod restart;
mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::instance::{Instance, InstanceState, StopReason};
use model::node::{Assignment, Prerequisites, Upcoming};
use model::slot::Pin;
use model::spec::Launch;
use model::trial::Trial;
use model::{Generation, InstanceId, Millis, RevisionNumber, ServiceName, SlotKey, Timestamp};
use serde::{Deserialize, Serialize};

use comeback::Comeback;
pub use comebacks::Comebacks;
pub use hook_operation::{HookExit, HookObservation, HookOperation, HookOrder};
use hooks::HookRecord;
use instances::{Leaving, Run};
pub use node_lock::NodeLock;
pub use observe::Observation;
pub use operation::{Operation, Readiness};
pub use outlook::Outlook;
use restart::{Next, Restarts};
pub use routes::{Callee, callees, named_routes, routes, trials};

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
    #[serde(default, skip_serializing_if = "is_default")]
    is_removed: bool,
    /// Kept only for a slot with hooks, so that no other is stored again when a rollout ends.
    #[serde(default, skip_serializing_if = "is_default")]
    is_moving: bool,
    /// By pin: the assigned ones, those of instances that have not ended, and those that a hook needs.
    launches: BTreeMap<Generation, Arc<Launch>>,
    /// Oldest first.
    runs: Vec<Run>,
    last_number: u64,
    last_end: u64,
    #[serde(default)]
    hooks: HookRecord,
    /// Stored with the pins, so that no canary is routed to without it.
    #[serde(default, skip_serializing_if = "is_default")]
    trial: Option<Arc<Trial>>,
    #[serde(default, skip_serializing_if = "is_default")]
    prerequisites: Arc<Prerequisites>,
    #[serde(default, skip_serializing_if = "is_default")]
    comeback: Comeback,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PinRecord {
    pin: Pin,
    attempts: u32,
    next: Next,
    restarts: Restarts,
    /// It has `pre_start` steps, and an instance has got past them.
    #[serde(default, skip_serializing_if = "is_default")]
    is_pre_started: bool,
    /// The steps that a person has let its next instance skip.
    #[serde(default, skip_serializing_if = "is_default")]
    skipped_post_start: BTreeSet<usize>,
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
    /// Whether a slot of the service on any node, this one included, [`is_serving`](SlotRecord::is_serving).
    pub service_is_serving: bool,
    /// From [`NodeLock::may_take`].
    pub may_take_node_lock: bool,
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
            is_removed: false,
            is_moving: false,
            launches: BTreeMap::new(),
            runs: Vec::new(),
            last_number: 0,
            last_end: 0,
            hooks: HookRecord::default(),
            trial: None,
            prerequisites: Arc::default(),
            comeback: Comeback::default(),
        }
    }

    pub fn assign(&mut self, assignment: Assignment) -> Result<(), StaleAssignment> {
        if assignment.generation < self.generation {
            return Err(StaleAssignment { offered: assignment.generation, held: self.generation });
        }
        self.is_removed = assignment.is_removed && assignment.pins.is_empty();
        self.is_moving =
            assignment.is_moving && assignment.pins.iter().any(|pin| !pin.launch.hooks.is_empty());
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
        for run in self.runs.iter_mut().filter(|run| !run.has_ended()) {
            let stays = self.pins.iter().any(|record| record.pin.id == run.instance.pin);
            run.stop_grace = assignment.stop_grace.or(run.stop_grace).filter(|_| !stays);
        }
        self.generation = assignment.generation;
        self.stop_reason = assignment.stop_reason;
        self.drain = assignment.drain;
        self.hold_until = assignment.hold_until;
        if assignment.trial.as_ref().is_some_and(|new| self.trial().is_none_or(|old| old.id != new.id)) {
            self.forget_checks();
        }
        self.trial = assignment.trial;
        self.prerequisites = assignment.prerequisites;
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
            is_pre_started: latest.is_some_and(|instance| instance.started_at.is_some()),
            skipped_post_start: BTreeSet::new(),
        }
    }

    /// Takes every step that is due. Returns when to call it again, even if nothing else happens.
    pub fn resolve(&mut self, now: Timestamp, context: Context) -> Option<Timestamp> {
        self.resolve_behind(None, now, context)
    }

    /// The same, but that it starts nothing while a service is [`awaited`](Comebacks::awaited_by).
    pub fn resolve_behind(
        &mut self,
        awaited: Option<&ServiceName>,
        now: Timestamp,
        context: Context,
    ) -> Option<Timestamp> {
        self.take_over(now);
        for index in 0..self.runs.len() {
            self.retire_if_unwanted(index, now, context);
        }
        let retry = self.review_failures(now);
        self.queue_behind(awaited, now);
        let restart = (0..self.pins.len()).filter_map(|index| self.fill(index, now)).min();
        self.settle_installation();
        for index in 0..self.runs.len() {
            self.advance(index, now);
        }

        let (status, requeue) = (self.next_status(now), self.review_setback(now));
        self.refuse_impossible_actions();
        self.begin_next(now, context);
        if self.refuse_hurried_actions() {
            self.begin_next(now, context);
        }
        let timeout = self.police_run(now);
        self.note_business(now);
        let patience = self.review_comeback(now);
        self.prune_instances();
        self.prune_actions();
        self.prune_launches();
        [retry, restart, status, requeue, timeout, patience].into_iter().flatten().min()
    }

    fn prune_launches(&mut self) {
        let for_hooks = [self.removing_pin(), self.hooks.active.as_ref().map(|active| active.run.pin)];
        let mut launches = std::mem::take(&mut self.launches);
        launches.retain(|pin, _| self.is_in_use(*pin) || for_hooks.contains(&Some(*pin)));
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

    pub fn key(&self) -> &SlotKey {
        &self.key
    }

    pub fn trial(&self) -> Option<&Arc<Trial>> {
        self.trial.as_ref()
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

    /// Those of the assigned pins, of the live instances, and of hooks that run or may have to.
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

    /// Nothing is assigned, nothing runs and no hook is owed, so it may be forgotten.
    pub fn is_vacant(&self) -> bool {
        self.pins.is_empty() && !self.runs_anything() && self.due_removal().is_none()
    }

    /// An instance, a hook or an action.
    pub fn runs_anything(&self) -> bool {
        self.live().next().is_some() || self.hooks.active.is_some()
    }

    fn run(&self, number: u64) -> Option<&Run> {
        self.runs.iter().find(|run| run.instance.number == number)
    }

    /// The pin's instance, if it runs and is to go on.
    fn running(&self, pin: Generation) -> Option<&Run> {
        self.runs.iter().find(|run| {
            run.instance.pin == pin && run.instance.state == InstanceState::Running && run.leaving.is_none()
        })
    }

    fn pin(&self, pin: Generation) -> Option<&PinRecord> {
        self.pins.iter().find(|record| record.pin.id == pin)
    }

    fn is_current(&self, pin: Generation) -> bool {
        self.pins.first().is_some_and(|record| record.pin.id == pin)
    }

    fn is_in_use(&self, pin: Generation) -> bool {
        self.is_assigned(pin) || self.live().any(|instance| instance.pin == pin)
    }

    fn is_assigned(&self, pin: Generation) -> bool {
        self.pin(pin).is_some()
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
