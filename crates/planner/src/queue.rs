//! The order in which a leg takes up its slots.

use model::SlotName;
use model::rollout::RolloutKind;
use model::slot::Slot;

use crate::leg::Leg;
use crate::pre_start::has_duty;
use crate::{Heard, StackState};

pub(crate) struct Queue {
    pub slots: Vec<SlotName>,
    /// More may follow.
    pub is_cut: bool,
}

impl Queue {
    /// The slots that need a move, up to the `most`th that is at rest.
    pub fn of(state: &StackState, heard: &Heard, leg: &Leg, most: usize) -> Self {
        let may_need_move = |slot: &Slot| leg.may_need_move(slot);
        let needs_move = |slot: &Slot| slot.current.is_some() && leg.needs_move(heard, slot);
        let mut slots = ranked(heard, leg, state.slots.first_due(&leg.name, most, may_need_move, needs_move));
        let mut resting = (1..).zip(&slots).filter(|(_, name)| !state.slots.names_astir().contains(name));
        let end = resting.nth(most - 1).map(|(end, _)| end);
        slots.truncate(end.unwrap_or(usize::MAX));
        if state.slots.is_checked() {
            let all = leg.wanted(state).filter(|slot| leg.needs_move(heard, slot));
            let mut whole = ranked(heard, leg, all.collect());
            whole.truncate(end.unwrap_or(usize::MAX));
            assert_eq!(slots, whole, "the queue is not how the whole one begins");
        }
        Self { slots, is_cut: end.is_some() }
    }
}

/// What is down loses nothing by going first, and what is half moved is finished before more is begun.
fn ranked(heard: &Heard, leg: &Leg, mut slots: Vec<&Slot>) -> Vec<SlotName> {
    slots.sort_by_cached_key(|slot| {
        (
            leg.restorable(heard, slot).is_none() && !slot.stopped,
            heard.is_available(slot),
            !has_duty(slot),
            !heard.nodes.is_drained(slot.node),
            slot.pins().all(|pin| !leg.is_on_target(pin)),
        )
    });
    slots.into_iter().map(|slot| slot.name.clone()).collect()
}

impl Leg {
    /// Whether some slot needs a move, of those for which `is_one` holds. It must treat a group at rest alike.
    pub fn has_queued(&self, state: &StackState, heard: &Heard, is_one: impl Fn(&Slot) -> bool) -> bool {
        let may_be = |slot: &Slot| self.may_need_move(slot) && is_one(slot);
        let is = |slot: &Slot| slot.current.is_some() && is_one(slot) && self.needs_move(heard, slot);
        match heard.is_reviewed(state) {
            true => !state.slots.first_due(&self.name, 1, may_be, is).is_empty(),
            false => state.slots_of(&self.name).any(is),
        }
    }

    /// For a slot at rest.
    fn may_need_move(&self, slot: &Slot) -> bool {
        self.own_move(slot).is_none() && self.kind != RolloutKind::Start && !self.keeps(slot)
    }

    /// Whether an update or a rollback has nothing against the slot's revision.
    fn keeps(&self, slot: &Slot) -> bool {
        self.kind.changes_revision()
            && !self.doubts(slot)
            && slot.pins().all(|pin| self.is_on_target(pin) && self.has_same_placement(pin.revision))
    }
}
