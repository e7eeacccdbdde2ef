//! Places the pins that no node fitted when they were made.

use model::NodeId;
use model::event::EventKind;
use model::instance::StopReason;
use model::slot::{Pin, Slot};
use model::wait::Wait;

use super::{begun_anew, slots_where, wait_for_place};
use crate::journal::Journal;
use crate::leg::Leg;
use crate::place::{Wish, is_stateful};
use crate::{Heard, StackState};

pub(super) fn place(journal: &mut Journal) {
    let heard = journal.heard;
    for slot in slots_where(journal, |slot| slot.current.is_some_and(Pin::is_unplaced)) {
        let Some(pin) = slot.current else { continue };
        let wish = Wish::pending(&slot, pin);
        let Some(node) = journal.find(wish) else {
            wait_for_place(journal, wish);
            continue;
        };
        // Its old instance is stopped for it only where that can be confirmed.
        if slot.previous.is_some_and(|old| pin.exclusive && heard.nodes.is_silent(old.node)) {
            continue;
        }
        if let Some(other) = awaited(journal.state, heard, &slot, node).map(|other| other.name.clone()) {
            let since = slot.last_move.as_ref().map_or(journal.now, |own| own.since);
            let spec = journal.state.service(pin.revision, &other.service);
            let until = spec.map_or(since, |spec| since + spec.ready_deadline);
            journal.wait(&slot.name.service, Wait::Ready { slot: other, until });
            continue;
        }
        let exclusive = goes_stop_first(journal.state, &slot, pin, node);
        let placed = Pin { id: journal.next_generation(&slot.name), node, exclusive, ..pin };
        let (previous, last_move) =
            (slot.previous.filter(|_| !exclusive), begun_anew(journal.state, &slot, journal.now));
        let there = heard.nodes.describe(node);
        journal.slot_event(EventKind::SlotMoved, &slot.name, format!("is placed on {there}"));
        let why = if slot.previous.is_some() { StopReason::Replaced } else { slot.stop_reason };
        journal.repin(Slot { last_move, ..slot }, Some(placed), previous, why);
        journal.end_step();
    }
}

fn goes_stop_first(state: &StackState, slot: &Slot, pin: Pin, node: NodeId) -> bool {
    let leaves_data = |old: Pin| old.node != node && is_stateful(state, slot, old.revision);
    pin.exclusive || slot.previous.is_some_and(leaves_data)
}

/// One of the slots that are down, if they are too many for this one to stop serving on its way to `node`.
/// It was counted when it was taken up, but others may have gone down or been added since.
pub(crate) fn awaited<'a>(
    state: &'a StackState,
    heard: &Heard,
    slot: &Slot,
    node: NodeId,
) -> Option<&'a Slot> {
    let (name, pin) = (&slot.name.service, slot.current?);
    if slot.stopped || !heard.is_available(slot) || !goes_stop_first(state, slot, pin, node) {
        return None;
    }
    let leg = state.unfinished_rollout().and_then(|rollout| Leg::of(state, rollout, rollout.service(name)?));
    let policy = leg.as_ref().map_or(&state.service(pin.revision, name)?.update, |leg| &leg.policy);
    let last = policy.parallelism.checked_sub(1)?;
    let is_down = |other: &Slot| match &leg {
        Some(leg) => leg.wants(other) && leg.counts_as_down(heard, other) && !leg.leaves_alone(other),
        None => other.current.is_some() && !heard.is_available(other),
    };
    state.slots.due_of(name, is_down).get(last as usize).copied()
}
