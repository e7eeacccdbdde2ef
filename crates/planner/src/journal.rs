//! Applies decisions to the state while writing them down as steps.

use model::adoption::Handover;
use model::event::{Event, EventKind};
use model::instance::StopReason;
use model::slot::{Pin, Slot};
use model::stack::Stack;
use model::trial::CheckOrder;
use model::wait::Wait;
use model::{Generation, Millis, NodeId, ServiceName, SlotName, Timestamp};

use crate::place::{Placer, Refusal, Wish};
use crate::upkeep::stays;
use crate::{Change, Heard, Pass, StackState, Step};

/// More reasons than this per service tell a person nothing new.
const WAITS_PER_SERVICE: usize = 4;

pub(crate) struct Journal<'a> {
    /// Read it freely; change it only through [`Self::put`].
    pub state: &'a mut StackState,
    pub heard: &'a Heard,
    pub now: Timestamp,
    /// A service is waiting out its delay, and will go on by itself.
    pub is_delayed: bool,
    open: Vec<Change>,
    pass: Pass,
    placer: Placer,
}

impl<'a> Journal<'a> {
    pub fn new(state: &'a mut StackState, heard: &'a Heard, now: Timestamp) -> Self {
        crate::rest::review(state, heard);
        Self {
            state,
            heard,
            now,
            is_delayed: false,
            open: Vec::new(),
            pass: Pass::default(),
            placer: Placer::default(),
        }
    }

    pub fn put(&mut self, change: Change) {
        if let Change::Slot(slot) = &change {
            self.placer.replace(self.state, self.heard, self.state.slots.get(&slot.name), slot);
        }
        // What a service asks of a node also depends on the targets.
        if matches!(&change, Change::Stack(stack) if stack.targets != self.state.stack.targets) {
            self.placer = Placer::default();
        }
        self.state.apply(change.clone());
        self.open.push(change);
    }

    pub fn find(&mut self, wish: Wish) -> Option<NodeId> {
        self.placer.find(self.state, self.heard, wish)
    }

    pub fn fits_without(&mut self, wish: Wish, others: &[&Slot]) -> bool {
        self.placer.fits_without(self.state, self.heard, wish, others)
    }

    pub fn tolerates(&mut self, wish: Wish) -> Option<NodeId> {
        self.placer.tolerates(self.state, self.heard, wish)
    }

    pub fn refusal(&mut self, wish: Wish) -> Refusal {
        self.placer.refusal(self.state, self.heard, wish)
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
        let slot = stays::repinned(self.state, self.heard, slot, current, previous);
        self.put(Change::Slot(Slot { generation, ..slot }));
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

    /// Whether the nodes have been heard from at `start + length` or later. If not, asks to be woken then.
    pub fn has_passed(&mut self, start: Timestamp, length: Millis) -> bool {
        let end = start + length;
        let passed = length == Millis::ZERO || self.heard.as_of >= end;
        if !passed {
            self.wake(end);
        }
        passed
    }

    /// The same for one node.
    pub fn has_passed_on(&mut self, node: NodeId, start: Timestamp, length: Millis) -> bool {
        let end = start + length;
        let as_of =
            self.heard.node_as_of.get(&node).map_or(self.heard.as_of, |&own| own.max(self.heard.as_of));
        let passed = length == Millis::ZERO || as_of >= end;
        if !passed && self.pass.wake_at.is_none_or(|earliest| end < earliest) {
            (self.pass.wake_at, self.pass.wake_nodes) = (Some(end), [node].into());
        } else if !passed && self.pass.wake_at == Some(end) && !self.pass.wake_nodes.is_empty() {
            self.pass.wake_nodes.insert(node);
        }
        passed
    }

    pub fn wake(&mut self, at: Timestamp) {
        if self.pass.wake_at.is_none_or(|earliest| at <= earliest) {
            self.pass.wake_at = Some(at);
            self.pass.wake_nodes.clear();
        }
    }

    /// Whether a further wait would be kept, and so is worth working out.
    pub fn takes_waits(&self, service: &ServiceName) -> bool {
        self.pass.waits.get(service).is_none_or(|waits| waits.len() < WAITS_PER_SERVICE)
    }

    pub fn want_checks(&mut self, orders: Vec<CheckOrder>) {
        self.pass.checks.extend(orders);
    }

    pub fn want_handover(&mut self, handover: Handover) {
        self.pass.handover = Some(handover);
    }

    pub fn wait(&mut self, service: &ServiceName, wait: Wait) {
        let waits = self.pass.waits.entry(service.clone()).or_default();
        if waits.len() < WAITS_PER_SERVICE && !waits.contains(&wait) {
            waits.push(wait);
        }
    }

    /// Forgets the waits, the checks and the wake-up of a round whose own changes have made them stale.
    pub fn clear_waits(&mut self) {
        self.is_delayed = false;
        self.pass.waits.clear();
        self.pass.checks.clear();
        self.pass.handover = None;
        self.pass.wake_at = None;
        self.pass.wake_nodes.clear();
    }
}
