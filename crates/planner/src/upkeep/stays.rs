//! The nodes that a slot has left: each is told to stop it until it has confirmed that it did.

use model::slot::{Pin, Slot, Stay};
use model::{Generation, HookNumber, NodeId};

use crate::journal::Journal;
use crate::place::is_stateful;
use crate::{Change, Heard, StackState};

/// So many nodes keep the record and the logs of a slot that has left them.
const KEPT_ENDED: usize = 2;

/// Gives a slot its new pins, with all that follows from their nodes.
pub(crate) fn repinned(
    state: &StackState,
    heard: &Heard,
    mut slot: Slot,
    current: Option<Pin>,
    previous: Option<Pin>,
) -> Slot {
    let (old, was_withheld) = (slot.current, slot.is_withheld);
    let is_new = current.is_some_and(|pin| slot.pins().all(|other| other.id != pin.id));
    // Only a current pin can be withheld, so as the old one it would start before the exit that it waits for.
    let previous = previous.filter(|pin| !was_withheld || old.is_none_or(|old| old.id != pin.id));
    (slot.current, slot.previous) = (current, previous);
    let running = current.filter(|pin| pin.node != NodeId::NOWHERE && !pin.completed);
    if let Some(pin) = running.filter(|pin| pin.node != slot.home && is_stateful(state, &slot, pin.revision))
    {
        slot.home = pin.node;
    }
    if heard.nodes.is_alone() {
        return Slot { node: NodeId::FIRST, ..slot };
    }
    let node = current.map_or(NodeId::NOWHERE, |pin| pin.node);
    if node != slot.node {
        let Slot { arrived, ends_noted, hooks_noted, .. } = slot;
        let revision = old.map(|pin| pin.revision);
        let left = Stay { node: slot.node, arrived, ends_noted, hooks_noted, revision, has_ended: false };
        let there = take_stay(&mut slot, node, current.map_or(Generation(0), |pin| pin.id));
        slot.stays.extend(Some(left).filter(|left| left.node != NodeId::NOWHERE));
        (slot.node, slot.arrived) = (node, there.arrived);
        (slot.ends_noted, slot.hooks_noted) = (there.ends_noted, there.hooks_noted);
    }
    if let Some(pin) = previous.filter(|pin| pin.node != node && pin.node != NodeId::NOWHERE) {
        let there = take_stay(&mut slot, pin.node, pin.id);
        slot.stays.push(Stay { revision: Some(pin.revision), ..there });
    }
    // A pin that its node has been told of is never taken from it again.
    slot.is_withheld = running.is_some_and(|pin| match is_new {
        true => (pin.exclusive || was_withheld || slot.home == pin.node) && awaits_exit(state, heard, &slot),
        false => was_withheld && old.is_some_and(|old| old.id == pin.id),
    });
    slot
}

/// What is stored of the slot's time on a node, or a fresh start.
fn take_stay(slot: &mut Slot, node: NodeId, arrived: Generation) -> Stay {
    let fresh =
        Stay { node, arrived, ends_noted: 0, hooks_noted: HookNumber(0), revision: None, has_ended: false };
    let known = slot.stays.iter().position(|stay| stay.node == node);
    known.map_or(fresh, |index| Stay { has_ended: false, ..slot.stays.remove(index) })
}

fn has_left(slot: &Slot, stay: &Stay) -> bool {
    !stay.has_ended && slot.pins().all(|pin| pin.node != stay.node)
}

/// Only a stateless instance is given up with its node. A removal is a person's word that it is gone.
fn awaits_exit(state: &StackState, heard: &Heard, slot: &Slot) -> bool {
    // The revision may be long forgotten.
    let has_data = |revision| match state.service(revision, &slot.name.service) {
        Some(spec) => spec.launch.is_stateful(),
        None => slot.home != NodeId::NOWHERE,
    };
    slot.stays
        .iter()
        .filter(|stay| has_left(slot, stay) && !heard.nodes.is_removed(stay.node))
        .any(|stay| !heard.nodes.is_down(stay.node) || stay.revision.is_some_and(has_data))
}

/// Stores which nodes have confirmed, and releases the pins that waited for that.
pub(crate) fn tend(journal: &mut Journal) {
    let (state, heard) = (&*journal.state, journal.heard);
    let is_over = |slot: &Slot, stay: &Stay| has_left(slot, stay) && heard.is_quiet_on(slot, stay.node);
    let is_gone = |slot: &Slot, stay: &Stay| {
        heard.nodes.is_removed(stay.node) && slot.pins().all(|pin| pin.node != stay.node)
    };
    // As after a restore: a node runs it for an assignment that the slot has long since moved on from.
    let stray = |slot: &Slot| {
        let mut running = heard.reports(&slot.name).filter(|(_, report)| !report.is_vacant());
        running
            .find(|(node, _)| heard.nodes.is_heard(*node) && slot.nodes().all(|other| other != *node))
            .map(|(node, _)| node)
    };
    let tended = |slot: &Slot| {
        let stray = stray(slot);
        let is_due = slot.stays.iter().any(|stay| is_over(slot, stay) || is_gone(slot, stay));
        if !is_due && stray.is_none() && !slot.is_withheld {
            return None;
        }
        let stays = slot.stays.iter().filter(|stay| !is_gone(slot, stay));
        let stays = stays.map(|stay| Stay { has_ended: stay.has_ended || is_over(slot, stay), ..*stay });
        let mut tended = Slot { stays: stays.collect(), ..slot.clone() };
        if let Some(node) = stray {
            let stay = take_stay(&mut tended, node, Generation(0));
            tended.stays.push(stay);
        }
        let mut excess = tended.stays.iter().filter(|stay| stay.has_ended).count().saturating_sub(KEPT_ENDED);
        tended.stays.retain(|stay| {
            let goes = stay.has_ended && excess > 0;
            excess -= usize::from(goes);
            !goes
        });
        (tended != *slot || !awaits_exit(state, heard, slot)).then_some(tended)
    };
    for slot in
        state.slots.due(|slot| tended(slot).is_some()).into_iter().filter_map(tended).collect::<Vec<_>>()
    {
        if slot.is_withheld && !awaits_exit(journal.state, heard, &slot) {
            let (current, previous, why) = (slot.current, slot.previous, slot.stop_reason);
            journal.repin(Slot { is_withheld: false, ..slot }, current, previous, why);
        } else {
            journal.put(Change::Slot(slot));
        }
        journal.end_step();
    }
}
