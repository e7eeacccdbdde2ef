//! What the node has reported about a stack.

use std::collections::BTreeMap;

use model::instance::Instance;
use model::node::{PinState, SlotReport};
use model::slot::{Pin, Slot};
use model::{SlotName, Timestamp};

use crate::StackState;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heard {
    /// All that happened on the node up to this time is in `slots`.
    pub as_of: Timestamp,
    /// Before this time the node may not have been probing its instances.
    pub probing_since: Timestamp,
    pub slots: BTreeMap<SlotName, SlotReport>,
}

impl Heard {
    /// Whether the node runs assignments that this state never made: the store was lost or restored.
    /// The planner then touches nothing until a person says `down`.
    pub fn is_ahead_of(&self, state: &StackState) -> bool {
        self.slots.iter().any(|(name, report)| {
            !report.is_vacant()
                && state.slots.get(name).is_none_or(|slot| slot.generation < report.generation)
        })
    }

    /// Slots that the stack has dropped and the node may now forget.
    pub fn to_forget<'a>(&'a self, state: &'a StackState) -> impl Iterator<Item = &'a SlotReport> {
        self.slots.values().filter(|report| report.is_vacant() && !state.slots.contains_key(&report.key.slot))
    }

    pub fn latest(&self, slot: &Slot, pin: Pin) -> Option<&Instance> {
        self.slots.get(&slot.name)?.latest(pin.id)
    }

    /// `None` until the node has heard of the pin.
    pub fn pin_state(&self, slot: &Slot, pin: Pin) -> Option<PinState> {
        self.slots.get(&slot.name)?.pin_state(pin.id)
    }

    pub fn is_ready(&self, slot: &Slot, pin: Pin) -> bool {
        self.latest(slot, pin).is_some_and(|instance| instance.ready)
    }

    pub fn is_completed(&self, slot: &Slot, pin: Pin) -> bool {
        pin.completed || self.pin_state(slot, pin) == Some(PinState::Completed)
    }

    /// Ready, completed, or stopped on request: all that is asked of a pin.
    pub fn is_up(&self, slot: &Slot, pin: Pin) -> bool {
        slot.stopped || self.is_ready(slot, pin) || self.is_completed(slot, pin)
    }

    pub(crate) fn is_current_up(&self, slot: &Slot) -> bool {
        slot.current.is_some_and(|pin| self.is_up(slot, pin))
    }

    pub(crate) fn is_available(&self, slot: &Slot) -> bool {
        slot.pins().any(|pin| self.is_up(slot, pin))
    }

    /// The node follows the slot's latest assignment, and all that left the slot has ended.
    pub(crate) fn is_quiet(&self, slot: &Slot) -> bool {
        let is_wanted = |instance: &Instance| !slot.stopped && slot.pins().any(|pin| pin.id == instance.pin);
        self.slots.get(&slot.name).is_some_and(|report| {
            report.generation >= slot.generation
                && report.instances.iter().all(|instance| instance.end.is_some() || is_wanted(instance))
        })
    }
}
