//! Takes away the slots that a leg has marked to go, and makes room for a slot that no node fits.

use std::collections::BTreeMap;

use model::event::EventKind;
use model::instance::StopReason;
use model::rollout::Phase;
use model::slot::{Pin, Slot};

use crate::journal::Journal;
use crate::leg::Leg;
use crate::place::Wish;
use crate::take_up::vacate;

fn leaving(journal: &Journal, leg: &Leg) -> Vec<Slot> {
    let is_leaving = |slot: &Slot| slot.current.is_some() && leg.is_leaving(slot);
    journal.state.slots.due_of(&leg.name, is_leaving).into_iter().cloned().collect()
}

fn remove(journal: &mut Journal, leg: &Leg, slot: Slot) {
    vacate(journal, slot, if leg.goes_back { StopReason::RolledBack } else { StopReason::ScaledDown });
}

pub(crate) fn remove_all(journal: &mut Journal, leg: &Leg) {
    leaving(journal, leg).into_iter().for_each(|slot| remove(journal, leg, slot));
}

/// Whether a move is under way that may yet free some room. The old instances of a canary stay.
fn others_move(journal: &Journal, leg: &Leg, phase: Phase) -> bool {
    let overlaps =
        |slot: &Slot| slot.previous.is_some() && slot.current.is_some_and(|pin| !pin.is_unplaced());
    phase != Phase::Canary && leg.due(journal.state, overlaps).next().is_some()
}

/// The surplus slots that have the room for a wish: one if that will do, and else those of one node.
fn in_the_way<'a>(journal: &mut Journal, wish: Wish, leaving: &'a [Slot]) -> Option<Vec<&'a Slot>> {
    if let Some(one) = leaving.iter().find(|&slot| journal.fits_without(wish, &[slot])) {
        return Some(vec![one]);
    }
    let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for slot in leaving {
        by_node.entry(slot.current.map(|pin| pin.node)).or_default().push(slot);
    }
    by_node.into_values().find(|group| group.len() > 1 && journal.fits_without(wish, group))
}

/// A rollout that was superseded may have left a slot two instances, and its turn may come after the wish's.
/// Returns whether one of them was let go.
fn end_leftover_overlap(journal: &mut Journal, leg: &Leg, wish: Wish) -> bool {
    let is_leftover =
        |slot: &Slot| slot.previous.is_some() && !slot.is_relocating() && leg.own_move(slot).is_none();
    let leftovers: Vec<_> = leg.due(journal.state, is_leftover).cloned().collect();
    let Some(slot) = leftovers.into_iter().find(|slot| journal.fits_without(wish, &[slot])) else {
        return false;
    };
    // Of two that serve, the older has proved more.
    let (pin, why) = match slot.previous.filter(|&old| journal.heard.is_ready(&slot, old)) {
        Some(old) => (Some(old), StopReason::Withdrawn),
        None => (slot.current, StopReason::Replaced),
    };
    journal.repin(Slot { last_move: None, ..slot }, pin, None, why);
    journal.end_step();
    true
}

/// A surplus slot, or a slot's own old instance, goes early if it has the room that the slot waits for.
/// Each would wait for the other otherwise.
pub(crate) fn give_way(journal: &mut Journal, leg: &Leg, phase: Phase) {
    let heard = journal.heard;
    let waits = |slot: &Slot| {
        slot.current.is_some_and(|pin| pin.is_unplaced() && !slot.stopped) && leg.is_starting(slot)
    };
    let Some((slot, pin)) =
        leg.due(journal.state, waits).find_map(|slot| Some((slot.clone(), slot.current?)))
    else {
        return;
    };
    let wish = Wish::pending(&slot, pin);
    if journal.find(wish).is_some() || end_leftover_overlap(journal, leg, wish) {
        return;
    }
    // A surplus slot may be serving in the place of those that are down.
    let may_be_down = if leg.insists_on_start_first() { 0 } else { leg.parallelism() };
    let goes_down = |slot: &Slot| waits(slot) && slot.current.is_some_and(|pin| pin.exclusive);
    let down = leg.due(journal.state, |slot| !heard.is_available(slot) || goes_down(slot)).count();
    if down > may_be_down {
        return;
    }
    let (leaving, alone) = (leaving(journal, leg), Wish { beside: None, ..wish });
    if let Some(others) = in_the_way(journal, wish, &leaving) {
        others.into_iter().for_each(|other| remove(journal, leg, other.clone()));
    } else if wish.beside.is_some()
        && down < may_be_down
        && (in_the_way(journal, alone, &leaving).is_some()
            || (!others_move(journal, leg, phase) && journal.find(alone).is_some()))
    {
        // Its own old instance is in the way.
        journal.slot_event(EventKind::SlotTakenUp, &slot.name, "goes stop-first for lack of room");
        let (previous, why) = (slot.previous, slot.stop_reason);
        journal.repin(slot, Some(Pin { exclusive: true, ..pin }), previous, why);
        journal.end_step();
    }
}
