//! Applies decisions to the state while writing them down as steps.

use model::event::{Event, EventKind};
use model::instance::StopReason;
use model::slot::{Pin, Slot};
use model::stack::Stack;
use model::wait::Wait;
use model::{Generation, Millis, ServiceName, SlotName, Timestamp};

use crate::{Change, Heard, Pass, StackState, Step};

/// More reasons than this per service tell a person nothing new.
const WAITS_PER_SERVICE: usize = 4;

pub(crate) struct Journal<'a> {
    /// Read it freely; change it only through [`Self::put`].
    pub state: &'a mut StackState,
    pub heard: &'a Heard,
    pub now: Timestamp,
    open: Vec<Change>,
    pass: Pass,
}

impl<'a> Journal<'a> {
    pub fn new(state: &'a mut StackState, heard: &'a Heard, now: Timestamp) -> Self {
        Self { state, heard, now, open: Vec::new(), pass: Pass::default() }
    }

    pub fn put(&mut self, change: Change) {
        self.state.apply(change.clone());
        self.open.push(change);
    }

    /// Marks a point at which a crash is safe.
    pub fn end_step(&mut self) {
        if !self.open.is_empty() {
            self.pass.steps.push(Step(std::mem::take(&mut self.open)));
        }
    }

    pub fn step_count(&self) -> usize {
        self.pass.steps.len()
    }

    pub fn finish(mut self) -> Pass {
        self.end_step();
        self.pass
    }

    pub fn change_stack(&mut self, change: impl FnOnce(&mut Stack)) {
        let mut stack = self.state.stack.clone();
        change(&mut stack);
        self.put(Change::Stack(stack));
    }

    /// The generation that the slot's next assignment gets, which is also the id of a pin made for it.
    pub fn next_generation(&self, slot: &SlotName) -> Generation {
        let heard = self.heard.slots.get(slot).map(|report| report.generation);
        self.state.stack.generation.max(heard.unwrap_or_default()).next()
    }

    /// Stores a slot with new pins.
    pub fn repin(&mut self, mut slot: Slot, current: Option<Pin>, previous: Option<Pin>, why: StopReason) {
        if slot.pins().any(|old| current.iter().chain(&previous).all(|pin| pin.id != old.id)) {
            slot.stop_reason = why;
        }
        let generation = self.next_generation(&slot.name);
        self.change_stack(|stack| stack.generation = generation);
        self.put(Change::Slot(Slot { generation, current, previous, ..slot }));
    }

    pub fn stack_event(&mut self, kind: EventKind, message: String) {
        self.event(kind, None, None, message);
    }

    pub fn slot_event(&mut self, kind: EventKind, slot: &SlotName, predicate: impl std::fmt::Display) {
        self.event(kind, Some(&slot.service), Some(slot), format!("{slot} {predicate}"));
    }

    /// The event belongs to the unfinished rollout, so record a rollout's end before storing that end.
    pub fn event(
        &mut self,
        kind: EventKind,
        service: Option<&ServiceName>,
        slot: Option<&SlotName>,
        message: String,
    ) {
        self.put(Change::Event(Event {
            sequence: self.state.events.keys().next_back().map_or(1, |last| last + 1),
            at: self.now,
            kind,
            rollout: self.state.unfinished_rollout().map(|rollout| rollout.id),
            service: service.cloned(),
            slot: slot.map(|slot| slot.number),
            message,
        }));
    }

    /// Whether the node has been heard from at `start + length` or later. If not, asks to be woken then.
    pub fn has_passed(&mut self, start: Timestamp, length: Millis) -> bool {
        let end = start + length;
        let passed = length == Millis::ZERO || self.heard.as_of >= end;
        if !passed {
            self.pass.wake_at = Some(self.pass.wake_at.map_or(end, |earlier| earlier.min(end)));
        }
        passed
    }

    pub fn wait(&mut self, service: &ServiceName, wait: Wait) {
        let waits = self.pass.waits.entry(service.clone()).or_default();
        if waits.len() < WAITS_PER_SERVICE {
            waits.push(wait);
        }
    }

    /// Forgets the waits and the wake-up of a round whose own changes have made them stale.
    pub fn clear_waits(&mut self) {
        self.pass.waits.clear();
        self.pass.wake_at = None;
    }
}
